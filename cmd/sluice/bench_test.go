package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/bench/result"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
	"sluice/internal/trace"
)

// asProgram makes the test binary act as sluice, so that a lane can start it as its server.
const asProgram = "RUN_AS_SLUICE"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		if path := os.Getenv(abortFile); path != "" {
			go abortWhenAsked(path)
		}
		main()
		return
	}
	os.Exit(m.Run())
}

// runLane returns a lane's stored result, after checking that every case ran and that it can be drawn.
func runLane(t *testing.T, lane string, args ...string) *result.Result {
	t.Helper()
	t.Setenv(asProgram, "1")
	t.Setenv("SLUICE_HOME", t.TempDir())
	path := filepath.Join(t.TempDir(), "result.json")
	tables, progress, err := typeCommand(t, "", slices.Concat([]string{"bench", lane, "--out", path}, args)...)
	if err != nil {
		t.Fatal(err, progress)
	}
	r, err := result.Read(path)
	if err != nil {
		t.Fatal(err)
	}
	if problems := r.Problems(); problems != nil || !strings.Contains(tables, r.Tables()[0].Title) {
		t.Fatal(problems, tables)
	}
	if page, _, err := typeCommand(t, "", "bench", "report", path); err != nil || !strings.Contains(page, "<table>") {
		t.Fatal(err, page)
	}
	return r
}

func TestBenchServeStartsACommand(t *testing.T) {
	self, _ := os.Executable()
	t.Setenv("SERVER", self)
	t.Setenv("MODEL", synthtest.Path(t, synth.Dense))
	r := runLane(t, "serve", "--seed", "1", "--runs", "1", "--workload", "short", "--streams", "1,2", "--output-tokens", "8", "--extra", `{"ignore_eos": true}`,
		"--start", `sluice="$SERVER" serve "$MODEL" --threads 1 --ctx 2048 --listen 127.0.0.1:{port}`)
	for _, row := range r.Rows {
		if row.Figure("output_tokens") != 8 || row.Stops["length"] != row.Streams || !(row.Figure("peak_bytes") > 0) || !(row.Figure("ready_ms") > 0) {
			t.Errorf("got %+v", row)
		}
	}
}

func TestBenchExpertsComparesPoolSizes(t *testing.T) {
	r := runLane(t, "experts", synthtest.Path(t, synth.Qwen3MoE), "--seed", "1", "--runs", "1", "--workload", "short", "--output-tokens", "16",
		"--slots", "5,16", "--", "--threads", "1", "--ctx", "2048")
	small, whole, off := r.Rows[0], r.Rows[1], r.Rows[2]
	if !slices.Equal(small.Texts, whole.Texts) || !(small.Figure("decode_hit_rate") < whole.Figure("decode_hit_rate")) || !(small.Figure("ssd_bytes") > 0) {
		t.Errorf("want the same text with fewer hits; got %+v and %+v", small, whole)
	}
	if off.Name != result.CacheOff || off.Raw("hit_rate") != nil || off.Figure("prompt_tokens") != small.Figure("prompt_tokens") {
		t.Errorf("the baseline is %+v", off)
	}
}

func TestBenchPrefixCountsWhatIsReused(t *testing.T) {
	r := runLane(t, "prefix", synthtest.Path(t, synth.Qwen3MoE), "--seed", "1", "--runs", "1", "--measure", "grid,repeat,restart,crowd", "--contexts", "100",
		"--questions", "3", "--repeat-tokens", "100", "--restart-tokens", "600", "--crowd-tokens", "300", "--", "--threads", "1", "--ctx", "2048")
	for _, want := range []struct {
		row       int
		metric    string
		low, high float64
	}{
		{0, "cached_tokens", 0, 4}, {0, "shared_tokens", 100, 100 + 6*19}, {0, "full_tokens", 3 * 100, 6 * (101 + 19)}, {0, "score_difference", 0, 0.5},
		{1, "cached_tokens", 98, 101}, {2, "restored_tokens", 500, 601}, {3, "cached_tokens", 298, 301},
	} {
		if got := r.Rows[want.row].Figure(want.metric); !(got >= want.low && got <= want.high) {
			t.Errorf("%s: %s is %v, want %v to %v", r.Rows[want.row].Name, want.metric, got, want.low, want.high)
		}
	}
}

func TestBenchPerplexityAgreesAcrossKernels(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(text, []byte(strings.Repeat("The water rose, and then it fell. ", 8)), 0o600); err != nil {
		t.Fatal(err)
	}
	r := runLane(t, "perplexity", synthtest.Path(t, synth.Qwen3MoE), "--text", text, "--", "--threads", "1", "--ctx", "2048")
	for _, row := range r.Rows {
		if ratio := row.Figure("perplexity") / r.Rows[0].Figure("perplexity"); !(ratio > 0.95 && ratio < 1.05 && row.Figure("perplexity") > 1) {
			t.Errorf("%s: perplexity %v, and %v with the cache off", row.Case, row.Figure("perplexity"), r.Rows[0].Figure("perplexity"))
		}
	}
}

func TestBenchCacheReplaysARecording(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cycle.trace")
	recording, err := trace.Create(path, 1, 4, 1)
	if err != nil {
		t.Fatal(err)
	}
	for token := range int16(12) {
		if err := recording.Append([]int16{token % 3}); err != nil {
			t.Fatal(err)
		}
	}
	if err := recording.Close(); err != nil {
		t.Fatal(err)
	}
	got := map[result.Case]float64{}
	for _, row := range runLane(t, "cache", path, "--slots", "2,4").Rows {
		got[result.Case{Policy: row.Policy, Slots: row.Slots}] = row.Figure("hits")
	}
	for c, want := range map[result.Case]float64{
		{Policy: "layer-lru", Slots: 2}: 0, {Policy: "belady", Slots: 2}: 5, {Policy: "lru", Slots: 4}: 9, {Policy: "decay", Slots: 4}: 9,
	} {
		if hits, ok := got[c]; !ok || hits != want {
			t.Errorf("%s: %v hits, want %v", c, hits, want)
		}
	}
}

func TestBenchRefusesBeforeItMeasures(t *testing.T) {
	t.Setenv("SLUICE_HOME", t.TempDir())
	model, start := synthtest.Path(t, synth.Dense), "--start=a=exit {port}"
	for want, args := range map[string][]string{
		"unknown command":  {"expert"},
		"--out":            {"serve", start, "--out", filepath.Join(t.TempDir(), "none", "r.json")},
		"no workload":      {"serve", start, "--workload", "huge"},
		"--gguf or --drop": {"serve", start, "--cold"},
		"already running":  {"serve", "--target", "a=http://127.0.0.1:1", "--ram", "1GiB"},
		"not a URL":        {"serve", "--target", "a=localhost"},
		"after --":         {"experts", model, "threads"},
		"more than every":  {"experts", model, "--ram", "1GiB", "--memory", "2GiB"},
		"no measurement":   {"prefix", model, "--measure", "all"},
	} {
		if _, progress, err := typeCommand(t, "", append([]string{"bench"}, args...)...); err == nil || !strings.Contains(err.Error(), want) || progress != "" {
			t.Errorf("%q: got %v after %q, want %q", args, err, progress, want)
		}
	}
}
