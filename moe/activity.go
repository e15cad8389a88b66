package moe

import "sync/atomic"

// Activity is one expert's state, with counts of the batches in which each thing happened to it.
type Activity struct {
	Resident                 bool
	Hits, Misses, Prefetches uint32
}

type activity []expertActivity

type expertActivity struct {
	resident                 atomic.Bool
	hits, misses, prefetches atomic.Uint32
}

func (a *expertActivity) record(hit bool) {
	if hit {
		a.hits.Add(1)
	} else {
		a.misses.Add(1)
	}
}

// Activity describes every expert, layer by layer. Any goroutine may call it, at any time.
func (p *Pool) Activity() []Activity {
	all := make([]Activity, len(p.activity))
	for k := range all {
		a := &p.activity[k]
		all[k] = Activity{a.resident.Load(), a.hits.Load(), a.misses.Load(), a.prefetches.Load()}
	}
	return all
}
