// Package moe decides which expert lives in which slot of a bounded pool, and when it is read.
//
// A batch is Begin, then for each layer Route, an optional Guess and Next until every expert has been
// handed out, then End. One goroutine owns a Pool; only Activity may be called from others.
package moe

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Read is one part of one expert, on its way into a slot of its layer's class.
type Read struct{ Layer, Expert, Part, Slot int }

// Done is a finished read.
type Done struct {
	Read
	Err error
}

// Store moves experts into slots.
type Store interface {
	// Start begins a read, and returns the number of bytes that it takes from storage.
	Start(Read) int64
	// Collect appends finished reads to done. If there are none, it waits for one, at most this long.
	Collect(done []Done, wait time.Duration) []Done
}

// Layer describes the experts of one layer.
type Layer struct {
	// Class numbers the size of its experts, from 0. Layers of one class share their slots.
	Class int
	// Parts is the number of reads that make one expert.
	Parts int
}

// Config describes a pool.
type Config struct {
	Layers []Layer
	// Experts is the number in each layer, of which a token chooses Used.
	Experts, Used int
	// Policy is one of Policies, and Predictor one of Predictors; "" is the first.
	Policy, Predictor string
	// Depth is the most reads in flight.
	Depth int
	// Unpolled says that nobody calls Poll between layers, so reading ahead must start all at once.
	Unpolled bool
	// Near, if set, reports an expert that the store has in RAM.
	Near func(layer, expert int) bool
	// Patience is how long compute waits for a read before the batch fails; 0 means 30 seconds.
	Patience time.Duration
	Store    Store
}

// key is layer*Experts + expert.
type key = int32

const none = -1

type entry struct {
	slot           int32
	issued, landed int // parts
	// held keeps the slot while the current layer needs it.
	held bool
	// urgent says that a read was started for that need, and so its failure is the batch's.
	urgent bool
	// expected marks a guess for the next layer; prefetched, one for which a read was started.
	expected, prefetched bool
	// abandoned gives the slot up once the reads in flight have landed.
	abandoned bool
	unbilled  int64
}

type class struct {
	layers []int
	tenant []key // by slot
	free   []int32
}

// coldest caches a layer's best victim.
type coldest struct {
	key   key
	value float32
	valid bool
}

// Pool tracks the slots. It starts with none; see Resize.
type Pool struct {
	Config
	entries  []entry
	classes  []class
	coldest  []coldest
	policy   policy
	resident int
	activity activity

	batch batch
	reads reads
	guess guesser
	warm  []key
}

// New makes an empty pool.
func New(c Config) (*Pool, error) {
	if len(c.Layers) == 0 || c.Used < 1 || c.Used > c.Experts || c.Depth < 1 {
		return nil, errors.New("an expert pool needs layers, experts and room for a read")
	}
	if c.Patience == 0 {
		c.Patience = 30 * time.Second
	}
	n := len(c.Layers) * c.Experts
	p := &Pool{Config: c, entries: make([]entry, n), coldest: make([]coldest, len(c.Layers)), activity: make(activity, n)}
	var err error
	if p.policy, err = newPolicy(c.Policy, len(c.Layers), c.Experts, c.Used); err != nil {
		return nil, err
	}
	if p.guess, err = newGuesser(c.Predictor, c.Experts); err != nil {
		return nil, err
	}
	for i := range p.entries {
		p.entries[i].slot = none
	}
	for l, layer := range c.Layers {
		for len(p.classes) <= layer.Class {
			p.classes = append(p.classes, class{})
		}
		p.classes[layer.Class].layers = append(p.classes[layer.Class].layers, l)
	}
	p.batch.counts = make([]int32, c.Experts)
	return p, nil
}

// Resize sets a class's number of slots, between batches. Once it returns nil, slots past the new
// end hold nothing and no read will land in them.
func (p *Pool) Resize(classIndex, slots int) error {
	c := &p.classes[classIndex]
	if slots < 1 {
		return fmt.Errorf("a class needs a slot, not %d", slots)
	}
	for slot := slots; slot < len(c.tenant); slot++ {
		for c.tenant[slot] != none && !p.ready(c.tenant[slot]) {
			p.abandon(c.tenant[slot])
			if p.reads.inFlight > 0 && !p.collect(p.Patience) {
				return p.stalled()
			}
		}
		if k := c.tenant[slot]; k != none {
			p.evict(k)
		}
	}
	for len(c.tenant) < slots {
		c.tenant = append(c.tenant, none)
	}
	c.tenant = c.tenant[:slots]
	// Low slots are taken first, so that memory is touched only as it is needed.
	c.free = c.free[:0]
	for slot := slots - 1; slot >= 0; slot-- {
		if c.tenant[slot] == none {
			c.free = append(c.free, int32(slot))
		}
	}
	return nil
}

// Resident is the number of experts that are ready.
func (p *Pool) Resident() int { return p.resident }

func (p *Pool) keyOf(layer, expert int) key { return key(layer*p.Experts + expert) }
func (p *Pool) layerOf(k key) int           { return int(k) / p.Experts }
func (p *Pool) classOf(k key) *class        { return &p.classes[p.Layers[p.layerOf(k)].Class] }
func (p *Pool) parts(k key) int             { return p.Layers[p.layerOf(k)].Parts }
func (p *Pool) ready(k key) bool            { return p.entries[k].landed == p.parts(k) }

// expectedValue puts guessed experts above any value that a policy gives.
const expectedValue = 1e9

// place gives k a slot. A guess never displaces another guess.
func (p *Pool) place(k key, guessed bool) bool {
	c := p.classOf(k)
	if len(c.free) == 0 {
		victim, value := p.victim(c)
		if victim == none || guessed && value >= expectedValue/2 {
			return false
		}
		p.evict(victim)
	}
	at := len(c.free) - 1
	if len(c.layers) == 1 && len(c.tenant) == p.Experts {
		// An expert in the slot of its own number needs no translation; see Whole.
		if own := slices.Index(c.free, k%key(p.Experts)); own >= 0 {
			at = own
		}
	}
	slot := c.free[at]
	c.free = slices.Delete(c.free, at, at+1)
	c.tenant[slot], p.entries[k].slot = k, slot
	return true
}

// victim finds the class's least valuable expert. Ties go to the layer whose turn is furthest off.
func (p *Pool) victim(c *class) (key, float32) {
	best, bestValue, bestWait := key(none), float32(math.MaxFloat32), 0
	for _, l := range c.layers {
		cold := p.coldestOf(l)
		if cold.key == none {
			continue
		}
		value, wait := cold.value, l-p.batch.layer
		if wait <= 0 {
			wait += len(p.Layers)
		} else if p.batch.wide {
			// This batch is all but sure to need it yet.
			value += 2 * float32(p.Used) / float32(p.Experts)
		}
		if value > 0 {
			// The longer until its layer's turn, the longer an expert holds its slot for the same chance.
			value *= 1 - 0.3*float32(wait)/float32(len(p.Layers))
		}
		if value < bestValue || value == bestValue && wait > bestWait {
			best, bestValue, bestWait = cold.key, value, wait
		}
	}
	return best, bestValue
}

func (p *Pool) coldestOf(layer int) coldest {
	if cold := p.coldest[layer]; cold.valid {
		return cold
	}
	cold := coldest{key: none, value: math.MaxFloat32, valid: true}
	first, parts := p.keyOf(layer, 0), p.Layers[layer].Parts
	for expert, value := range p.policy.values(layer) {
		e := &p.entries[first+key(expert)]
		if e.landed != parts || e.held {
			continue
		}
		if e.expected {
			value += expectedValue
		}
		if value < cold.value {
			cold.key, cold.value = first+key(expert), value
		}
	}
	p.coldest[layer] = cold
	return cold
}

// evict frees k's slot, in which no read may be in flight.
func (p *Pool) evict(k key) {
	e, c := &p.entries[k], p.classOf(k)
	if p.ready(k) {
		p.resident--
		p.activity[k].resident.Store(false)
	}
	c.tenant[e.slot] = none
	c.free = append(c.free, e.slot)
	e.slot, e.issued, e.landed, e.abandoned = none, 0, 0, false
	p.coldest[p.layerOf(k)].valid = false
}
