package server

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"sluice/engine"
	"sluice/internal/leaktest"
	"sluice/internal/synth"
)

// The tests run the real engine on a small random model, and steer its output with grammars.
const (
	modelName   = "test/tiny"
	testContext = 4096
	patience    = time.Minute
)

var (
	modelPath string
	shared    *engine.Engine
	quiet     = slog.New(slog.DiscardHandler)
)

func TestMain(m *testing.M) {
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	dir, err := os.MkdirTemp("", "sluice-server")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	modelPath = filepath.Join(dir, "tiny.gguf")
	if err := synth.Write(modelPath, synth.Qwen3MoE); err != nil {
		return err
	}
	if shared, err = engine.Open(engine.Config{Path: modelPath, Context: testContext, Threads: 1, Log: quiet}); err != nil {
		return err
	}
	m.Run()
	return shared.Close()
}

// oneModel serves one engine under any name but "missing", and counts who holds it.
type oneModel struct {
	engine *engine.Engine
	held   atomic.Int64
}

func (m *oneModel) Acquire(_ context.Context, name string) (*engine.Engine, string, func(), error) {
	if name == "missing" {
		return nil, "", nil, fmt.Errorf("%q: %w", name, ErrUnknownModel)
	}
	m.held.Add(1)
	return m.engine, modelName, func() { m.held.Add(-1) }, nil
}

func (m *oneModel) Describe(name string) (engine.Info, string, error) {
	if name == "missing" {
		return engine.Info{}, "", ErrUnknownModel
	}
	return m.engine.Info(), modelName, nil
}

func (m *oneModel) List() []Model {
	return []Model{{Name: modelName, Bytes: 1 << 20, Modified: time.Unix(1_700_000_000, 0)}}
}

func (m *oneModel) Loaded() map[string]*engine.Engine {
	return map[string]*engine.Engine{modelName: m.engine}
}

// ownModel opens an engine for one test.
func ownModel(t testing.TB, c engine.Config) *oneModel {
	t.Helper()
	c.Path, c.Threads, c.Log = cmp.Or(c.Path, modelPath), 1, quiet
	e, err := engine.Open(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return &oneModel{engine: e}
}

type client struct {
	t       testing.TB
	url     string
	header  http.Header
	records chan Record
}

func start(t testing.TB, c Config) *client { return startWith(t, c, keepAlive) }

// startWith serves c on loopback. When the test ends, every request must have given back all that it took.
func startWith(t testing.TB, c Config, keepAlive time.Duration) *client {
	t.Helper()
	leaktest.Check(t)
	records := make(chan Record, 1024)
	c.OnRequest = func(r Record) { records <- r }
	server := httptest.NewServer(handlerFor(t, c, keepAlive))
	t.Cleanup(server.Close)
	return &client{t: t, url: server.URL, header: http.Header{}, records: records}
}

func handlerFor(t testing.TB, c Config, keepAlive time.Duration) http.Handler {
	t.Helper()
	if c.Models == nil {
		c.Models = &oneModel{engine: shared}
	}
	if c.Log == nil {
		c.Log = quiet
	}
	h, err := newHandler(c, keepAlive)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		model := c.Models.(*oneModel)
		if held, s := model.held.Load(), model.engine.Snapshot(); held != 0 || s.Running+s.Waiting != 0 {
			t.Errorf("the model is still held %d times, with %d branches running and %d requests waiting", held, s.Running, s.Waiting)
		}
	})
	return h
}

func (c *client) with(name, value string) *client {
	copied := *c
	copied.header = c.header.Clone()
	copied.header.Set(name, value)
	return &copied
}

// send returns the open reply. A body that is not a string is sent as JSON.
func (c *client) send(method, path string, body any) *http.Response {
	c.t.Helper()
	text, isText := body.(string)
	if !isText && body != nil {
		text = marshal(body)
	}
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(text))
	if err != nil {
		c.t.Fatal(err)
	}
	req.Header, req.Host = c.header.Clone(), c.header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func (c *client) text(status int, method, path string, body any) string {
	c.t.Helper()
	resp := c.send(method, path, body)
	text, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		c.t.Fatalf("%s %s: status %d, want %d; %v %.2000s", method, path, resp.StatusCode, status, err, text)
	}
	return string(text)
}

func (c *client) expect(status int, method, path string, body any) doc {
	c.t.Helper()
	return parse(c.t, c.text(status, method, path, body))
}

func (c *client) get(path string) doc {
	c.t.Helper()
	return c.expect(http.StatusOK, http.MethodGet, path, nil)
}

func (c *client) post(path string, body any) doc {
	c.t.Helper()
	return c.expect(http.StatusOK, http.MethodPost, path, body)
}

// stream returns the JSON of each event or line, having checked that named events are named after their type.
func (c *client) stream(path string, body obj) (events []doc) {
	c.t.Helper()
	name := ""
	for line := range strings.Lines(c.text(http.StatusOK, http.MethodPost, path, body.and(obj{"stream": true}))) {
		if rest, ok := strings.CutPrefix(line, "event: "); ok {
			name = strings.TrimSpace(rest)
		} else if data := strings.TrimPrefix(line, "data: "); data[0] == '{' {
			events = append(events, parse(c.t, data))
			if name != "" {
				last(events).want("type", name)
			}
		}
	}
	return events
}

// record waits for the next finished request.
func (c *client) record() Record {
	c.t.Helper()
	select {
	case r := <-c.records:
		return r
	case <-time.After(patience):
		c.t.Fatal("no request finished")
		return Record{}
	}
}

// readUntil reads an open reply up to the first line that holds marker.
func readUntil(t testing.TB, resp *http.Response, marker string) {
	t.Helper()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if strings.Contains(lines.Text(), marker) {
			return
		}
	}
	t.Fatalf("the reply ended without %q", marker)
}

type (
	obj  map[string]any
	list []any
)

func (o obj) and(more obj) obj {
	merged := maps.Clone(o)
	maps.Copy(merged, more)
	return merged
}

func marshal(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// doc is parsed JSON, read by paths such as choices.0.text.
type doc struct {
	t     testing.TB
	value any
}

func parse(t testing.TB, text string) doc {
	t.Helper()
	d := doc{t: t}
	if err := json.Unmarshal([]byte(text), &d.value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return d
}

func (d doc) at(path string) doc {
	for key := range strings.SplitSeq(path, ".") {
		items, _ := d.value.([]any)
		if i, err := strconv.Atoi(key); err == nil && i < len(items) {
			d.value = items[i]
		} else {
			d.value = d.fields()[key]
		}
	}
	return d
}

func (d doc) fields() map[string]any  { fields, _ := d.value.(map[string]any); return fields }
func (d doc) has(path string) bool    { return d.at(path).value != nil }
func (d doc) str(path string) string  { s, _ := d.at(path).value.(string); return s }
func (d doc) num(path string) float64 { n, _ := d.at(path).value.(float64); return n }

func (d doc) each(path string) (docs []doc) {
	items, _ := d.at(path).value.([]any)
	for _, item := range items {
		docs = append(docs, doc{d.t, item})
	}
	return docs
}

// want checks pairs of a path and its value.
func (d doc) want(pairs ...any) {
	d.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got, want := marshal(d.at(pairs[i].(string)).value), marshal(pairs[i+1]); got != want {
			d.t.Errorf("%s is %s, want %s, in %.1500s", pairs[i], got, want, marshal(d.value))
		}
	}
}

func join(docs []doc, path string) string {
	var text strings.Builder
	for _, d := range docs {
		text.WriteString(d.str(path))
	}
	return text.String()
}

func ofType(docs []doc, name string) (found []doc) {
	for _, d := range docs {
		if d.str("type") == name {
			found = append(found, d)
		}
	}
	return found
}

func last[T any](items []T) T { return items[len(items)-1] }

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %#v, want %#v", what, got, want)
	}
}

// inOrder checks that text holds each part, one after the other.
func inOrder(t testing.TB, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing or out of order in %.3000q", part, text)
		}
	}
}

// says makes the model write exactly text.
func says(text string) obj {
	return obj{"grammar": "root ::= " + strconv.Quote(text), "temperature": 0}
}

// saysBesideTools is says for a request with tools, whose grammar also allows any call.
// The bias on a first character that no call starts with keeps the model to the text.
func saysBesideTools(text string) obj {
	return says("\n" + text).and(obj{"logit_bias": obj{"10": 100}})
}

func user(text string) list { return list{obj{"role": "user", "content": text}} }

// fresh returns text of about the given number of tokens, whose start no other test has sent.
func fresh(tokens int) string {
	return fmt.Sprintf("%d:%s", freshTexts.Add(1)*7919, strings.Repeat("x", tokens))
}

var freshTexts atomic.Int64

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
