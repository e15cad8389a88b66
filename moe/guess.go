package moe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Predictors lists the ways of guessing the next layer's experts, the default first.
func Predictors() []string { return []string{"auto", "router", "none"} }

// Each guess falls in a band by how clearly its score leads. Whether it came true is learnt a layer
// later at no cost, so every band's precision is measured, whether it is acted on or not.
const bands = 10

const (
	// bandMemory is the number of outcomes over which a band's precision is averaged.
	bandMemory = 256
	// minConfidence is the chance of being needed from which an expert is worth a read.
	minConfidence float32 = 0.5
	// minWideConfidence is the same for prefill, where storage has no idle time to spend on errors.
	minWideConfidence float32 = 0.6
	// minYield is the number of useful reads per layer below which "auto" stops running routers early.
	minYield = 0.01
	// probeEvery is how often, in batches, it then checks again.
	probeEvery = 16
	// yieldMemory is the number of layers over which the yield is averaged.
	yieldMemory = 512
)

type guesser struct {
	mode      string
	active    bool
	batches   int
	precision [bands]float32
	yield     float32
	// Of the lookups in guessed layers of narrow batches, foreseen were among the guesses.
	lookups, foreseen int64

	// The open guess, for one layer.
	keys []key
	// doubt is each expert's chance of not being needed; band and row are of its last vote.
	doubt []float32
	votes []int32
	band  []int8
	row   []int32
	top   []int32
}

func newGuesser(mode string, experts int) (guesser, error) {
	mode = cmp.Or(mode, Predictors()[0])
	if !slices.Contains(Predictors(), mode) {
		return guesser{}, fmt.Errorf("there is no expert predictor %q; choose from %s", mode, strings.Join(Predictors(), ", "))
	}
	g := guesser{
		mode: mode, yield: 1,
		doubt: make([]float32, experts), votes: make([]int32, experts), band: make([]int8, experts), row: make([]int32, experts),
	}
	for i := range g.precision {
		g.precision[i] = 0.5 + 0.5*float32(i)/bands
	}
	return g, nil
}

func (g *guesser) begin(allResident bool) {
	g.batches++
	pays := g.yield >= minYield || g.batches%probeEvery == 0
	g.active = !allResident && (g.mode == "router" || g.mode == "auto" && pays)
}

// WantsGuess reports whether the next layer's router is worth running early in this batch.
func (p *Pool) WantsGuess() bool {
	return p.guess.active || p.batch.wide && p.guess.mode == "auto" && p.resident < len(p.entries)
}

// Guess takes the scores that the next layer's router gives the current layer's input, Experts per
// token, and reads ahead what is likely enough. It never changes what is computed.
func (p *Pool) Guess(scores []float32) {
	g, layer := &p.guess, p.batch.layer+1
	if layer >= len(p.Layers) || len(g.keys) > 0 || p.Used == p.Experts {
		return
	}
	tokens := len(scores) / p.Experts
	for row := range tokens {
		// Most models take only the rows that give logits through their last layer.
		if layer < len(p.Layers)-1 || p.batch.all.at(row).output {
			p.vote(layer, row, scores[row*p.Experts:][:p.Experts])
		}
	}
	base := p.keyOf(layer, 0)
	slices.SortFunc(g.keys, func(x, y key) int { return cmp.Or(cmp.Compare(g.doubt[x-base], g.doubt[y-base]), int(x-y)) })
	least, q := minConfidence, &p.reads.guessed
	if p.batch.wide {
		least = minWideConfidence
	}
	// Reading ahead takes at most a quarter of the slots, so it cannot flush the pool.
	room := len(p.classOf(base).tenant) / 4
	for _, k := range g.keys {
		e := &p.entries[k]
		e.expected = true
		if e.slot == none && 1-g.doubt[k-base] >= least && len(q.keys) < room {
			q.keys = append(q.keys, k)
		}
		if p.ready(k) {
			g.band[k-base] = none
		}
	}
	p.coldest[layer].valid = false
	p.pump()
}

// vote adds one token's best experts to the open guess.
func (p *Pool) vote(layer, row int, scores []float32) {
	g := &p.guess
	g.top = best(g.top[:0], scores, p.Used+1)
	floor := scores[g.top[p.Used]]
	span := scores[g.top[0]] - floor
	for _, expert := range g.top[:p.Used] {
		band := 0
		if lead := (scores[expert] - floor) / span; lead > 0 && lead <= 1 {
			band = min(int(lead*bands), bands-1)
		}
		if g.votes[expert] == 0 {
			g.keys = append(g.keys, p.keyOf(layer, int(expert)))
			g.doubt[expert] = 1
		}
		g.votes[expert]++
		g.doubt[expert] *= 1 - g.precision[band]
		g.band[expert], g.row[expert] = int8(band), int32(row)
	}
}

// best returns the indexes of the n highest scores, highest first.
func best(top []int32, scores []float32, n int) []int32 {
	for i, score := range scores {
		if len(top) < n {
			top = append(top, 0)
		} else if !(score > scores[top[n-1]]) {
			continue
		}
		at := len(top) - 1
		for ; at > 0 && score > scores[top[at-1]]; at-- {
			top[at] = top[at-1]
		}
		top[at] = int32(i)
	}
	return top
}

// settleGuesses compares the open guess with the routing that has just arrived, if any has.
func (p *Pool) settleGuesses() {
	g, b := &p.guess, &p.batch
	if len(g.keys) == 0 {
		return
	}
	layer, useful, foreseen := p.layerOf(g.keys[0]), float32(0), int64(0)
	routed := b.open && layer == b.layer
	for _, k := range g.keys {
		e, expert := &p.entries[k], int(k)%p.Experts
		needed := routed && b.counts[expert] > 0
		if needed {
			foreseen += int64(b.counts[expert])
		}
		if band := g.band[expert]; routed && band != none && g.votes[expert] == 1 {
			g.precision[band] += (truth(needed) - g.precision[band]) / bandMemory
		}
		if e.prefetched {
			counters := &b.shares[b.all.at(int(g.row[expert])).share].Counters
			counters.Prefetched++
			p.activity[k].prefetches.Add(1)
			if needed {
				counters.PrefetchUsed++
				useful++
			} else {
				counters.Bytes += e.unbilled
				e.unbilled = 0
				p.drop(k)
			}
		}
		e.expected, e.prefetched, g.votes[expert] = false, false, 0
	}
	if !b.wide {
		g.yield += (useful - g.yield) / yieldMemory
	}
	if !b.wide && routed {
		g.lookups, g.foreseen = g.lookups+int64(len(b.ids)), g.foreseen+foreseen
	}
	g.keys = g.keys[:0]
	p.reads.guessed.reset()
	p.coldest[layer].valid = false
}

// Recall is the share of decoding's lookups that the next layer's router foresaw, whether or not they were read ahead.
func (p *Pool) Recall() float64 { return float64(p.guess.foreseen) / float64(max(1, p.guess.lookups)) }

func truth(b bool) float32 {
	if b {
		return 1
	}
	return 0
}
