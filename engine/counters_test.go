package engine

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sluice/internal/synth"
	"sluice/internal/trace"
	"sluice/loader"
)

func TestCountersAddUp(t *testing.T) {
	const layers, used = 4, 4
	store := new(faultyStore)
	e := open(t, Config{Path: model(synth.GPTOSS), ExpertSlots: 5, ExpertPredictor: "router", wrapStore: store.wrap})
	var bytes, lookups int64
	for _, got := range together(t, e, ask(9, text(1, 30)), ask(5, text(2, 3)), ask(12, text(3, 17))) {
		x, computed := got.Experts, int64(got.KV.ComputedTokens)
		if decode := x.Decode.Hits + x.Decode.Misses; decode != int64(got.CompletionTokens-1)*layers*used {
			t.Errorf("%d tokens made %d lookups", got.CompletionTokens, decode)
		}
		// Tokens that give no logits may skip the last layer.
		if prefill := x.Prefill.Hits + x.Prefill.Misses; prefill < (computed*(layers-1)+1)*used || prefill > computed*layers*used {
			t.Errorf("a prompt of %d made %d lookups", computed, prefill)
		}
		if x.SSDBytes != x.Prefill.SSDBytes+x.Decode.SSDBytes || x.Misses != x.Prefill.Misses+x.Decode.Misses || x.PrefetchUsed > x.Prefetched {
			t.Errorf("%+v", x)
		}
		bytes, lookups = bytes+x.SSDBytes, lookups+x.Hits+x.Misses
	}
	total := e.Snapshot().Experts
	if total.SSDBytes != bytes || store.bytes.Load() != bytes || total.Hits+total.Misses != lookups || total.Prefetched == 0 {
		t.Errorf("requests count %d bytes and %d lookups, the store %d bytes, and the engine %+v", bytes, lookups, store.bytes.Load(), total)
	}
}

func TestGuessesTakeTheNextRoutersBias(t *testing.T) {
	e := open(t, Config{Path: model(synth.GPTOSS), ExpertSlots: 5})
	bias := must(readFloats(nil, must(loader.Open(model(synth.GPTOSS))), 2, "ffn_gate_inp.bias"))
	scores := make([]float32, 3*len(bias))
	if e.experts.biasGuess(1, scores); len(bias) == 0 || !slices.Equal(scores, slices.Repeat(bias, 3)) {
		t.Errorf("the bias is %v, and scores of zero became %v", bias, scores)
	}
}

func TestGuessesRecallMostExpertsOfARealModel(t *testing.T) {
	path := os.Getenv("SLUICE_TEST_MODEL")
	if path == "" {
		t.Skip("SLUICE_TEST_MODEL names no model")
	}
	e := open(t, Config{Path: path, ExpertSlots: 24, ExpertPredictor: "router"})
	for _, prompt := range []string{"A short history of the printing press:", "def merge_sort(items):"} {
		run(t, e, ask(64, must(e.Vocab().Tokenize(prompt, false))))
	}
	e.mu.Lock()
	recall := e.experts.pool.Recall()
	e.mu.Unlock()
	if t.Logf("recall is %.3f", recall); recall < 0.6 {
		t.Error("want 0.6 or more")
	}
}

func TestAModelThatFitsWarmsAndCountsHits(t *testing.T) {
	e := open(t, Config{Path: model(synth.Mixed)})
	eventually(t, "every expert is in place", func() bool { return e.Snapshot().PoolResident == 64 })
	if x := run(t, e, ask(3, text(1, 5))).Experts; x.HitRate != 1 || x.SSDBytes != 0 || e.Snapshot().WarmBytes < e.plan.shape.expertBytes {
		t.Errorf("%+v after warming %d bytes", x, e.Snapshot().WarmBytes)
	}
}

func TestPreloadFillsThePoolBeforeOpenReturns(t *testing.T) {
	e := open(t, Config{Path: model(synth.Mixed), Preload: true})
	if resident := e.Snapshot().PoolResident; resident != 64 {
		t.Errorf("%d of 64 experts are in place", resident)
	}
}

func TestRoutingIsRecorded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "routing.trace")
	e := open(t, Config{Path: model(synth.Shared), RecordRouting: path})
	r := ask(5, text(1, 10))
	r.NoCache = true
	run(t, e, r)
	run(t, e, r)
	check(e.Close())
	got := must(trace.Read(path))
	if got.Tokens() != 8 || got.Layers != 3 || got.Experts != 16 || got.Used != 4 {
		t.Fatalf("%d tokens of %+v", got.Tokens(), got)
	}
	for token := range 4 {
		for layer := range 3 {
			chosen := got.At(token, layer)
			if !slices.Equal(chosen, got.At(token+4, layer)) || len(slices.Compact(slices.Sorted(slices.Values(chosen)))) != 4 {
				t.Errorf("token %d chose %v in layer %d, and then %v", token, chosen, layer, got.At(token+4, layer))
			}
		}
	}
}

func TestThePlanCoversWhatIsAllocated(t *testing.T) {
	for _, kind := range runnable(synth.Kinds()...) {
		for _, kvType := range []string{"f16", "q8_0"} {
			e := open(t, Config{Path: model(kind), KVType: kvType, Context: 4096})
			plan := must(NewPlan(must(loader.Open(model(kind))), e.plan.config))
			if plan.tokenBytes < e.context.TokenBytes || plan.fixedState < e.context.FixedBytes {
				t.Errorf("%s, %s: planned %d a token and %d; llama.cpp took %d and %d",
					kind, kvType, plan.tokenBytes, plan.fixedState, e.context.TokenBytes, e.context.FixedBytes)
			}
			check(e.Close())
		}
	}
}

func TestTheSmallestCeilingWorks(t *testing.T) {
	c := Config{Path: model(synth.Qwen3MoE), Context: 300, Batch: 256, Threads: 1, Memory: 1 << 20}
	_, err := Open(c)
	small, ok := errors.AsType[*CeilingError](err)
	if !ok {
		t.Fatal(err)
	}
	c.Memory = small.Least - 1
	if _, err := Open(c); err == nil {
		t.Error("a smaller ceiling works too")
	}
	c.Memory = small.Least
	e, r := open(t, c), ask(0, text(1, 295))
	before, got := e.Snapshot().PoolBytes, run(t, e, r)
	if after := e.Snapshot().PoolBytes; after >= before {
		t.Errorf("the pool went from %d to %d bytes as the context filled", before, after)
	}
	if c.Memory = 0; !identical(got, run(t, open(t, c), r)) {
		t.Error("the answer depends on the ceiling")
	}
}
