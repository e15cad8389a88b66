package moe

import (
	"cmp"
	"slices"
	"time"
)

// Heat returns each expert's lasting value, layer by layer, for a later pool's Preload.
func (p *Pool) Heat() []float32 {
	heat := make([]float32, len(p.entries))
	for k := range heat {
		heat[k] = p.policy.lasting(key(k))
	}
	return heat
}

// Preload lists every expert for Warm, hottest first. heat is from Heat, or nil if nothing is known.
func (p *Pool) Preload(heat []float32) {
	p.warm = make([]key, len(p.entries))
	for k := range p.warm {
		p.warm[k] = key(k)
	}
	if len(heat) != len(p.entries) {
		return
	}
	for k, value := range heat {
		if value > 0 && value <= 1e3 {
			p.policy.seed(key(k), value)
		}
	}
	slices.SortStableFunc(p.warm, func(x, y key) int { return cmp.Compare(heat[y], heat[x]) })
}

// warmWait bounds how long a request can be kept waiting by Warm.
const warmWait = 2 * time.Millisecond

// Warm reads a little of what Preload listed into free slots, between batches. It returns the bytes
// that it asked for, and whether it has more to do.
func (p *Pool) Warm() (bytes int64, more bool) {
	for len(p.warm) > 0 && p.reads.inFlight < min(p.Depth, 8) {
		k := p.warm[0]
		p.warm = p.warm[1:]
		if p.entries[k].slot != none || len(p.classOf(k).free) == 0 {
			continue
		}
		p.place(k, false)
		for range p.parts(k) {
			bytes += p.start(k)
		}
	}
	p.collect(warmWait)
	return bytes, len(p.warm) > 0 || p.reads.inFlight > 0
}
