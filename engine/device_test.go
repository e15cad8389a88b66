package engine

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/cuda"
	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/llama"
	"sluice/internal/synth"
	"sluice/loader"
	"sluice/metal"
	"sluice/moe"
)

// A GPU of 8 GiB whose buffers are small enough to need several banks.
var testGPU = device.Info{Kind: device.GPU, Free: 8 * bytesize.GiB, MaxBuffer: 9 * bytesize.MiB}

func metalOnCPU() Config {
	rules := metal.Rules(testGPU, 16*bytesize.GiB, 4, false)
	return Config{rules: &rules}
}

func cudaOnCPU() Config {
	rules := must(cuda.Rules(testGPU, 16*bytesize.GiB, 0))
	return Config{rules: &rules}
}

// eachDevice runs a test on the device in $SLUICE_TEST_DEVICE, or else on the CPU under each GPU's rules.
func eachDevice(t *testing.T, test func(t *testing.T, c Config)) {
	configs := map[string]Config{"metal": metalOnCPU(), "cuda": cudaOnCPU()}
	if name := os.Getenv("SLUICE_TEST_DEVICE"); name != "" {
		configs = map[string]Config{name: {Device: name}}
	}
	for name, c := range configs {
		c.Memory = 4 * bytesize.GiB
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

func TestADevicePoolNeverChangesAnAnswer(t *testing.T) {
	eachDevice(t, func(t *testing.T, c Config) {
		for _, kind := range runnable(synth.Qwen3MoE, synth.Mixed, synth.GPTOSS, synth.Shared, synth.Hybrid) {
			t.Run(string(kind), func(t *testing.T) {
				c := c
				c.Path = steadyModel(kind)
				r := ask(6, text(1, 40))
				checkClose(t, "the device", run(t, open(t, c), r).choices[0], run(t, open(t, Config{Path: c.Path}), r).choices[0])
				c.Path = model(kind)
				want := workload(t, c)
				for i, slots := range []int{1, 9} {
					store := &faultyStore{random: rand.New(rand.NewPCG(uint64(i), 2))}
					c.ExpertSlots, c.ExpertPredictor, c.ReadDepth, c.wrapStore = slots, moe.Predictors()[i], 1+7*i, store.wrap
					got := workload(t, c)
					if !slices.EqualFunc(got, want, identical) || got[0].Experts.Misses == 0 {
						t.Errorf("with %d slots and %d misses, the answers changed", slots, got[0].Experts.Misses)
					}
				}
			})
		}
	})
}

func TestADeviceMayLeaveTheExpertsToTheCPU(t *testing.T) {
	eachDevice(t, func(t *testing.T, c Config) {
		for _, kind := range []synth.Kind{synth.Mixed, synth.GPTOSS} {
			c.Path, c.CPUExperts, c.ExpertSlots = model(kind), true, 0
			want, alone := workload(t, c), workload(t, Config{Path: c.Path})[0]
			checkClose(t, "the device", want[0].choices[0], alone.choices[0])
			if x, y := want[0].Experts, alone.Experts; x.Hits+x.Misses != y.Hits+y.Misses {
				t.Errorf("%s made lookups %+v, and on the CPU alone %+v", kind, x, y)
			}
			c.ExpertSlots = 2
			checkIdentical(t, c, want)
		}
	})
}

func TestADeviceOutlivesFailedReads(t *testing.T) {
	eachDevice(t, func(t *testing.T, c Config) {
		store := new(faultyStore)
		c.Path, c.ExpertSlots, c.ExpertPredictor, c.wrapStore = model(synth.GPTOSS), 1, "none", store.wrap
		r := ask(3, text(1, 4))
		r.NoCache = true
		want := run(t, open(t, c), r)
		for n := int64(1); n < 100; n += 14 {
			e := open(t, c)
			store.failAt.Store(store.started.Load() + n)
			if err := try(t.Context(), e, r).err; !errors.Is(err, errInjected) {
				t.Fatalf("a fault in read %d gave %v", n, err)
			}
			if !identical(run(t, e, r), want) {
				t.Errorf("after read %d failed, the answer changed", n)
			}
			check(e.Close())
		}
	})
}

func TestADeviceForksAndRestoresPrefixes(t *testing.T) {
	eachDevice(t, func(t *testing.T, c Config) {
		eachState(t, func(t *testing.T, path string) {
			c.Path, c.CacheDir = path, t.TempDir()
			e := open(t, c)
			run(t, e, ask(2, text(1, 40), text(2, 8), text(3, 3)))
			reuse(t, e, ask(2, text(1, 40), text(4, 8), text(3, 3)), 40, 40)
			check(e.Close())
			if got := reuse(t, open(t, c), ask(2, text(1, 40), text(5, 8), text(3, 3)), 40, 40); got.KV.RestoredTokens != 40 {
				t.Errorf("%+v", got.KV)
			}
		})
	})
}

func TestWholeLayersNeedNoStop(t *testing.T) {
	c, r := metalOnCPU(), ask(4, text(1, 10))
	c.Path, r.NoCache = model(synth.Mixed), true
	stops := func(e *Engine) (count uint32) {
		eventually(t, "every expert is in place", func() bool { return e.Snapshot().PoolResident == 64 })
		if x := run(t, e, r).Experts; x.HitRate != 1 || x.Decode.Hits != 3*4*4 {
			t.Errorf("%+v", x)
		}
		for _, a := range e.Activity() {
			count += a.Hits
		}
		return count
	}
	skipping := open(t, c)
	c.RecordRouting = filepath.Join(t.TempDir(), "routing")
	recording := open(t, c)
	if a, b := stops(skipping), stops(recording); a != 0 || b == 0 || !identical(run(t, skipping, r), run(t, recording, r)) {
		t.Errorf("%d lookups were seen, and %d while recording; or the answers differ", a, b)
	}
}

func TestHitsAreCountedByTier(t *testing.T) {
	c, r, store := cudaOnCPU(), ask(6, text(1, 3)), new(faultyStore)
	c.Path, c.ExpertSlots, c.ExpertPredictor, c.wrapStore, r.NoCache = model(synth.Qwen3MoE), 4, "none", store.wrap, true
	e := open(t, c)
	first, second := run(t, e, r), run(t, e, r)
	if x := first.Experts; x.Misses == 0 || x.SSDBytes != store.bytes.Load() {
		t.Errorf("at first %+v, with %d bytes read", x, store.bytes.Load())
	}
	if x := second.Experts; x.HitRate != 1 || x.RAMHits == 0 || x.SSDBytes != 0 {
		t.Errorf("with everything in RAM, %+v", x)
	}
	// The smallest ceiling leaves the tier little more than the reads in flight.
	c.ReadDepth = 2
	c.Memory = open(t, c).plan.Least
	e = open(t, c)
	run(t, e, r)
	if got := run(t, e, r); got.Experts.Misses == 0 || !identical(got, first) {
		t.Errorf("with a small tier, %+v; or the answer changed", got.Experts)
	}
}

func TestDevicePlansKeepTheirBudgets(t *testing.T) {
	file := must(loader.Open(model(synth.Mixed)))
	for name, c := range map[string]Config{"metal": metalOnCPU(), "cuda": cudaOnCPU()} {
		c.Memory, c.Context = 4*bytesize.GiB, 1024
		least := must(NewPlan(file, c)).Device.Least
		for _, spare := range []int64{0, bytesize.MiB, bytesize.GiB} {
			c.rules.Budget = least + spare
			p := must(NewPlan(file, c))
			if d := p.Device; d.Weights+d.State+d.Scratch+d.Pool > d.Budget || p.holdsAll() != (spare == bytesize.GiB) {
				t.Errorf("%s with %d to spare:\n%v", name, spare, p)
			}
		}
		c.rules.Budget = least - 1
		if _, err := NewPlan(file, c); err == nil || !strings.Contains(err.Error(), "--experts-on cpu") || !strings.Contains(err.Error(), "CPU (") {
			t.Errorf("%s, too small: %v", name, err)
		}
	}
}

func TestOnlyAutoFallsBack(t *testing.T) {
	if _, err := Open(Config{Path: model(synth.Dense), Device: "Abacus0"}); err == nil || !strings.Contains(err.Error(), "CPU (") {
		t.Errorf("an absent device gave %v", err)
	}
	c := cudaOnCPU()
	c.Path, c.rules.MaxSlots = model(synth.Mixed), 15
	if _, err := Open(c); err == nil || !strings.Contains(err.Error(), "15 slots") {
		t.Errorf("a device without room for a layer gave %v", err)
	}
	if must(llama.FindDevice("auto")).Kind != device.CPU {
		return
	}
	c.Device = "auto"
	if e := open(t, c); e.Info().Device != "CPU and CPU" || run(t, e, ask(2, text(1, 3))).CompletionTokens != 2 {
		t.Errorf("auto chose %s", e.Info().Device)
	}
}

func TestANewerModelNamesTheBuildThatRunsIt(t *testing.T) {
	for _, kind := range synth.NewerKinds() {
		err := Supports(must(loader.Open(model(kind))).Arch)
		if llama.Bundled != (err != nil) || err != nil && !strings.Contains(err.Error(), "make libllama") {
			t.Errorf("%s: %v", kind, err)
		}
	}
	if Supports("abacus") == nil {
		t.Error("an unknown architecture is supported")
	}
}
