package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"sluice/engine"
	"sluice/internal/leaktest"
	"sluice/internal/synth"
	"sluice/server"
)

var quiet = slog.New(slog.DiscardHandler)

// engines serves models that are already open.
type engines map[string]*engine.Engine

func (m engines) Describe(name string) (engine.Info, string, error) { return m[name].Info(), name, nil }

func (m engines) Acquire(_ context.Context, name string) (*engine.Engine, string, func(), error) {
	if m[name] == nil {
		return nil, "", nil, server.ErrUnknownModel
	}
	return m[name], name, func() {}, nil
}

func (m engines) List() []server.Model              { return nil }
func (m engines) Loaded() map[string]*engine.Engine { return m }

// open writes a small model, unless c names a file.
func open(t testing.TB, kind synth.Kind, c engine.Config) *engine.Engine {
	t.Helper()
	if c.Path == "" {
		c.Path = filepath.Join(t.TempDir(), "model.gguf")
		if err := synth.Write(c.Path, kind); err != nil {
			t.Fatal(err)
		}
	}
	c.Context, c.Threads, c.Log = 4096, 1, quiet
	leaktest.Check(t)
	e, err := engine.Open(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return e
}

// site is the real server with a dashboard, whose clock moves by step at every sample.
type site struct {
	t       testing.TB
	handler http.Handler
	key     string
	step    int64
}

func serve(t testing.TB, models engines) *site {
	t.Helper()
	s, d, now := &site{t: t, key: "ours", step: leastGapMS}, New(models), int64(0)
	d.watchers.clock = func() int64 { now += s.step; return now }
	var err error
	s.handler, err = server.New(server.Config{Models: models, APIKeys: []string{"ours", "theirs"}, Log: quiet, Dashboard: d, OnRequest: d.Record})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *site) call(status int, method, path, body string) *httptest.ResponseRecorder {
	s.t.Helper()
	r, w := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+s.key)
	if s.handler.ServeHTTP(w, r); w.Code != status {
		s.t.Fatalf("%s %s: status %d, want %d: %s", method, path, w.Code, status, w.Body)
	}
	return w
}

func get[T any](s *site, path string) (out T) {
	s.t.Helper()
	if err := json.Unmarshal(s.call(http.StatusOK, http.MethodGet, path, "").Body.Bytes(), &out); err != nil {
		s.t.Fatal(err)
	}
	return out
}

func (s *site) sample(query string, args ...any) *model {
	s.t.Helper()
	return get[sample](s, "/dashboard/api/sample?"+fmt.Sprintf(query, args...)).Model
}

func (s *site) work() work {
	s.t.Helper()
	return get[work](s, "/dashboard/api/work")
}

// complete has the model "m" continue a prompt, which is text or tokens.
func (s *site) complete(prompt any, tokens int) {
	s.t.Helper()
	body, _ := json.Marshal(map[string]any{"model": "m", "prompt": prompt, "max_tokens": tokens, "ignore_eos": true, "temperature": 0})
	s.call(http.StatusOK, http.MethodPost, "/v1/completions", string(body))
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
