package report

import (
	"bytes"
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/bench/result"
)

const awkward = `<b>"R&D"</b>`

func servers() *result.Result {
	r := result.New(result.Serve)
	for _, ram := range []int64{0, 8 << 30, 4 << 30} {
		r.Add(result.Case{Name: awkward, RAM: ram, Workload: "short", Streams: 1}).Record(result.Run{"decode_tps": 7.3, "prefill_tps": 31})
	}
	r.Add(result.Case{Name: "peer", RAM: 4 << 30, Workload: "short", Streams: 1}).Fail(errors.New("too large"))
	r.Note("A synthetic model.")
	return r
}

func TestSpeedRunsFromLeastToMostMemory(t *testing.T) {
	c := speedCharts(servers().Rows)[0]
	if !slices.Equal(c.categories, []string{"4 GiB", "8 GiB", "all"}) || !slices.Equal(c.series, []string{awkward, "peer"}) {
		t.Errorf("categories %q, series %q", c.categories, c.series)
	}
}

func TestSVGIsWellFormedAndKeepsItsCaveats(t *testing.T) {
	image, err := SVG([]Input{{Text: "ignored"}, {Result: servers()}})
	if err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(image, &struct{}{}); err != nil || bytes.Contains(image, []byte("NaN")) {
		t.Errorf("%v in %s", err, image)
	}
	for _, want := range []string{">7.3<", ">31<", "did not run", "A synthetic model."} {
		if !bytes.Contains(image, []byte(want)) {
			t.Errorf("the image lacks %q", want)
		}
	}
	if _, err := SVG([]Input{{Result: result.New(result.Cache)}}); err == nil {
		t.Error("drew speeds from a result that has none")
	}
}

func TestPageShowsEveryLaneAndNeedsNoOtherFile(t *testing.T) {
	prefix, cache := result.New(result.Prefix), result.New(result.Cache)
	prefix.Add(result.Case{Name: result.Grid, Context: 128, Questions: 4, Candidates: 2}).Record(result.Run{"shared_ms": 1, "full_ms": 5, "speedup": 5})
	cache.Add(result.Case{Name: "t", Slots: 16, Policy: "lru"}).Record(result.Run{"hit_rate": 0.5})
	data, err := HTML([]Input{
		{Name: "doctor.txt", Text: awkward}, {Result: servers()}, {Result: prefix}, {Result: cache}, {Result: result.New(result.Experts)},
	})
	if err != nil {
		t.Fatal(err)
	}
	page := string(data)
	for _, want := range []string{"<pre>&lt;b&gt;", "Skipped peer, 4 GiB RAM, short: too large", "5.00x", "50.0%"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	for _, unwanted := range []string{"<b>", "NaN", "src=", "<link", "url("} {
		if strings.Contains(page, unwanted) {
			t.Errorf("the page holds %q", unwanted)
		}
	}
	if n := strings.Count(page, "<svg"); n != 3 {
		t.Errorf("%d figures, want 3", n)
	}
}

func TestReadTellsResultsFromText(t *testing.T) {
	for _, test := range []struct{ name, content, problem string }{
		{"doctor.txt", "CPU: some\n", ""},
		{"failed.json", "", "not a whole benchmark result"},
		{"model.gguf", "GGUF\x03\x00", "neither"},
	} {
		path := filepath.Join(t.TempDir(), test.name)
		if err := os.WriteFile(path, []byte(test.content), 0o600); err != nil {
			t.Fatal(err)
		}
		inputs, err := Read([]string{path})
		if test.problem == "" && (err != nil || inputs[0].Text != test.content) || test.problem != "" && (err == nil || !strings.Contains(err.Error(), test.problem)) {
			t.Errorf("%s: got %v, %v", test.name, inputs, err)
		}
	}
}
