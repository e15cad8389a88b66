package result

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestRecordKeepsRunsAndTheirSpread(t *testing.T) {
	var row Row
	row.Fail(errors.New("refused"))
	for _, value := range []float64{4, 1, math.NaN(), 3, math.Inf(1), 10, 2} {
		row.Record(Run{"x": value})
	}
	want := Summary{Raw: []float64{4, 1, 3, 10, 2}, Mean: 4, P90: 7.6, P95: 8.8, Deviation: 3.53553}
	if !reflect.DeepEqual(row.Runs["x"], want) || row.Figure("x") != 3 {
		t.Errorf("median %v of %+v, want 3 of %+v", row.Figure("x"), row.Runs["x"], want)
	}
	if row.Skipped != "" || len(row.Failures) != 1 {
		t.Errorf("a row with figures is skipped for %q, with failures %q", row.Skipped, row.Failures)
	}
}

func TestVersion1ReadsAndWritesBack(t *testing.T) {
	const path = "testdata/v1.json"
	r, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	if r.Lane != Serve || r.Machine.Cores == 0 || len(r.Rows[0].Raw("decode_tps")) != 2 || r.Rows[1].Skipped == "" {
		t.Errorf("read %+v", r)
	}
	stored, _ := os.ReadFile(path)
	if written, err := r.Encode(); err != nil || !bytes.Equal(written, stored) {
		t.Errorf("wrote back %s (%v)", written, err)
	}
}

func TestReadNamesTheProblem(t *testing.T) {
	for content, want := range map[string]string{
		`{"format": "sluice-bench", "version": 2, "rows": 1}`:                       "version 2",
		`{"format": "sluice-bench", "version": 1, "lane": "serve", "rows": [{`:      "not a whole",
		`{"format": "sluice-bench", "version": 1, "lane": "serve", "rows": [null]}`: "not a benchmark result",
		`{"format": "sluice-bench", "version": 1, "lane": "other"}`:                 "not a benchmark result",
		`{"name": "something else"}`:                                                "not a benchmark result",
	} {
		path := filepath.Join(t.TempDir(), "r.json")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

// cells returns the column of the first table that has it.
func cells(r *Result, header string) []string {
	for _, table := range r.Tables() {
		if i := slices.Index(table.Header, header); i >= 0 {
			var column []string
			for _, row := range table.Rows {
				column = append(column, row[i])
			}
			return column
		}
	}
	return nil
}

func checkColumns(t *testing.T, r *Result, columns map[string][]string) {
	t.Helper()
	for header, want := range columns {
		if got := cells(r, header); !slices.Equal(got, want) {
			t.Errorf("column %q is %q, want %q", header, got, want)
		}
	}
}

func TestFirstTargetIsComparedWithTheBestPeer(t *testing.T) {
	r := New(Serve)
	r.Machine, r.Model = &Machine{MemoryBandwidth: 20e9}, &Model{TokenBytes: 1e9}
	add := func(name string, ram int64, decode float64) {
		r.Add(Case{Name: name, RAM: ram, Streams: 1}).Record(Run{"decode_tps": decode, "window_tps": decode})
	}
	add("ours", 8<<30, 8)
	add("ours", 0, 9)
	add("ours --preload", 0, 12)
	add("a", 8<<30, 2)
	add("a", 0, 5)
	add("b", 0, 10)
	r.Add(Case{Name: "b", RAM: 8 << 30, Streams: 1}).Fail(errors.New("too large"))
	checkColumns(t, r, map[string][]string{
		"decode, same RAM": {"4.00x", "0.90x"},
		"decode, all RAM":  {"0.80x", "-"},
		"of RAM bandwidth": {"40.0%", "45.0%", "60.0%", "10.0%", "25.0%", "50.0%"},
		"hit rate":         nil,
	})
	if got := r.Problems(); !slices.Equal(got, []string{"Skipped b, 8 GiB RAM: too large"}) {
		t.Errorf("problems: %q", got)
	}
}

func TestExpertRowsAreComparedWithTheBaseline(t *testing.T) {
	r := New(Experts)
	add := func(c Case, decode float64, texts ...string) {
		row := r.Add(c)
		row.Record(Run{"decode_tps": decode, "peak_bytes": 1 << 20})
		row.Record(Run{"peak_bytes": 1 << 20})
		row.Record(Run{"peak_bytes": 3 << 20})
		row.Texts = texts
	}
	add(Case{Name: CacheOn, Slots: 8}, 3, "a", "b")
	add(Case{Name: CacheOn, Slots: 16}, 6, "", "b")
	add(Case{Name: CacheOff}, 2, "z", "b")
	checkColumns(t, r, map[string][]string{
		"decode vs off": {"1.50x", "3.00x", "-"},
		"text vs off":   {"differs", "same", "-"},
		"text vs first": {"-", "same", "-"},
		"highest peak":  {"3.00 MiB", "3.00 MiB", "3.00 MiB"},
	})
}

func TestRedact(t *testing.T) {
	dir := t.TempDir()
	r := New(Serve)
	r.SetCommand([]string{"sluice", "--key", "a=s3cret", "--target", "b=http://me:pw@127.0.0.1:1/v1", "--start", "c=" + dir + "/run -m " + dir + "/m.gguf --api-key k"})
	r.Add(Case{}).Fail(errors.New("/v1/score refused s3cret"))
	r.Redact([]string{"", "s3cret"})
	if want := "sluice --key a=KEY --target b=http://me:KEY@127.0.0.1:1/v1 --start 'c=run -m m.gguf --api-key KEY'"; r.Command != want {
		t.Errorf("got %s, want %s", r.Command, want)
	}
	if row := r.Rows[0]; row.Skipped != "/v1/score refused KEY" || row.Failures[0] != row.Skipped {
		t.Errorf("got %+v", row)
	}
}
