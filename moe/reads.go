package moe

import (
	"fmt"
	"slices"
	"time"
)

// reads holds what waits for the store. A slot is chosen only when a read starts, so a guess that is
// dropped from the queue has cost nothing.
type reads struct {
	demanded, guessed queue
	inFlight          int
	// busy sums the time with a read in flight, up to since.
	busy  time.Duration
	since time.Time
	done  []Done
}

type queue struct {
	keys []key
	head int
}

func (q *queue) empty() bool { return q.head == len(q.keys) }
func (q *queue) reset()      { q.keys, q.head = q.keys[:0], 0 }

// narrowGuessDepth keeps guesses from standing in front of a demand read while decoding.
const narrowGuessDepth = 3

// pump starts reads, demanded ones first.
func (p *Pool) pump() {
	if !p.pumpQueue(&p.reads.demanded, p.Depth, false) {
		return
	}
	depth := p.Depth
	if !p.batch.wide && !p.Unpolled {
		depth = min(depth, narrowGuessDepth)
	}
	p.pumpQueue(&p.reads.guessed, depth, true)
}

// pumpQueue reports whether it emptied the queue.
func (p *Pool) pumpQueue(q *queue, depth int, guessed bool) bool {
	for !q.empty() {
		k := q.keys[q.head]
		e := &p.entries[k]
		if e.issued == p.parts(k) && !e.abandoned {
			q.head++
			continue
		}
		if p.reads.inFlight >= depth || e.abandoned || e.slot == none && !p.place(k, guessed) {
			return false
		}
		e.prefetched, e.urgent = e.prefetched || guessed, e.held
		e.unbilled += p.start(k)
	}
	return true
}

// start reads the next part of k, which has a slot.
func (p *Pool) start(k key) int64 {
	e := &p.entries[k]
	if p.reads.inFlight == 0 {
		p.reads.since = time.Now()
	}
	p.reads.inFlight++
	e.issued++
	return p.Store.Start(Read{Layer: p.layerOf(k), Expert: int(k) % p.Experts, Part: e.issued - 1, Slot: int(e.slot)})
}

// collect takes in finished reads, and reports whether there were any.
func (p *Pool) collect(wait time.Duration) bool {
	r := &p.reads
	if r.inFlight == 0 {
		return false
	}
	r.done = p.Store.Collect(r.done[:0], wait)
	for _, done := range r.done {
		p.land(done)
	}
	if r.inFlight -= len(r.done); r.inFlight == 0 {
		r.busy += time.Since(r.since)
	}
	return len(r.done) > 0
}

func (p *Pool) land(done Done) {
	k := p.keyOf(done.Layer, done.Expert)
	e := &p.entries[k]
	if done.Err != nil {
		e.abandoned = true
		if e.urgent {
			p.batch.fail(done.Err)
		} else {
			// A failed guess harms nobody; if the expert is needed, it is read again.
			p.reads.guessed.reset()
			p.warm = nil
		}
	}
	if e.abandoned {
		if e.issued--; e.issued == e.landed {
			p.evict(k)
		}
		if q := &p.reads.demanded; e.held && p.batch.err == nil && !slices.Contains(q.keys[q.head:], k) {
			q.keys = append(q.keys, k)
		}
		return
	}
	if e.landed++; p.ready(k) {
		p.resident++
		p.activity[k].resident.Store(true)
		p.coldest[done.Layer].valid = false
	}
}

// abandon gives up an expert that is not ready.
func (p *Pool) abandon(k key) {
	switch e := &p.entries[k]; {
	case e.slot == none:
	case e.issued == e.landed:
		p.evict(k)
	default:
		e.abandoned = true
	}
}

// drop stops reading an expert that turned out not to be needed, unless all of it is on its way.
func (p *Pool) drop(k key) {
	if p.entries[k].issued < p.parts(k) {
		p.abandon(k)
	}
}

// Poll keeps reads going while compute is elsewhere.
func (p *Pool) Poll() {
	p.collect(0)
	p.pump()
}

// Reading reports whether a read is in flight, and so whether Poll has anything to do.
func (p *Pool) Reading() bool { return p.reads.inFlight > 0 }

func (p *Pool) stalled() error {
	return fmt.Errorf("no read of the model file has finished in %v; check the disk that holds it", p.Patience)
}
