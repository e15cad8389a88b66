package moe

import (
	"fmt"
	"time"
)

// ReplayConfig describes a pool to replay routing through.
type ReplayConfig struct {
	Layers, Experts int
	// Slots is the mean number per layer.
	Slots  int
	Policy string
}

// Replay decodes recorded routing through a cold pool whose reads take no time.
func Replay(c ReplayConfig, tokens int, at func(token, layer int) []int16) (hits, misses int64, err error) {
	if tokens == 0 {
		return 0, 0, nil
	}
	layers := make([]Layer, c.Layers)
	for i := range layers {
		layers[i].Parts = 1
	}
	p, err := New(Config{
		Layers: layers, Experts: c.Experts, Used: len(at(0, 0)),
		Policy: c.Policy, Predictor: "none", Depth: c.Experts, Store: new(instantStore),
	})
	if err != nil {
		return 0, 0, err
	}
	if err := p.Resize(0, min(c.Slots, c.Experts)*c.Layers); err != nil {
		return 0, 0, err
	}
	shares := []Share{{Tokens: 1, Outputs: 1, Decode: true}}
	var ids []int32
	var ready []Ready
	for token := range tokens {
		p.Begin(shares)
		for layer := range c.Layers {
			ids = ids[:0]
			for _, expert := range at(token, layer) {
				if expert < 0 || int(expert) >= c.Experts {
					return 0, 0, fmt.Errorf("token %d chooses expert %d of %d in layer %d", token, expert, c.Experts, layer)
				}
				ids = append(ids, int32(expert))
			}
			p.Route(layer, ids)
			for ready = ready[:0]; len(p.batch.awaited) > 0; {
				ready, _ = p.Next(ready, len(ready), true)
			}
		}
		_, _ = p.End() // the store cannot fail
	}
	return shares[0].Hits, shares[0].Misses, nil
}

type instantStore struct{ done []Done }

func (s *instantStore) Start(r Read) int64 {
	s.done = append(s.done, Done{Read: r})
	return 0
}

func (s *instantStore) Collect(done []Done, _ time.Duration) []Done {
	done = append(done, s.done...)
	s.done = s.done[:0]
	return done
}
