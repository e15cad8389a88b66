package bench

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/internal/bench/client"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
)

func settings(pairs ...string) []Setting {
	var list []Setting
	for pair := range slices.Chunk(pairs, 2) {
		list = append(list, Setting{pair[0], pair[1]})
	}
	return list
}

func TestTargetsKeepTheirOrderAndTheirOwnRAM(t *testing.T) {
	targets, err := Targets(settings("start", "ours=A=1 run {port}", "ram", "ours=4GiB,8g", "ram", "all", "target", "llama.cpp=http://127.0.0.1:1",
		"extra", `{"a":"b=c"}`, "model", "llama.cpp=m"))
	if err != nil {
		t.Fatal(err)
	}
	command, extra := []string{"sh", "-c", "A=1 run {port}"}, client.Object{"a": "b=c"}
	want := []Target{
		{Case: result.Case{Name: "ours", RAM: 4 << 30}, Command: command, Extra: extra},
		{Case: result.Case{Name: "ours", RAM: 8 << 30}, Command: command, Extra: extra},
		{Case: result.Case{Name: "llama.cpp"}, URL: "http://127.0.0.1:1", Model: "m", Extra: extra},
	}
	if !reflect.DeepEqual(targets, want) {
		t.Errorf("got %+v", targets)
	}
}

func TestBadSettingsAreExplained(t *testing.T) {
	const a = "a=http://127.0.0.1:1"
	for want, list := range map[string][]Setting{
		"name a server":       nil,
		"NAME=VALUE":          settings("target", "http://127.0.0.1:1"),
		"twice":               settings("target", a, "target", a),
		`names "b"`:           settings("target", a, "ram", "b=1GiB"),
		"does not use {port}": settings("start", "a=run"),
		"under 128MiB":        settings("target", a, "ram", "8"),
		"not a JSON object":   settings("target", a, "extra", "a=[1]"),
	} {
		if _, err := Targets(list); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", list, err, want)
		}
	}
}

func TestSweepCrossesSettingsThatFit(t *testing.T) {
	var got []string
	for _, c := range (Sweep{RAM: []int64{4, 0}, Memory: []int64{3, 6}, Policies: []string{"lru"}, Baseline: true}).cases() {
		got = append(got, fmt.Sprint(c.RAM, serveFlags(c)[2:]))
	}
	want := []string{
		"4 [--memory 3 --expert-policy lru]", "4 [--expert-cache off]",
		"0 [--memory 3 --expert-policy lru]", "0 [--memory 6 --expert-policy lru]", "0 [--expert-cache off]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAggregateRates(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	run := speedFigures([]*client.Reply{
		{PromptTokens: 100, OutputTokens: 21, Sent: at(0), First: at(1), Last: at(5)},
		{PromptTokens: 100, OutputTokens: 21, Sent: at(0), First: at(4), Last: at(6)},
	}, 7*time.Second)
	for metric, want := range map[string]float64{"ttft_ms": 2500, "prefill_tps": 62.5, "decode_tps": 7.5, "wall_tps": 6, "window_tps": 8} {
		if run[metric] != want {
			t.Errorf("%s is %v, want %v", metric, run[metric], want)
		}
	}
}

// peers stands in for other people's servers, and logs their turns and prompts.
type peers struct {
	mu      sync.Mutex
	turns   []string
	prompts map[string][]string
	asked   func(turns int)
}

func (p *peers) target(t *testing.T, name string) Target {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); len(body) > 0 {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.turns, p.prompts[name] = slices.Compact(append(p.turns, name)), append(p.prompts[name], string(body))
			p.asked(len(p.turns))
			fmt.Fprint(w, `data: {"choices":[{"text":"a","finish_reason":"length"}],"usage":{"prompt_tokens":9,"completion_tokens":2}}`)
		}
	}))
	t.Cleanup(server.Close)
	return Target{Case: result.Case{Name: name}, URL: server.URL, Model: "m"}
}

var (
	testOptions = Options{Runs: 2, Timeout: time.Minute, Progress: io.Discard}
	testLoad    = Load{Shape: workload.Shape{OutputTokens: 4, ReplayTokens: 1, ReplaySteps: 9}, Workloads: []string{"short"}, Streams: []int{3}}
)

func TestTargetsTakeTurnsOnTheSamePrompts(t *testing.T) {
	p := peers{prompts: map[string][]string{}, asked: func(int) {}}
	a, b := p.target(t, "a"), p.target(t, "b")
	broken := Target{Case: result.Case{Name: "broken"}, Command: []string{"sh", "-c", "echo out of memory; exit 1"}}
	squatter := Target{Case: result.Case{Name: "squatter"}, URL: a.URL, Command: []string{"true"}}
	r, err := Serve(t.Context(), testOptions, testLoad, []Target{a, b, broken, squatter})
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(p.turns, []string{"a", "b", "a"}) {
		t.Errorf("turns: %q, want a b, then b a", p.turns)
	}
	distinct := func(name string) []string { return slices.Compact(slices.Sorted(slices.Values(p.prompts[name]))) }
	if !slices.Equal(distinct("a"), distinct("b")) || len(distinct("a")) != 2*(1+3) {
		t.Errorf("want a warm-up and 3 new prompts a round, the same for both; got %q", p.prompts)
	}
	if row := r.Rows[0]; len(row.Raw("ttft_ms")) != 2 || !maps.Equal(row.Stops, map[string]int{"length": 6}) {
		t.Errorf("want 2 runs without their warm-ups; got %+v", row)
	}
	if !strings.Contains(r.Rows[2].Skipped, "out of memory") || !strings.Contains(r.Rows[3].Skipped, "already answers") {
		t.Errorf("skipped for %q and %q", r.Rows[2].Skipped, r.Rows[3].Skipped)
	}
}

func TestInterruptionKeepsFinishedRuns(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	p := peers{prompts: map[string][]string{}, asked: func(turns int) {
		if turns == 2 {
			cancel()
		}
	}}
	r, err := Serve(ctx, testOptions, testLoad, []Target{p.target(t, "a"), p.target(t, "b")})
	if err == nil || len(r.Rows[0].Raw("ttft_ms")) != 1 || r.Rows[1].Skipped != "interrupted" {
		t.Errorf("got %v with %+v and %+v", err, r.Rows[0], r.Rows[1])
	}
}
