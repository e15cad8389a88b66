package moe

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var errInjected = errors.New("an injected read error")

type place struct{ class, slot int }

// rig is a pool, the computation that uses it, and a store that delays, reorders and fails reads.
type rig struct {
	*testing.T
	pool   *Pool
	random *rand.Rand
	// failures is the chance that a read fails.
	failures float64

	slots    []int // by class
	inFlight []Done
	// memory has what each part of each slot was last filled with, and inUse the slots being computed from.
	memory map[place]map[int]Read
	inUse  map[place]bool
	// read is the store's count of bytes, and billed the pool's.
	read, billed int64
}

func newRig(t *testing.T, seed int, c Config) *rig {
	r := &rig{T: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), memory: map[place]map[int]Read{}, inUse: map[place]bool{}, slots: make([]int, 2)}
	c.Store = r
	var err error
	if r.pool, err = New(c); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) placeOf(read Read) place { return place{r.pool.Layers[read.Layer].Class, read.Slot} }

func (r *rig) Start(read Read) int64 {
	at := r.placeOf(read)
	overlaps := slices.ContainsFunc(r.inFlight, func(d Done) bool {
		return r.placeOf(d.Read) == at && (d.Part == read.Part || d.Layer != read.Layer || d.Expert != read.Expert)
	})
	// Warming starts an expert's parts together.
	if r.inUse[at] || overlaps || read.Slot >= r.slots[at.class] || len(r.inFlight) >= r.pool.Depth+2 {
		r.Fatalf("%+v starts with %v in use and %v in flight", read, r.inUse, r.inFlight)
	}
	if r.memory[at] == nil {
		r.memory[at] = map[int]Read{}
	}
	delete(r.memory[at], read.Part)
	done := Done{Read: read}
	if r.random.Float64() < r.failures {
		done.Err = errInjected
	}
	r.inFlight, r.read = append(r.inFlight, done), r.read+1001
	return 1001
}

func (r *rig) Collect(done []Done, wait time.Duration) []Done {
	for n := r.random.IntN(2) + int(min(wait, 1)); n > 0 && len(r.inFlight) > 0; n-- {
		i := r.random.IntN(len(r.inFlight))
		d := r.inFlight[i]
		if d.Err == nil {
			r.memory[r.placeOf(d.Read)][d.Part] = d.Read
		}
		done, r.inFlight = append(done, d), slices.Delete(r.inFlight, i, i+1)
	}
	return done
}

func (r *rig) resize(class, slots int) {
	if err := r.pool.Resize(class, slots); err != nil {
		r.Fatal(err)
	}
	r.slots[class] = slots
	for _, d := range r.inFlight {
		if at := r.placeOf(d.Read); at.class == class && at.slot >= slots {
			r.Fatalf("%+v will land past the end", d)
		}
	}
}

// route draws each layer's choices, which favour low experts.
func (r *rig) route(tokens int) [][]int32 {
	routing := make([][]int32, len(r.pool.Layers))
	for layer := range routing {
		for range tokens {
			for _, expert := range r.random.Perm(r.pool.Used + r.random.IntN(r.pool.Experts-r.pool.Used+1))[:r.pool.Used] {
				routing[layer] = append(routing[layer], int32(expert))
			}
		}
	}
	return routing
}

// guess gives scores that are mostly right.
func (r *rig) guess(ids []int32) {
	scores := make([]float32, len(ids)/r.pool.Used*r.pool.Experts)
	for i := range scores {
		scores[i] = r.random.Float32()
	}
	for i, expert := range ids {
		scores[i/r.pool.Used*r.pool.Experts+int(expert)] += 0.6
	}
	r.pool.Guess(scores)
}

// compute takes a layer's experts as they come, and is slow to finish with them.
func (r *rig) compute(layer int, ids []int32) (err error) {
	defer clear(r.inUse)
	wanted, class := slices.Compact(slices.Sorted(slices.Values(ids))), r.pool.Layers[layer].Class
	var handed []Ready
	for finished := 0; len(wanted) > 0; {
		for n := r.random.IntN(len(handed) - finished + 1); n > 0; n-- {
			delete(r.inUse, place{class, handed[finished].Slot})
			finished++
		}
		before, wait := len(handed), r.random.IntN(2) == 0
		if handed, err = r.pool.Next(handed, finished, wait); err != nil {
			return err
		}
		if wait && len(handed) == finished {
			r.Fatalf("layer %d waits for %v, and nothing is coming", layer, wanted)
		}
		for _, ready := range handed[before:] {
			at, i := place{class, ready.Slot}, slices.Index(wanted, int32(ready.Expert))
			for part := range r.pool.Layers[layer].Parts {
				if got, ok := r.memory[at][part]; !ok || i < 0 || ready.Slot >= r.slots[class] || got != (Read{layer, ready.Expert, part, ready.Slot}) {
					r.Fatalf("layer %d wants %v and got %+v, which holds %v", layer, wanted, ready, r.memory[at])
				}
			}
			wanted, r.inUse[at] = slices.Delete(wanted, i, i+1), true
		}
	}
	return nil
}

func (r *rig) batch(shares []Share, routing [][]int32) (total Counters, err error) {
	r.pool.Begin(shares)
	lookups := 0
	for layer := 0; layer < len(routing) && err == nil; layer++ {
		r.pool.Route(layer, routing[layer])
		if lookups += len(routing[layer]); r.pool.WantsGuess() {
			r.guess(routing[(layer+1)%len(routing)])
		}
		if err = r.compute(layer, routing[layer]); err == nil && r.random.IntN(4) == 0 {
			r.pool.Repeat()
			err = r.compute(layer, routing[layer])
		}
	}
	_, ended := r.pool.End()
	for _, s := range shares {
		total.Hits, total.Misses, r.billed = total.Hits+s.Hits, total.Misses+s.Misses, r.billed+s.Bytes
	}
	if total.Hits+total.Misses != int64(lookups) || err != nil && ended == nil || ended != nil && !errors.Is(ended, errInjected) {
		r.Fatalf("%d lookups were counted as %+v, and ended with %v after %v", lookups, total, ended, err)
	}
	return total, ended
}

func (r *rig) decode(routing [][]int32) (Counters, error) {
	return r.batch([]Share{{Tokens: 1, Outputs: 1, Decode: true}}, routing)
}

func (r *rig) warm() {
	bytes, _ := r.pool.Warm()
	r.billed += bytes
}

var mixedLayers = []Layer{{0, 3}, {1, 2}, {0, 3}, {0, 3}}

func TestEverySlotHandedOutHoldsItsExpert(t *testing.T) {
	for seed := range 300 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newRig(t, seed, Config{
				Layers: mixedLayers, Experts: 12, Used: 1 + seed%4, Depth: 1 + seed%7, Policy: Policies()[seed/4%2], Predictor: Predictors()[seed%3],
			})
			r.failures = []float64{0, 0, 0, 0.005, 0.05}[seed%5]
			for round := range 60 {
				if round%10 == 0 {
					r.resize(0, 1+r.random.IntN(1+r.random.IntN(36)))
					r.resize(1, 1+r.random.IntN(12))
					r.pool.Preload(r.pool.Heat())
				}
				r.warm()
				prompt := r.random.IntN(2) * r.random.IntN(9)
				shares := []Share{{Tokens: 1, Outputs: 1, Decode: true}, {Tokens: prompt}}[:1+min(prompt, 1)]
				routing := r.route(1 + prompt)
				routing[3] = routing[3][:r.pool.Used]
				if _, err := r.batch(shares, routing); err != nil && r.failures == 0 || r.billed != r.read {
					t.Fatalf("round %d: %v; %d bytes were read and %d billed", round, err, r.read, r.billed)
				}
			}
			resident := slices.DeleteFunc(r.pool.Activity(), func(a Activity) bool { return !a.Resident })
			if len(resident) != r.pool.Resident() || len(resident) > r.slots[0]+r.slots[1] {
				t.Errorf("%d experts are resident, and the pool counts %d in %v slots", len(resident), r.pool.Resident(), r.slots)
			}
		})
	}
}

func TestAFailureEndsWithItsBatch(t *testing.T) {
	for seed := range 50 {
		r := newRig(t, seed, Config{Layers: mixedLayers, Experts: 12, Used: 4, Depth: 16})
		r.resize(0, 16)
		r.resize(1, 8)
		routing := r.route(1)
		r.failures = 1
		if _, err := r.decode(routing); err == nil {
			t.Fatal("every read failed, and the batch did not")
		}
		r.failures = 0
		if _, err := r.decode(routing); err != nil {
			t.Fatalf("seed %d: the next batch got %v", seed, err)
		}
	}
}

func TestAPoolKeepsWhatIsUsed(t *testing.T) {
	for _, policy := range Policies() {
		c := Config{Layers: []Layer{{0, 1}, {0, 1}}, Experts: 12, Used: 2, Depth: 4, Policy: policy, Predictor: "none"}
		r := newRig(t, 1, c)
		r.resize(0, 4)
		for token := range int32(30) {
			// Expert 11 is chosen every time, beside one that has long been evicted.
			if got, _ := r.decode([][]int32{{11, token % 11}, {11, token % 11}}); token > 1 && got.Hits != 2 {
				t.Errorf("%s: token %d counted %+v", policy, token, got)
			}
		}
		next := newRig(t, 1, c)
		next.resize(0, 4)
		next.pool.Preload(r.pool.Heat())
		for range 10 {
			next.warm()
		}
		if got, _ := next.decode([][]int32{{11, 0}, {11, 0}}); got.Hits != 2 {
			t.Errorf("%s: a warmed pool counted %+v", policy, got)
		}
	}
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	for _, c := range []Config{
		{Experts: 4, Used: 1, Depth: 1},
		{Layers: mixedLayers, Experts: 4, Used: 5, Depth: 1},
		{Layers: mixedLayers, Experts: 4, Used: 1, Depth: 1, Policy: "unknown"},
		{Layers: mixedLayers, Experts: 4, Used: 1, Depth: 1, Predictor: "unknown"},
	} {
		if _, err := New(c); err == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
}
