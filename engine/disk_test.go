package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sluice/internal/synth"
)

// restart closes an engine and opens another like it.
func restart(t *testing.T, e *Engine) *Engine {
	check(e.Close())
	return open(t, e.plan.config)
}

func prefixFiles(dir string) []string { return must(filepath.Glob(filepath.Join(dir, "*", "*.kv"))) }

func TestPrefixesOutliveARestart(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		for _, kvType := range []string{"f16", "q8_0"} {
			e := open(t, Config{Path: path, KVType: kvType, CacheDir: t.TempDir()})
			system, question, opening := text(1, 140), text(2, 130), text(3, 3)
			answer := run(t, e, ask(4, system, question, opening)).tokens(0)
			e = restart(t, e)
			// The second restore goes on from the middle of a block that the first brought back.
			if got := reuse(t, e, ask(3, system, text(4, 5)), 140, 140); got.KV.RestoredTokens != 140 {
				t.Errorf("another chat: %+v", got.KV)
			}
			if got := reuse(t, e, ask(3, system, question, opening, answer, text(5, 5)), 276, 276); got.KV.RestoredTokens != 136 {
				t.Errorf("the next turn: %+v", got.KV)
			}
			foreign := ask(1, system[:60])
			foreign.Tenant = "other"
			reuse(t, e, foreign, 0, 0)
		}
	})
}

func TestEvictedPrefixesComeBackFromDisk(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path, Context: 160, CacheDir: t.TempDir()})
		run(t, e, ask(2, text(1, 150)))
		run(t, e, ask(2, text(2, 150)))
		if got := reuse(t, e, ask(3, text(1, 150)), 149, 149); got.KV.RestoredTokens < 128 {
			t.Errorf("%+v", got.KV)
		}
	})
}

func TestADamagedFileIsAMiss(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		dir, r := t.TempDir(), ask(2, text(1, 135))
		e := open(t, Config{Path: path, CacheDir: dir})
		run(t, e, r)
		e = restart(t, e)
		for _, name := range prefixFiles(dir) {
			// A longer block may have replaced it since.
			if data, err := os.ReadFile(name); err == nil {
				data[len(data)-40]++
				check(os.WriteFile(name, data, 0o600))
				reuse(t, e, r, 0, 134)
				e = restart(t, e)
			}
		}
		reuse(t, e, r, 134, 134)
	})
}

func TestStateOfAnotherKindIsNotRestored(t *testing.T) {
	dir, r := t.TempDir(), ask(2, text(1, 40))
	for _, c := range []Config{
		{Path: model(synth.Shared)}, {Path: model(synth.Shared), KVType: "q8_0"}, {Path: model(synth.Dense)},
	} {
		c.CacheDir = dir
		e := open(t, c)
		reuse(t, e, r, 0, 0)
		check(e.Close())
	}
}

func TestAGrowingChatWritesOnlyItsEnd(t *testing.T) {
	e := open(t, Config{Path: model(synth.Dense), CacheDir: t.TempDir()})
	run(t, e, ask(1, text(1, 520)))
	first := e
	e = restart(t, e)
	run(t, e, ask(1, text(1, 540)))
	check(e.Close())
	if whole, added := first.Snapshot().DiskWrittenBytes, e.Snapshot().DiskWrittenBytes; added == 0 || added*10 > whole {
		t.Errorf("520 tokens wrote %d bytes, and 20 more wrote %d", whole, added)
	}
}

func TestAnIdleEngineSavesWithinItsLimit(t *testing.T) {
	const limit = 300_000
	e := open(t, Config{Path: model(synth.Dense), CacheDir: t.TempDir(), CacheSize: limit})
	for i := range 3 {
		run(t, e, ask(1, text(i, 200)))
	}
	eventually(t, "all three have been saved", func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return len(e.disk.saved) == 3
	})
	if check(e.Close()); e.Snapshot().DiskBytes > limit || e.Snapshot().DiskBytes == 0 {
		t.Errorf("the folder holds %d bytes", e.Snapshot().DiskBytes)
	}
}

func TestAnUnusableCacheFolderStopsNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	e := open(t, Config{Path: model(synth.Shared), Context: 64, CacheDir: dir})
	check(os.RemoveAll(dir))
	check(os.WriteFile(dir, nil, 0o600))
	for range 2 {
		for _, seed := range []int{1, 2, 1} {
			reuse(t, e, ask(2, text(seed, 60)), 0, 4)
		}
		e = restart(t, e)
	}
}

func TestARestartWarmsTheHotSet(t *testing.T) {
	e, r := open(t, Config{Path: model(synth.Shared), ExpertSlots: 4, ExpertPredictor: "none", CacheDir: t.TempDir()}), ask(1, text(1, 1))
	if cold := run(t, e, r).Experts; cold.Misses == 0 {
		t.Errorf("a cold pool gave %+v", cold)
	}
	e = restart(t, e)
	eventually(t, "the pool is warm", func() bool { return e.Snapshot().PoolResident == 12 })
	if warm := run(t, e, r).Experts; warm.Misses != 0 || warm.Hits != 12 {
		t.Errorf("a warmed pool gave %+v", warm)
	}
}

func TestHotSetFiles(t *testing.T) {
	if heat := readHotSet("testdata/version1.hot"); !slices.Equal(heat, []float32{0.5, 0, 0.125, 1e-20}) {
		t.Errorf("version 1 gave %v", heat)
	}
	path := filepath.Join(t.TempDir(), "other.hot")
	for _, content := range []string{"", `{"version":2,"heat":[1]}`, `{"version":1,"heat":[1,`} {
		if check(os.WriteFile(path, []byte(content), 0o600)); readHotSet(path) != nil {
			t.Errorf("%q was taken for a hot set", content)
		}
	}
}
