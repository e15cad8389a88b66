package engine

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/llama"
	"sluice/internal/synth"
	"sluice/moe"
)

// workload prefills, decodes three choices side by side, and then continues one from the cache.
func workload(t *testing.T, c Config) (replies []reply) {
	t.Helper()
	e := open(t, c)
	seeded := ask(5, text(2, 9))
	seeded.N, seeded.Sampling = 2, Sampling{Temperature: 1, Seed: new(int64(7))}
	replies = together(t, e, ask(6, text(1, 40)), seeded)
	replies = append(replies, run(t, e, ask(3, text(1, 40), replies[0].tokens(0), text(3, 4))))
	checkEmpty(t, e)
	check(e.Close())
	return replies
}

func checkIdentical(t *testing.T, c Config, want []reply) {
	t.Helper()
	if !slices.EqualFunc(workload(t, c), want, identical) {
		t.Errorf("the answers changed with %+v", c)
	}
}

func TestTheCacheNeverChangesAnAnswer(t *testing.T) {
	models := map[string]string{"unfused": unfusedModel()}
	for _, kind := range runnable(synth.Kinds()...) {
		models[string(kind)] = model(kind)
	}
	for name, path := range models {
		t.Run(name, func(t *testing.T) {
			want := workload(t, Config{Path: path})
			plain := workload(t, Config{Path: path, Plain: true})
			for i, got := range workload(t, Config{Path: path, Kernels: "ggml", ExpertSlots: 2})[:2] {
				checkClose(t, "the cache on ggml's kernels", got.choices[0], plain[i].choices[0])
				checkClose(t, "the cache on its own kernels", want[i].choices[0], plain[i].choices[0])
			}
			if name == string(synth.Dense) {
				return
			}
			for i, slots := range []int{1, 1, 2, 4, 7, 15} {
				store := &faultyStore{random: rand.New(rand.NewPCG(uint64(i), 1))}
				c := Config{
					Path: path, ExpertSlots: slots, ExpertPolicy: moe.Policies()[i%2], ExpertPredictor: moe.Predictors()[i%3],
					ExpertIO: []string{"auto", "mmap"}[i/3], ReadDepth: []int{1, 64, 2, 5}[i%4],
				}
				if i > 0 {
					c.wrapStore = store.wrap
				}
				checkIdentical(t, c, want)
			}
		})
	}
}

func TestThreadsNeverChangeAnAnswer(t *testing.T) {
	// The longer prompt's attention is computed in parts, and the shorter one's head by head.
	requests := []Request{ask(3, text(1, 20)), ask(2, text(2, 140))}
	for threads, kind := range map[int]synth.Kind{2: synth.GPTOSS, 3: synth.Shared} {
		want := together(t, open(t, Config{Path: model(kind)}), requests...)
		store := &faultyStore{random: rand.New(rand.NewPCG(1, 1))}
		e := open(t, Config{Path: model(kind), Threads: threads, ExpertSlots: 2, wrapStore: store.wrap})
		if !slices.EqualFunc(together(t, e, requests...), want, identical) {
			t.Errorf("%s answers differently on %d threads", kind, threads)
		}
	}
}

func TestDecodingLongTextsAgreesWithGGML(t *testing.T) {
	requests := []Request{ask(4, text(1, 130)), ask(4, text(2, 9)), ask(4, text(3, 520))}
	want := together(t, open(t, Config{Path: model(synth.GPTOSS), Kernels: "ggml"}), requests...)
	for i, got := range together(t, open(t, Config{Path: model(synth.GPTOSS)}), requests...) {
		checkClose(t, "a reply on Sluice's kernels", got.choices[0], want[i].choices[0])
	}
}

func TestOpenMPMayNotTakeThreadsAway(t *testing.T) {
	if llama.Bundled {
		t.Skip("the bundled llama.cpp does not use OpenMP")
	}
	for name, value := range map[string]string{"OMP_THREAD_LIMIT": "1", "OMP_DYNAMIC": "TRUE"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			if _, err := Open(Config{Path: model(synth.Dense), Threads: 2}); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestASplitModelIsTheSameModel(t *testing.T) {
	first := must(synth.WriteSplit(filepath.Join(t.TempDir(), "split.gguf"), synth.GPTOSS, 7))
	want := workload(t, Config{Path: model(synth.GPTOSS)})
	checkIdentical(t, Config{Path: first, ExpertSlots: 3}, want)
	checkIdentical(t, Config{Path: first, ExpertSlots: 3, ExpertIO: "mmap"}, want)
}

func TestQuantizedState(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		want, full := workload(t, Config{Path: path, KVType: "q8_0"}), workload(t, Config{Path: path})
		checkIdentical(t, Config{Path: path, KVType: "q8_0", ExpertSlots: 1}, want)
		checkClose(t, "q8_0", want[0].choices[0], full[0].choices[0])
		if want[0].KV.Bytes*10 > full[0].KV.Bytes*6 {
			t.Errorf("q8_0 takes %d bytes, and f16 %d", want[0].KV.Bytes, full[0].KV.Bytes)
		}
	})
}

func TestToleranceTellsContextsApart(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path})
		a, b := run(t, e, ask(4, text(1, 30), text(9, 20))), run(t, e, ask(4, text(2, 30), text(9, 20)))
		if d := distance(a.choices[0], b.choices[0]); d <= 2*tolerance {
			t.Errorf("prompts that share only their end are %.4f apart, which would pass for the same", d)
		}
	})
}
