package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/internal/trace"
	"sluice/loader"
	"sluice/moe"
)

// experts connects compute to the pool, and the pool to its store.
type experts struct {
	config Config
	shape  shape
	log    *slog.Logger
	pool   *moe.Pool
	store  *store
	// budget is the size in bytes that the pool was last given, and slots and bytes what it made of that.
	budget, bytes int64
	slots         int
	// On a device the pool has a fixed size. tier is set if experts are copied there.
	onDevice, skipsStops bool
	tier                 *ramTier
	// stopped is when the device stopped for the current layer, and stall how long it has waited in this batch.
	stopped time.Time
	stall   time.Duration
	slotOf  []int32
	// savedAt is the count of lookups when the hot set was last saved.
	savedAt int64
	// unwired says that the system has refused to wire the pool.
	unwired bool
	// guessBiases has, for each layer, the bias of the next layer's router, if that has one.
	guessBiases [][]float32

	layer  int
	shares []moe.Share
	ready  []moe.Ready

	recorder *trace.Writer
	// routing holds the batch's generated tokens for the recorder, each layer by layer.
	routing []int16
}

func newExperts(file *loader.Model, plan *Plan) (*experts, error) {
	c, s, place := plan.config, plan.shape, plan.placement
	// The pool's classes are a device's banks. So are the store's, if it is their memory.
	pooled, stored := s, s
	if place.pooled {
		if pooled = s.inBanks(plan.banks); place.rules.Mapped {
			stored = pooled
		}
	}
	config := moe.Config{Experts: s.experts, Used: s.used, Policy: c.ExpertPolicy, Predictor: c.ExpertPredictor, Depth: c.ReadDepth, Unpolled: place.pooled}
	for i, layer := range s.layers {
		if layer.Experts != s.experts {
			return nil, errors.New("its layers have different numbers of experts; run it with --expert-cache off")
		}
		config.Layers = append(config.Layers, moe.Layer{Class: pooled.classOf[i], Parts: len(layer.Tensors)})
	}
	st, err := newStore(file, stored, c.ExpertIO, c.ReadDepth)
	if err != nil {
		return nil, err
	}
	x := &experts{config: c, shape: s, log: c.Log, store: st, onDevice: place.pooled, skipsStops: place.rules.SkipsStops, slotOf: make([]int32, s.experts)}
	st.evenly, config.Store = place.pooled && place.rules.Mapped, st
	if c.wrapStore != nil {
		config.Store = c.wrapStore(st)
	}
	if place.pooled && !place.rules.Mapped {
		x.tier = newRAMTier(st, config.Store, plan.Pool, c.ReadDepth)
		config.Store, config.Near = x.tier, x.tier.has
	}
	if x.pool, err = moe.New(config); err != nil {
		st.close()
		return nil, err
	}
	return x, nil
}

// start finishes setting up, once the model has loaded.
func (x *experts) start(file *loader.Model, model *llama.Model, plan *Plan) (err error) {
	if x.onDevice {
		if err := x.place(model, plan); err != nil {
			return err
		}
	}
	if x.config.ExpertPredictor != "none" {
		if err := x.setLookaheads(file, model); err != nil {
			return err
		}
	}
	if path := x.config.RecordRouting; path != "" {
		if x.recorder, err = trace.Create(path, len(x.shape.layers), x.shape.experts, x.shape.used); err != nil {
			return fmt.Errorf("--record-routing: %w", err)
		}
	}
	return nil
}

// resize gives the pool a new budget, between batches.
func (x *experts) resize(budget int64) error {
	for class, current := range x.store.slots {
		if slots := x.store.slotsFor(class, budget); slots != current {
			if err := x.pool.Resize(class, slots); err != nil {
				return err
			}
			x.store.setSlots(class, slots)
			x.slots, x.bytes = x.slots+slots-current, x.bytes+int64(slots-current)*x.shape.classes[class].bytes
		}
	}
	x.budget = budget
	return nil
}

func (x *experts) begin(batch []work) {
	x.shares, x.routing, x.stall = x.shares[:0], x.routing[:0], 0
	for _, w := range batch {
		x.shares = append(x.shares, moe.Share{Sequence: w.sequence.ID, Tokens: w.tokens, Outputs: w.outputs, Decode: w.decode})
		if w.decode && x.recorder != nil {
			x.routing = append(x.routing, make([]int16, len(x.shape.layers)*x.shape.used)...)
		}
	}
	if x.tier != nil {
		x.tier.scanning = slices.ContainsFunc(batch, func(w work) bool { return w.tokens*x.shape.used >= x.shape.experts })
	}
	x.pool.Begin(x.shares)
}

func (x *experts) end(computeErr error) (moe.Waits, error) {
	waits, err := x.pool.End()
	x.warnUnwired()
	waits.Stall, err = max(waits.Stall, x.stall), cmp.Or(err, computeErr)
	size := len(x.shape.layers) * x.shape.used
	for at := 0; err == nil && at < len(x.routing) && x.recorder != nil; at += size {
		if err := x.recorder.Append(x.routing[at : at+size]); err != nil {
			x.log.Warn("routing is no longer being recorded", "cause", err)
			_ = x.recorder.Close()
			x.recorder = nil
		}
	}
	return waits, err
}

// warnUnwired warns, once, if the system is free to swap the pool out or compress it.
func (x *experts) warnUnwired() {
	for _, region := range x.store.regions {
		if region.WireError != nil && !x.unwired {
			if x.unwired = true; runtime.GOOS == "darwin" || machine.Swap() > 0 {
				x.log.Warn("the expert pool could not be wired, so a hit may have to wait for swap; raise 'ulimit -l' or lower --memory", "cause", region.WireError)
			}
		}
	}
}

func (x *experts) Route(layer int, ids []int32, repeat bool) bool {
	if repeat {
		x.pool.Repeat()
		return false
	}
	x.layer = layer
	if x.onDevice {
		x.stopped = time.Now()
	}
	x.pool.Route(layer, ids)
	// Generated tokens are the first rows of a batch.
	used, size := x.shape.used, len(x.shape.layers)*x.shape.used
	for i := range min(len(ids), len(x.routing)/size*used) {
		x.routing[i/used*size+layer*used+i%used] = int16(ids[i])
	}
	return x.pool.WantsGuess()
}

func (x *experts) Guess(scores []float32) {
	x.biasGuess(x.layer, scores)
	x.pool.Guess(scores)
}

func (x *experts) Poll()         { x.pool.Poll() }
func (x *experts) Reading() bool { return x.pool.Reading() }

func (x *experts) Next(ready []llama.ReadyExpert, finished int, wait bool) ([]llama.ReadyExpert, error) {
	var err error
	x.ready, err = x.pool.Next(x.ready[:0], finished, wait)
	for _, r := range x.ready {
		ready = append(ready, x.store.addresses(x.layer, r))
	}
	return ready, err
}

func (x *experts) close() {
	x.log.Debug("experts were guessed a layer early", "recall", x.pool.Recall())
	if x.recorder != nil {
		if err := x.recorder.Close(); err != nil {
			x.log.Warn("the routing file is incomplete", "cause", err)
		}
	}
	x.store.close()
}
