package engine

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

func TestEveryReadMayFail(t *testing.T) {
	eachState(t, func(t *testing.T, path string) { disturbEveryRead(t, path, failing, "none") })
}

func TestEveryReadMayBeShortOrStall(t *testing.T) {
	for name, fault := range map[string]fault{"short": short, "stalling": stalling} {
		t.Run(name, func(t *testing.T) { disturbEveryRead(t, model(synth.Shared), fault, "none") })
	}
}

func TestEveryGuessedReadMayGoWrong(t *testing.T) {
	for name, fault := range map[string]fault{"failing": failing, "short": short, "stalling": stalling} {
		t.Run(name, func(t *testing.T) { disturbEveryRead(t, model(synth.Shared), fault, "router") })
	}
}

func disturbEveryRead(t *testing.T, path string, fault fault, predictor string) {
	store := &faultyStore{fault: fault}
	e := open(t, Config{Path: path, ExpertSlots: 1, ExpertPredictor: predictor, wrapStore: store.wrap})
	r := ask(2, text(1, 1))
	r.Tenant = "reference"
	want, reads := run(t, e, r), store.started.Load()
	failures := int64(0)
	for n := range reads {
		// The retry uses whatever the failed request has left in the tree.
		r.Tenant += "+"
		store.failAt.Store(store.started.Load() + n + 1)
		got := try(t.Context(), e, r)
		store.failAt.Store(0)
		if errors.Is(got.err, errInjected) || got.err != nil && fault == stalling && strings.Contains(got.err.Error(), "check the disk") {
			failures++
			got = run(t, e, r)
		}
		if !identical(got, want) {
			t.Fatalf("after a fault in read %d: %v, %v; want %v", n, got.tokens(0), got.err, want.tokens(0))
		}
	}
	// A fault in a guess harms no request.
	if failures < reads/2 && predictor == "none" || failures == 0 {
		t.Errorf("only %d of %d faults were reported", failures, reads)
	}
}

func TestAFailedBatchSparesWhatWasCached(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		store := new(faultyStore)
		e := open(t, Config{Path: path, ExpertSlots: 1, wrapStore: store.wrap})
		history := ask(0, text(1, 40), run(t, e, ask(2, text(1, 40))).tokens(0)).Prompts[0].Tokens
		for i, n := range []int64{1, 20, 45, 90, 130} {
			r := ask(6, history, text(2+i, 8))
			r.N = 2
			store.failAt.Store(store.started.Load() + n)
			if err := try(t.Context(), e, r).err; !errors.Is(err, errInjected) {
				t.Fatalf("a fault in read %d gave %v", n, err)
			}
			reuse(t, e, r, 41, 49)
		}
	})
}

func TestAStalledDisk(t *testing.T) {
	store := new(faultyStore)
	e := open(t, Config{Path: model(synth.Shared), ExpertSlots: 1, wrapStore: store.wrap})
	r := ask(3, text(1, 10))
	r.NoCache = true
	want := run(t, e, r)
	store.stalled.Store(true)
	for range 2 {
		if err := try(t.Context(), e, r).err; err == nil || !strings.Contains(err.Error(), "check the disk") {
			t.Errorf("got %v", err)
		}
	}
	if store.stalled.Store(false); !identical(run(t, e, r), want) {
		t.Error("the late reads changed an answer")
	}
}

func TestTheFileChangesWhileServing(t *testing.T) {
	original := must(os.ReadFile(model(synth.Shared)))
	for name, c := range map[string]struct {
		change func(path string) error
		// complaint is "" if serving goes on from the open file.
		complaint string
	}{
		"truncated":   {func(path string) error { return os.Truncate(path, 8192) }, "shorter"},
		"overwritten": {func(path string) error { return os.WriteFile(path, make([]byte, len(original)), 0o600) }, "changed"},
		"rewritten":   {func(path string) error { return os.WriteFile(path, original, 0o600) }, ""},
		"replaced":    {func(path string) error { return synth.Write(path, synth.Dense) }, ""},
		"removed":     {os.Remove, ""},
	} {
		for mode, config := range map[string]Config{"auto": {ExpertSlots: 1}, "mmap": {ExpertSlots: 1, ExpertIO: "mmap"}, "cache off": {Plain: true}} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				path := synthtest.Path(t, synth.Shared)
				config.Path = path
				e, r := open(t, config), ask(2, text(1, 6))
				r.NoCache = true
				want := run(t, e, r)
				check(c.change(path))
				if c.complaint != "" {
					if err := try(t.Context(), e, r).err; err == nil || !strings.Contains(err.Error(), c.complaint) || !strings.Contains(err.Error(), path) {
						t.Errorf("got %v", err)
					}
					check(os.WriteFile(path, original, 0o600))
				}
				if !identical(run(t, e, r), want) {
					t.Error("the answer changed")
				}
			})
		}
	}
}

func TestCloseDuringWork(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path, ExpertSlots: 2, Parallel: 2, Context: 16384, CacheDir: t.TempDir()})
		var streams []*Stream
		for i := range 4 {
			streams = append(streams, must(e.Generate(context.Background(), ask(0, text(i, 40)))))
		}
		eventually(t, "it generates", func() bool { return e.Snapshot().GeneratedTokens > 2 })
		check(e.Close())
		for _, s := range streams {
			if err := drain(s).err; !errors.Is(err, ErrClosed) {
				t.Errorf("a request ended with %v", err)
			}
		}
		constrained := ask(1, text(1, 3))
		constrained.Grammar = `root ::= "a"`
		_, tokenizing := e.Vocab().Tokenize("a", false)
		for _, err := range []error{tokenizing, try(t.Context(), e, constrained).err, try(t.Context(), e, ask(1, text(1, 3))).err} {
			if !errors.Is(err, ErrClosed) {
				t.Errorf("after Close: %v", err)
			}
		}
		// What the abandoned batch left must not have reached the disk.
		reuse(t, open(t, e.plan.config), ask(3, text(0, 40)), 39, 39)
	})
}
