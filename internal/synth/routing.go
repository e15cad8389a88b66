package synth

import (
	"math"
	"slices"

	"sluice/internal/trace"
)

// A token's score for an expert has three parts. Their sizes are fitted so that per-layer LRU
// hits about as often as it does on recorded routing of Qwen3-30B-A3B.
const (
	popularity = 1.15 // lasting: some experts are always in demand
	topic      = 0.8  // drifts over a few tokens
	topicKept  = 0.85 // from one token to the next
	whim       = 0.8  // the token's own
)

// generateRouting makes up routing for a model of the replay model's shape.
func generateRouting(layers, tokens int) (*trace.Trace, error) {
	routing, err := trace.New(layers, replayExperts, replayUsed)
	if err != nil {
		return nil, err
	}
	routers := make([]*madeUpRouter, layers)
	for layer := range routers {
		routers[layer] = newMadeUpRouter(layer)
	}
	for range tokens {
		var token []int16
		for _, router := range routers {
			token = append(token, router.choose()...)
		}
		if err := routing.Append(token); err != nil {
			return nil, err
		}
	}
	return routing, nil
}

type madeUpRouter struct {
	rng             generator
	lasting, moving [replayExperts]float32
}

func newMadeUpRouter(layer int) *madeUpRouter {
	r := &madeUpRouter{rng: generator(layer) << 40}
	for expert := range replayExperts {
		r.lasting[expert], r.moving[expert] = r.rng.bell(popularity), r.rng.bell(topic)
	}
	return r
}

// choose returns the next token's experts, best first.
func (r *madeUpRouter) choose() []int16 {
	fresh := topic * float32(math.Sqrt(1-topicKept*topicKept))
	var scores [replayExperts]float32
	for expert := range scores {
		r.moving[expert] = float32(topicKept*r.moving[expert]) + r.rng.bell(fresh)
		scores[expert] = r.lasting[expert] + r.moving[expert] + r.rng.bell(whim)
	}
	chosen := make([]int16, replayUsed)
	for i := range chosen {
		best := slices.Index(scores[:], slices.Max(scores[:]))
		chosen[i], scores[best] = int16(best), -math.MaxFloat32
	}
	return chosen
}

// bell returns a roughly normal number of mean 0, as the sum of four uniform ones.
func (g *generator) bell(deviation float32) float32 {
	bits := g.next()
	sum := bits&0xffff + bits>>16&0xffff + bits>>32&0xffff + bits>>48
	return float32((float32(sum) - 2*0xffff) / 37837 * deviation)
}
