package host

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"sluice/engine"
	"sluice/internal/leaktest"
	"sluice/internal/store"
	"sluice/internal/synth"
	"sluice/loader"
	"sluice/server"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newHost offers the models test/a, test/b and test/c under a ceiling that holds this many of them.
func newHost(t *testing.T, room int64) *Host {
	home := t.TempDir()
	for _, name := range []string{"HF_HOME", "HF_HUB_CACHE", "OLLAMA_MODELS", "XDG_CACHE_HOME", "HOME"} {
		t.Setenv(name, home)
	}
	c := engine.Config{Context: 256, Batch: 256, Threads: 1, Memory: 1 << 30, CacheDir: t.TempDir()}
	var path string
	for _, name := range []string{"a", "b", "c"} {
		path = filepath.Join(home, ".lmstudio", "models", "test", name, "model-Q8_0.gguf")
		check(os.MkdirAll(filepath.Dir(path), 0o700))
		check(synth.Write(path, synth.Dense))
	}
	most := must(engine.NewPlan(must(loader.Open(path)), c)).Most
	c.Memory = room*most + most/2
	leaktest.Check(t)
	h := New(Config{Engine: c, Store: store.Open(home)})
	t.Cleanup(h.Close)
	return h
}

func hold(t *testing.T, h *Host, name string) (*engine.Engine, func()) {
	t.Helper()
	e, _, release, err := h.Acquire(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return e, release
}

// serve runs one request, always the same, through a model.
func serve(t *testing.T, h *Host, name string) engine.KVStats {
	e, _, release, err := h.Acquire(t.Context(), name)
	check(err)
	defer release()
	_, stats, err := e.Score(t.Context(), engine.ScoreRequest{
		Context:   engine.Prompt{Tokens: slices.Repeat([]engine.Token{1, 2}, 20)},
		Questions: []engine.Question{{Prompt: []engine.Token{3}, Candidates: [][]engine.Token{{4}}}},
	})
	check(err)
	return stats.KV
}

func checkLoaded(t *testing.T, h *Host, want ...string) {
	t.Helper()
	for i := range want {
		want[i] += ":Q8_0"
	}
	if got := slices.Sorted(maps.Keys(h.Loaded())); !slices.Equal(got, want) {
		t.Errorf("loaded: %v, want %v", got, want)
	}
}

func TestTheLeastRecentlyUsedModelMakesRoom(t *testing.T) {
	h := newHost(t, 2)
	for _, name := range []string{"test/a", "test/b", "test/a", "test/c"} {
		serve(t, h, name)
	}
	checkLoaded(t, h, "test/a", "test/c")
	_, release := hold(t, h, "test/a")
	defer release()
	serve(t, h, "test/c")
	if kv := serve(t, h, "test/b"); kv.RestoredTokens != 40 {
		t.Errorf("the reloaded model has %+v", kv)
	}
	// An idle model goes before an older one that is in use.
	checkLoaded(t, h, "test/a", "test/b")
}

func TestNamesAndBadFiles(t *testing.T) {
	h := newHost(t, 1)
	serve(t, h, "test/a")
	b := must(h.config.Store.Find("test/b"))
	for _, name := range []string{"", "test/d", b.Path} {
		if _, _, _, err := h.Acquire(t.Context(), name); !errors.Is(err, server.ErrUnknownModel) {
			t.Errorf("%q gave %v", name, err)
		}
	}
	check(os.Truncate(b.Path, 100000))
	if _, _, _, err := h.Acquire(t.Context(), "test/b"); err == nil {
		t.Error("a truncated model loaded")
	}
	checkLoaded(t, h, "test/a")

	h.config.Default = store.Model{Name: "default", Path: must(h.config.Store.Find("test/c")).Path}
	for _, name := range []string{"", "test/d", "test/c"} {
		_, resolved, release, err := h.Acquire(t.Context(), name)
		if check(err); resolved != "default" {
			t.Errorf("%q went to %q", name, resolved)
		}
		release()
	}
	if list := h.List(); len(list) != 3 || list[0].Name != "default" || list[0].Bytes == 0 {
		t.Errorf("the list is %+v", list)
	}
}

// displace asks for test/b, and returns once that is waiting for the one loaded model's users.
func displace(ctx context.Context, h *Host) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, _, release, err := h.Acquire(ctx, "test/b")
		if err == nil {
			release()
		}
		result <- err
	}()
	for draining := false; !draining; time.Sleep(time.Millisecond) {
		h.mu.Lock()
		draining = h.loaded[0].drained != nil
		h.mu.Unlock()
	}
	return result
}

func TestAModelInUseIsWaitedFor(t *testing.T) {
	h := newHost(t, 1)
	first, release := hold(t, h, "test/a")
	ctx, hangUp := context.WithCancel(t.Context())
	result := displace(ctx, h)
	if hangUp(); !errors.Is(<-result, context.Canceled) {
		t.Error("a hang-up did not end the wait")
	}
	again, releaseAgain := hold(t, h, "test/a")
	if releaseAgain(); again != first {
		t.Error("the model was unloaded for a request that had gone")
	}
	result = displace(t.Context(), h)
	release()
	check(<-result)
	checkLoaded(t, h, "test/b")
}

func TestCloseWaitsForNoUser(t *testing.T) {
	h := newHost(t, 1)
	_, release := hold(t, h, "test/a")
	defer release()
	result := displace(t.Context(), h)
	h.Close()
	_, _, _, err := h.Acquire(t.Context(), "test/a")
	if waiting := <-result; !errors.Is(waiting, engine.ErrClosed) || !errors.Is(err, engine.ErrClosed) {
		t.Errorf("the waiting request got %v, and the next %v", waiting, err)
	}
	checkLoaded(t, h)
}

func TestRequestsForSeveralModelsAtOnce(t *testing.T) {
	h := newHost(t, 2)
	h.config.Opened = func(name string, _ *engine.Engine) {
		if others := len(h.Loaded()); others > 1 {
			t.Errorf("%s loaded beside %d others", name, others)
		}
	}
	var clients sync.WaitGroup
	for client := range 6 {
		clients.Go(func() {
			for turn := range 3 {
				serve(t, h, []string{"test/a", "test/b", "test/c"}[(client+turn)%3])
			}
		})
	}
	clients.Wait()
}

func TestDescribingLoadsNothing(t *testing.T) {
	h := newHost(t, 1)
	described, name, err := h.Describe("test/a")
	checkLoaded(t, h)
	e, release := hold(t, h, name)
	defer release()
	if info := e.Info(); err != nil || described.Context != info.Context || described.ChatTemplate != info.ChatTemplate || described.Embedding != info.Embedding {
		t.Errorf("described as %+v, %v; loaded as %+v", described, err, info)
	}
	if _, _, err := h.Describe("test/z"); !errors.Is(err, server.ErrUnknownModel) {
		t.Errorf("an unknown name gave %v", err)
	}
}
