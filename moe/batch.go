package moe

import (
	"cmp"
	"slices"
	"time"
)

// Counters is the pool's work for one share of a batch. A lookup is one token choosing one expert.
type Counters struct {
	Hits, Misses int64
	// NearHits of the Hits were not in a slot, but in the store's RAM.
	NearHits                 int64
	Bytes                    int64
	Prefetched, PrefetchUsed int64
}

// Share is a run of consecutive tokens of one sequence.
type Share struct {
	// Sequence is a small number that stays the same from one of its batches to the next.
	Sequence int
	// Tokens counts them; the last Outputs of them go through the whole model.
	Tokens, Outputs int
	// Decode says that they were generated, not prompted.
	Decode bool
	// Counters is filled in by the pool.
	Counters
}

// Waits is the time that a batch spent on storage.
type Waits struct {
	// Stall is time that compute waited; Reading is time with a read in flight.
	Stall, Reading time.Duration
}

// Ready is an expert that may be computed from its slot.
type Ready struct{ Expert, Slot int }

type batch struct {
	shares []Share
	// all and outputs describe every token, and those that reach the last layer.
	all, outputs rows
	// wide says that the batch needs a large part of each layer.
	wide  bool
	stall time.Duration
	err   error

	// The layer being computed.
	layer    int
	open     bool
	rows     *rows
	ids      []int32
	counts   []int32
	awaited  []key
	handed   []key
	finished int
}

func (b *batch) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// Begin starts a batch. The pool writes to shares until End.
func (p *Pool) Begin(shares []Share) {
	b := &p.batch
	b.shares, b.stall, b.err, b.layer = shares, 0, nil, 0
	b.all.describe(shares, false)
	b.outputs.describe(shares, true)
	b.rows = &b.all
	b.wide = len(b.all.list)*p.Used >= p.Experts
	p.reads.busy, p.reads.since = 0, time.Now()
	p.guess.begin(p.resident == len(p.entries))
}

// Route announces the experts that each token chose in a layer, Used per token, and starts the reads.
func (p *Pool) Route(layer int, ids []int32) {
	b := &p.batch
	p.enter(layer, len(ids))
	p.collect(0)
	b.open, b.ids = true, append(b.ids[:0], ids...)
	clear(b.counts)
	for i, expert := range ids {
		b.counts[expert]++
		switch counters := p.countersOf(i); {
		case p.ready(p.keyOf(layer, int(expert))):
			counters.Hits++
		case p.Near != nil && p.Near(layer, int(expert)):
			counters.Hits++
			counters.NearHits++
		default:
			counters.Misses++
		}
	}
	p.policy.observe(layer, ids, p.Used, b.rows)
	p.settleGuesses()
	p.demand(true)
}

func (p *Pool) enter(layer, lookups int) {
	b := &p.batch
	p.closeLayer()
	b.layer, b.rows = layer, &b.all
	if lookups != len(b.all.list)*p.Used && lookups == len(b.outputs.list)*p.Used {
		b.rows = &b.outputs
	}
}

// Whole reports whether each of a layer's experts is ready in the slot of its own number. If so it
// takes the place of Route, and counts the lookups as hits.
func (p *Pool) Whole(layer, lookups int) bool {
	for expert := range p.Experts {
		if k := p.keyOf(layer, expert); int(p.entries[k].slot) != expert || !p.ready(k) || len(p.classOf(k).layers) > 1 {
			return false
		}
	}
	p.enter(layer, lookups)
	for i := 0; i < lookups; i += p.Used {
		p.countersOf(i).Hits += int64(p.Used)
	}
	return true
}

// Repeat asks for the experts of the last Route again, for a layer that is computed in several passes.
func (p *Pool) Repeat() {
	p.release(len(p.batch.handed))
	p.demand(false)
}

func (p *Pool) countersOf(lookup int) *Counters {
	return &p.batch.shares[p.batch.rows.at(lookup/p.Used).share].Counters
}

// demand holds the layer's experts and queues those that are missing.
func (p *Pool) demand(first bool) {
	b, q := &p.batch, &p.reads.demanded
	b.awaited, b.handed, b.finished = b.awaited[:0], b.handed[:0], 0
	q.reset()
	for expert, count := range b.counts {
		if count > 0 {
			b.awaited = append(b.awaited, p.keyOf(b.layer, expert))
		}
	}
	// Reads under way go on; of the rest, the busiest experts give compute the most to do meanwhile.
	base := p.keyOf(b.layer, 0)
	slices.SortFunc(b.awaited, func(x, y key) int {
		return cmp.Or(p.entries[y].issued-p.entries[x].issued, int(b.counts[y-base]-b.counts[x-base]), int(x-y))
	})
	for _, k := range b.awaited {
		p.entries[k].held = true
		ready := p.ready(k)
		if !ready {
			q.keys = append(q.keys, k)
		}
		if first {
			p.activity[k].record(ready)
		}
	}
	p.coldest[b.layer].valid = false
	p.pump()
}

// Next appends experts of the current layer that have become ready, each once. finished is how many of
// those handed out so far, in order, have been computed; their slots may then be reused. With wait, it
// blocks until there is one, unless only finishing others can make room.
func (p *Pool) Next(ready []Ready, finished int, wait bool) ([]Ready, error) {
	b := &p.batch
	p.release(finished)
	p.Poll()
	before := len(ready)
	for ready = p.handOut(ready); wait && len(ready) == before && p.reads.inFlight > 0 && b.err == nil; {
		start := time.Now()
		if !p.collect(p.Patience) {
			b.fail(p.stalled())
		}
		b.stall += time.Since(start)
		p.pump()
		ready = p.handOut(ready)
	}
	return ready, b.err
}

func (p *Pool) handOut(ready []Ready) []Ready {
	b := &p.batch
	waiting := b.awaited[:0]
	for _, k := range b.awaited {
		if p.ready(k) {
			ready = append(ready, Ready{Expert: int(k) % p.Experts, Slot: int(p.entries[k].slot)})
			b.handed = append(b.handed, k)
		} else {
			waiting = append(waiting, k)
		}
	}
	b.awaited = waiting
	return ready
}

func (p *Pool) release(finished int) {
	b := &p.batch
	for ; b.finished < finished; b.finished++ {
		e := &p.entries[b.handed[b.finished]]
		e.held, e.urgent = false, false
		p.coldest[b.layer].valid = false
	}
}

// closeLayer lets go of the current layer, and splits the bytes of each read among its lookups.
func (p *Pool) closeLayer() {
	b := &p.batch
	if !b.open {
		return
	}
	p.release(len(b.handed))
	for _, k := range b.awaited {
		p.entries[k].held, p.entries[k].urgent = false, false
		p.drop(k)
	}
	p.coldest[b.layer].valid = false
	p.reads.demanded.reset()
	for i, expert := range b.ids {
		e := &p.entries[p.keyOf(b.layer, int(expert))]
		if e.unbilled > 0 {
			bytes := e.unbilled / int64(b.counts[expert])
			p.countersOf(i).Bytes += bytes
			e.unbilled -= bytes
		}
		b.counts[expert]--
	}
	b.open, b.awaited, b.handed, b.finished = false, b.awaited[:0], b.handed[:0], 0
}

// End finishes the batch. After an error the batch's results are void, and the pool is sound.
func (p *Pool) End() (Waits, error) {
	b := &p.batch
	p.closeLayer()
	p.settleGuesses()
	p.collect(0)
	waits := Waits{Stall: b.stall, Reading: p.reads.busy}
	if p.reads.inFlight > 0 {
		waits.Reading += time.Since(p.reads.since)
	}
	b.shares = nil
	return waits, b.err
}
