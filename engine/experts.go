package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"sluice/internal/llama"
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
	// budget is the size in bytes that the pool was last given.
	budget int64
	// savedAt is the count of lookups when the hot set was last saved.
	savedAt int64

	layer  int
	shares []moe.Share
	ready  []moe.Ready

	recorder *trace.Writer
	// routing holds the batch's generated tokens for the recorder, each layer by layer.
	routing []int16
}

func newExperts(file *loader.Model, plan *Plan) (*experts, error) {
	c, s := plan.config, plan.shape
	layers := make([]moe.Layer, len(s.layers))
	for i, layer := range s.layers {
		if layer.Experts != s.experts {
			return nil, errors.New("its layers have different numbers of experts; run it with --expert-cache off")
		}
		layers[i] = moe.Layer{Class: s.classOf[i], Parts: len(layer.Tensors)}
	}
	st, err := newStore(file, s, c.ExpertIO, c.ReadDepth)
	if err != nil {
		return nil, err
	}
	x := &experts{config: c, shape: s, log: c.Log, store: st}
	var poolStore moe.Store = st
	if c.wrapStore != nil {
		poolStore = c.wrapStore(st)
	}
	x.pool, err = moe.New(moe.Config{
		Layers: layers, Experts: s.experts, Used: s.used,
		Policy: c.ExpertPolicy, Predictor: c.ExpertPredictor, Depth: c.ReadDepth, Store: poolStore,
	})
	if err != nil {
		st.close()
		return nil, err
	}
	return x, nil
}

func (x *experts) tensorNames() [][]string {
	names := make([][]string, len(x.shape.layers))
	for i, layer := range x.shape.layers {
		for _, t := range layer.Tensors {
			names[i] = append(names[i], t.Name)
		}
	}
	return names
}

// start finishes setting up, once the model has loaded.
func (x *experts) start(file *loader.Model, model *llama.Model) (err error) {
	if x.config.ExpertPredictor != "none" {
		if err := setLookaheads(file, x.shape, model); err != nil {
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
		}
	}
	x.budget = budget
	return nil
}

func (x *experts) begin(batch []work) {
	x.shares, x.routing = x.shares[:0], x.routing[:0]
	for _, w := range batch {
		x.shares = append(x.shares, moe.Share{Sequence: w.sequence.ID, Tokens: w.tokens, Outputs: w.outputs, Decode: w.decode})
		if w.decode && x.recorder != nil {
			x.routing = append(x.routing, make([]int16, len(x.shape.layers)*x.shape.used)...)
		}
	}
	x.pool.Begin(x.shares)
}

func (x *experts) end(computeErr error) (moe.Waits, error) {
	waits, err := x.pool.End()
	err = cmp.Or(err, computeErr)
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

func (x *experts) Route(layer int, ids []int32, repeat bool) bool {
	if repeat {
		x.pool.Repeat()
		return false
	}
	x.layer = layer
	x.pool.Route(layer, ids)
	// Generated tokens are the first rows of a batch.
	used, size := x.shape.used, len(x.shape.layers)*x.shape.used
	for i := range min(len(ids), len(x.routing)/size*used) {
		x.routing[i/used*size+layer*used+i%used] = int16(ids[i])
	}
	return x.pool.WantsGuess()
}

func (x *experts) Guess(scores []float32) { x.pool.Guess(scores) }
func (x *experts) Poll()                  { x.pool.Poll() }
func (x *experts) Reading() bool          { return x.pool.Reading() }

func (x *experts) Next(ready []llama.ReadyExpert, finished int, wait bool) ([]llama.ReadyExpert, error) {
	var err error
	x.ready, err = x.pool.Next(x.ready[:0], finished, wait)
	for _, r := range x.ready {
		ready = append(ready, x.store.addresses(x.layer, r))
	}
	return ready, err
}

func (x *experts) close() {
	if x.recorder != nil {
		if err := x.recorder.Close(); err != nil {
			x.log.Warn("the routing file is incomplete", "cause", err)
		}
	}
	x.store.close()
}
