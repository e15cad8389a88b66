package engine

import (
	"math"
	"slices"
	"testing"

	"sluice/internal/synth"
)

func TestAChatResumesWhereverItIsChanged(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path})
		system, question, opening := text(1, 70), text(2, 40), text(3, 3)
		answer := reuse(t, e, ask(8, system, question, opening), 0, 0).tokens(0)
		// Regenerate, then the next turn, with the reply as it was generated and as a template rewrites it.
		reuse(t, e, ask(8, system, question, opening), 110, 112)
		reuse(t, e, ask(4, system, question, opening, answer, text(4, 10), opening), 120, 121)
		reuse(t, e, ask(4, system, question, opening, text(5, 10), opening), 110, 114)
		// Edit the question, and start another chat.
		reuse(t, e, ask(4, system, slices.Concat(question[:20], text(6, 9)), opening), 70, 90)
		reuse(t, e, ask(4, system, text(7, 9), opening), 70, 70)
	})
}

func TestTenantsAndFullPrefillShareNothing(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e, r := open(t, Config{Path: path}), ask(2, text(1, 40))
		r.NoCache = true
		if run(t, e, r); e.Snapshot().KVTokens != 0 {
			t.Error("full prefill left a prefix behind")
		}
		alice, bob := ask(2, text(1, 40)), ask(2, text(1, 40))
		alice.Tenant, bob.Tenant = "a", "b"
		for _, got := range together(t, e, alice, bob) {
			if got.KV.CachedTokens != 0 {
				t.Errorf("%d tokens came from another tenant", got.KV.CachedTokens)
			}
		}
		reuse(t, e, ask(2, text(1, 40)), 0, 0)
		reuse(t, e, alice, 39, 39)
	})
}

func TestAColdTrunkIsComputedOnce(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path})
		var requests []Request
		for i := range 4 {
			requests = append(requests, ask(3, slices.Concat(text(1, 100), text(10+i, 10))))
		}
		replies := together(t, e, requests...)
		if computed := e.Snapshot().ComputedTokens; computed != 140 {
			t.Errorf("computed %d tokens, want 140", computed)
		}
		for i, got := range replies {
			checkAgainstFull(t, e, requests[i], got)
		}
	})
}

func TestChoicesAndPromptsForkOnePrefill(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path})
		r := ask(4, slices.Concat(text(1, 50), text(2, 5)))
		r.Prompts = append(r.Prompts, Prompt{Tokens: slices.Concat(text(1, 50), text(3, 5))})
		r.N, r.Sampling = 5, Sampling{Temperature: 1, Seed: new(int64(1))}
		got := run(t, e, r)
		if got.KV.ComputedTokens != 60 || got.KV.CachedTokens != 50 || got.KV.Branches != 10 || got.CompletionTokens != 40 {
			t.Errorf("%+v with %d generated", got.KV, got.CompletionTokens)
		}
		if slices.Equal(got.tokens(0), got.tokens(1)) {
			t.Error("two choices drew the same tokens")
		}
		checkAgainstFull(t, e, r, got)
	})
}

func TestScoringPastTheSequenceLimit(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path})
		r := ScoreRequest{Context: Prompt{Tokens: text(1, 40)}}
		for i := range 90 {
			r.Questions = append(r.Questions, Question{text(10+i, 2), [][]Token{{1}, {2, 3}, {4, 5}}})
		}
		scores, stats, err := e.Score(t.Context(), r)
		if want := 40 + 90*(2+2); err != nil || stats.KV.ComputedTokens != want || stats.KV.Branches != 270 {
			t.Fatalf("%+v, %v; want %d computed", stats.KV, err, want)
		}
		r.NoCache, r.Questions = true, []Question{r.Questions[0], r.Questions[50], r.Questions[89]}
		full, _, err := e.Score(t.Context(), r)
		check(err)
		got, want, sum := slices.Concat(scores[0], scores[50], scores[89]), slices.Concat(full...), 0.0
		for i := range want {
			sum += math.Abs(got[i] - want[i])
		}
		if sum/15 > tolerance/2 {
			t.Errorf("shared: %v\nfull: %v", got, want)
		}
	})
}

func TestAScoreIsTheSumOfLogProbabilities(t *testing.T) {
	e := open(t, Config{Path: model(synth.Dense)})
	generated, want := run(t, e, ask(80, text(1, 20))), 0.0
	for _, event := range generated.choices[0] {
		want += float64(event.Logprob)
	}
	// The candidate is longer than a batch has outputs, and one question has no prompt.
	scores, _, err := e.Score(t.Context(), ScoreRequest{Context: Prompt{Tokens: text(1, 20)}, Questions: []Question{
		{Candidates: [][]Token{generated.tokens(0)}}, {Prompt: text(2, 3), Candidates: [][]Token{{1}}},
	}})
	if err != nil || math.Abs(scores[0][0]-want) > 1 {
		t.Errorf("got %v, %v; want %v", scores, err, want)
	}
}

func TestEmbeddingsDoNotDependOnTheCache(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e, inputs := open(t, Config{Path: path}), [][]Token{text(1, 40), text(2, 5), text(1, 50)}
		shared, _, err := e.Embed(t.Context(), Scope{}, inputs)
		check(err)
		alone, _, err := e.Embed(t.Context(), Scope{NoCache: true}, inputs[2:])
		check(err)
		for i, vector := range shared {
			cosine := 0.0
			for j, v := range vector {
				cosine += float64(v * alone[0][j])
			}
			if same := cosine > 0.99 && cosine < 1.001; same != (i == 2) {
				t.Errorf("input %d has a cosine of %v with input 2", i, cosine)
			}
		}
	})
}

func TestAPinOutlastsEviction(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e, pinned := open(t, Config{Path: path, Context: 200}), Prompt{Tokens: text(1, 120)}
		prefix, _, err := e.Pin(t.Context(), "", pinned)
		check(err)
		if again, stats, err := e.Pin(t.Context(), "", pinned); err != nil || again != prefix || stats.KV.ComputedTokens != 0 {
			t.Errorf("pinning again gave %+v, %+v, %v", again, stats.KV, err)
		}
		if _, _, err := e.Pin(t.Context(), "other", Prompt{Tokens: text(3, 31)}); !isInvalid(err, "prompt") {
			t.Errorf("pinning over three quarters of the context gave %v", err)
		}
		for i := range 4 {
			run(t, e, ask(2, text(10+i, 50)))
		}
		if got := run(t, e, ask(0, text(20, 70))); got.last(0).Finish != FinishLength || got.CompletionTokens != 10 {
			t.Errorf("beside the pin, %d tokens ended with %q", got.CompletionTokens, got.last(0).Finish)
		}
		if err := try(t.Context(), e, ask(2, text(21, 100))).err; !isInvalid(err, "prompt") {
			t.Errorf("a prompt that cannot fit beside the pin got %v", err)
		}
		r := ask(5, pinned.Tokens, text(2, 5))
		r.N = 3
		got := run(t, e, r)
		if got.KV.CachedTokens != 120 || got.CompletionTokens != 15 {
			t.Errorf("on the pin: %+v with %d generated", got.KV, got.CompletionTokens)
		}
		if len(e.Pins("other")) != 0 || e.Unpin("other", prefix.ID) || !slices.Equal(e.Pins(""), []Prefix{prefix}) {
			t.Error("a pin belongs to its tenant alone")
		}
		if !e.Unpin("", prefix.ID) || e.Unpin("", prefix.ID) {
			t.Error("a pin is released exactly once")
		}
		checkAgainstFull(t, e, r, got)
	})
}

func TestPinsLeaveSequencesForRequests(t *testing.T) {
	e := open(t, Config{Path: model(synth.Hybrid)})
	var err error
	for i := 0; err == nil; i++ {
		_, _, err = e.Pin(t.Context(), "", Prompt{Tokens: text(i, 4)})
	}
	if !isInvalid(err, "prompt") {
		t.Fatal(err)
	}
	r := ask(3, text(99, 20))
	r.N = 6
	checkAgainstFull(t, e, r, run(t, e, r))
	for _, p := range e.Pins("") {
		e.Unpin("", p.ID)
	}
}
