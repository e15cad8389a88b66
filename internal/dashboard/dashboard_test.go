package dashboard

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"weak"

	"sluice/engine"
	"sluice/internal/synth"
)

func TestOnlyThePageIsPublic(t *testing.T) {
	s := serve(t, engines{})
	s.key = ""
	page := s.call(http.StatusOK, http.MethodGet, "/", "")
	equal(t, "the policy", page.Header().Get("Content-Security-Policy"), policy)
	assets, _ := fs.Glob(files, "assets/*.js")
	equal(t, "there are scripts", len(assets) > 0, true)
	for _, name := range assets {
		kind := s.call(http.StatusOK, http.MethodGet, "/dashboard/"+name, "").Header().Get("Content-Type")
		equal(t, name+" is "+kind, strings.Contains(kind, "javascript"), true)
	}
	for _, name := range []string{"", "missing.js", "%2e", "..%2findex.html"} {
		s.call(http.StatusNotFound, http.MethodGet, "/dashboard/assets/"+name, "")
	}
	s.call(http.StatusUnauthorized, http.MethodGet, "/dashboard/api/sample", "")
	s.call(http.StatusUnauthorized, http.MethodGet, "/dashboard/api/work", "")
}

func TestNoModel(t *testing.T) {
	s := serve(t, engines{})
	for path, want := range map[string]string{
		"sample": `{"loaded":[],"model":null}`, "work": `{"requests":[],"prefixes":[],"omitted":0}`,
	} {
		equal(t, path, s.call(http.StatusOK, http.MethodGet, "/dashboard/api/"+path, "").Body.String(), want+"\n")
	}
}

// having counts the experts whose state has any of these bits.
func having(m *model, bits int64) (n int) {
	for _, digit := range m.Experts.States {
		state, _ := strconv.ParseInt(string(digit), 16, 0)
		n += flag(state&bits != 0, 1)
	}
	return n
}

func TestStatesFollowTheEngine(t *testing.T) {
	e := open(t, synth.Qwen3MoE, engine.Config{ExpertSlots: 8, ExpertPredictor: "router"})
	s := serve(t, engines{"m": e})
	before := s.sample("")
	s.complete("the sluice", 24)
	after := s.sample("since=%d", before.ClockMS)

	var hits, misses, prefetches int
	for _, a := range e.Activity() {
		hits, misses, prefetches = hits+flag(a.Hits > 0, 1), misses+flag(a.Misses > 0, 1), prefetches+flag(a.Prefetches > 0, 1)
	}
	equal(t, "every event happened", min(hits, misses, prefetches) > 0, true)
	equal(t, "hit", having(after, hit), hits)
	equal(t, "missed", having(after, missed), misses)
	equal(t, "prefetched", having(after, prefetched), prefetches)
	equal(t, "resident", having(after, resident), after.Experts.Resident)
	equal(t, "residents fit the slots", after.Experts.Resident > 0 && after.Experts.Resident <= 4*8, true)
	equal(t, "their memory", after.Memory.Experts, e.Plan().Experts/64*int64(after.Experts.Resident))

	record := s.work().Requests[0]
	equal(t, "generated", after.Totals.Generated, 24)
	equal(t, "computed", after.Totals.Computed, int64(record.PromptTokens))
	equal(t, "hits", after.Totals.Hits, record.Stats.Experts.Hits)
	equal(t, "misses", after.Totals.Misses, record.Stats.Experts.Misses)

	equal(t, "events are told once", having(s.sample("since=%d", after.ClockMS), hit|missed), 0)
	equal(t, "a slower page still gets them", having(s.sample("since=%d", before.ClockMS), missed), misses)
	equal(t, "a new page gets none", having(s.sample(""), hit|missed|prefetched), 0)

	a := e.Activity()[21]
	equal(t, "the chosen expert", *s.sample("expert=21").Experts.Chosen, expert{21, a.Hits, a.Misses, a.Prefetches})
	for _, query := range []string{"expert=64", "expert=-1", "expert=x&since=y"} {
		equal(t, query, s.sample("%s", query).Experts.Chosen, nil)
	}
}

func TestPagesShareALook(t *testing.T) {
	s := serve(t, engines{"m": open(t, synth.Dense, engine.Config{})})
	first := s.sample("")
	s.complete("the", 2)
	s.step = leastGapMS - 1
	equal(t, "too soon", *s.sample(""), *first)
	equal(t, "later", s.sample("").Totals.Generated, 2)
}

func TestEveryKindOfModel(t *testing.T) {
	for _, kind := range synth.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			s := serve(t, engines{"m": open(t, kind, engine.Config{})})
			s.complete("the", 2)
			m := s.sample("")
			equal(t, "dense", m.Dense, kind == synth.Dense)
			equal(t, "no map", m.Experts == nil, m.Dense)
			equal(t, "weights and context take memory", min(m.Memory.Weights, m.Memory.Context) > 0, true)
			if m.Experts != nil {
				equal(t, "cells", len(m.Experts.States), m.Experts.Layers*m.Experts.PerLayer)
			}
		})
	}
	m := serve(t, engines{"m": open(t, synth.Qwen3MoE, engine.Config{Plain: true})}).sample("")
	equal(t, "experts without a cache", !m.Dense && m.Experts == nil && m.Memory.Experts > 0, true)
}

func TestModelsComeAndGo(t *testing.T) {
	models := engines{"a": open(t, synth.Dense, engine.Config{}), "m": open(t, synth.Qwen3MoE, engine.Config{})}
	s := serve(t, models)
	equal(t, "loaded", fmt.Sprint(get[sample](s, "/dashboard/api/sample").Loaded), "[a m]")
	equal(t, "by name", s.sample("model=m").Architecture, "qwen3moe")
	equal(t, "an unknown name", s.sample("model=gone").Name, "a")

	// A host may close an engine after it has listed it.
	s.complete("the sluice", 2)
	_ = models["m"].Close()
	equal(t, "a closed model", s.sample("model=m").Totals.Generated, 2)
	equal(t, "its requests", len(get[work](s, "/dashboard/api/work?model=m").Requests), 1)
}

func TestAnUnloadedModelIsNotHeld(t *testing.T) {
	path := t.TempDir() + "/model.gguf"
	if err := synth.Write(path, synth.Qwen3MoE); err != nil {
		t.Fatal(err)
	}
	e, err := engine.Open(engine.Config{Path: path, Context: 256, Threads: 1, Log: quiet})
	if err != nil {
		t.Fatal(err)
	}
	d, gone := New(engines{}), weak.Make(e)
	d.watchers.observe(e, 0)
	_ = e.Close()
	for i := 0; i < 100 && gone.Value() != nil; i++ {
		runtime.GC()
	}
	d.watchers.observe(open(t, synth.Dense, engine.Config{}), 0)
	equal(t, "watchers", len(d.watchers.byEngine), 1)
}

func TestEachKeySeesItsOwnWork(t *testing.T) {
	s := serve(t, engines{"m": open(t, synth.Qwen3MoE, engine.Config{})})
	s.complete("ours:B", 1)
	s.complete("ours:A", 1)
	s.key = "theirs"
	for i := range requestsKept + 2 {
		s.complete("private", 1+i/(requestsKept+1))
	}
	theirs := s.work()
	equal(t, "their requests", len(theirs.Requests), requestsKept)
	equal(t, "the latest is first", theirs.Requests[0].CompletionTokens, 2)
	equal(t, "their tree", strings.HasPrefix(theirs.Prefixes[0].Text, "private"), true)

	s.key = "ours"
	ours := s.work()
	equal(t, "our requests", len(ours.Requests), 2)
	var rows []string
	for _, b := range ours.Prefixes {
		rows = append(rows, fmt.Sprintf("%d %s x%d", b.Depth, b.Text, b.Sequences))
	}
	equal(t, "our tree", strings.Join(rows, ", "), "0 ours: x2, 1 A x1, 1 B x1")
}

func TestALargeTreeIsCut(t *testing.T) {
	s := serve(t, engines{"m": open(t, synth.Dense, engine.Config{})})
	for token := range branchesShown + 5 {
		s.complete([]int{token, 0xc3}, 1) // it ends within a character
	}
	w := s.work()
	equal(t, "shown", len(w.Prefixes), branchesShown)
	equal(t, "omitted", w.Omitted, 5)
	equal(t, "text", w.Prefixes['A'].Text, "A")
}

// BenchmarkSample is one poll, through the router and the key check. SLUICE_TEST_MODEL names a larger model.
func BenchmarkSample(b *testing.B) {
	s := serve(b, engines{"m": open(b, synth.Qwen3MoE, engine.Config{Path: os.Getenv("SLUICE_TEST_MODEL"), ExpertSlots: 8})})
	for b.Loop() {
		b.SetBytes(int64(s.call(http.StatusOK, http.MethodGet, "/dashboard/api/sample?since=1", "").Body.Len()))
	}
}
