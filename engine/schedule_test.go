package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"sluice/internal/synth"
)

func TestRequestsThatOutgrowTheContextTakeTurns(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path, Context: 200})
		replies := together(t, e, ask(80, text(1, 40)), ask(80, text(2, 40)))
		if e.Snapshot().Preemptions == 0 {
			t.Error("neither was pre-empted")
		}
		for i, got := range replies {
			if got.CompletionTokens != 80 || got.KV.CachedTokens != 0 {
				t.Fatalf("request %d generated %d tokens, with %+v", i, got.CompletionTokens, got.KV)
			}
			end := reply{choices: map[int][]Event{0: got.choices[0][72:]}}
			checkAgainstFull(t, e, ask(8, text(1+i, 40), got.tokens(0)[:72]), end)
		}
	})
}

func TestOneRequestMayFillTheContext(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e, r := open(t, Config{Path: path, Context: 64}), ask(0, text(1, 50))
		r.N = 3
		if got := run(t, e, r); got.CompletionTokens != 3*14 || got.last(2).Finish != FinishLength {
			t.Errorf("%d tokens ended with %q", got.CompletionTokens, got.last(2).Finish)
		}
		reuse(t, e, ask(0, text(2, 63)), 0, 0)
		tooLong, _ := errors.AsType[*ContextError](try(t.Context(), e, ask(1, text(1, 64))).err)
		if tooLong == nil || *tooLong != (ContextError{64, 64}) {
			t.Errorf("a prompt with no room for a reply got %v", tooLong)
		}
	})
}

func TestChatsSeeOnlyTheirOwnContent(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path, Context: 300, ExpertSlots: 3, CacheDir: t.TempDir()})
		var requests [16]Request
		var replies [16]reply
		var chats sync.WaitGroup
		for chat := range requests {
			chats.Go(func() {
				random, history := rand.New(rand.NewPCG(uint64(chat), 0)), [][]Token{text(1, 34)}
				for turn := range 3 {
					history = append(history, text(10+chat, 8))
					requests[chat] = ask(3, history...)
					if turn < 2 && random.IntN(2) == 0 {
						ctx, hangUp := context.WithCancel(t.Context())
						s := must(e.Generate(ctx, ask(0, history...)))
						<-s.Ready()
						hangUp()
						notify(s.ready)
						drain(s)
					}
					replies[chat] = try(t.Context(), e, requests[chat])
					history = append(history, replies[chat].tokens(0))
				}
			})
		}
		chats.Wait()
		if e.Snapshot().KVEvictedTokens == 0 {
			t.Error("nothing was evicted")
		}
		for chat, got := range replies {
			check(got.err)
			checkAgainstFull(t, e, requests[chat], got)
		}
	})
}

func TestASideRequestLeavesALongChatCached(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		e := open(t, Config{Path: path, Context: 256})
		answer := run(t, e, ask(4, text(1, 150))).tokens(0)
		run(t, e, ask(4, text(2, 30)))
		reuse(t, e, ask(2, text(1, 150), answer, text(3, 5)), 153, 153)
	})
}

func TestAHangUpStopsWithinABatchAndKeepsItsPrefill(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		store := new(faultyStore)
		e := open(t, Config{Path: path, ExpertSlots: 2, wrapStore: store.wrap})
		ctx, hangUp := context.WithCancel(t.Context())
		store.once(func() bool { return true }, hangUp)
		r := ask(4, text(1, 280))
		if got := try(ctx, e, r); !errors.Is(got.err, context.Canceled) || got.KV.ComputedTokens != 256 {
			t.Errorf("in prefill: %v after %+v", got.err, got.KV)
		}
		if got := try(ctx, e, r); !errors.Is(got.err, context.Canceled) || got.KV.ComputedTokens != 0 {
			t.Errorf("in the queue: %v after %+v", got.err, got.KV)
		}
		reuse(t, e, r, 256, 256)

		ctx, hangUp = context.WithCancel(t.Context())
		before := e.Snapshot().GeneratedTokens
		store.once(func() bool { return e.Snapshot().GeneratedTokens == before+3 }, hangUp)
		if got := try(ctx, e, ask(0, text(2, 10))); !errors.Is(got.err, context.Canceled) || got.CompletionTokens != 4 {
			t.Errorf("in decode: %v after %d tokens", got.err, got.CompletionTokens)
		}
	})
}

func TestDecodingGoesOnDuringPrefill(t *testing.T) {
	store := new(faultyStore)
	e := open(t, Config{Path: model(synth.Shared), Batch: 1024, ExpertSlots: 2, wrapStore: store.wrap})
	long, generated := make(chan *Stream, 1), make(chan int64, 1)
	store.once(func() bool { return true }, func() {
		long <- must(e.Generate(t.Context(), ask(1, text(2, 600))))
		store.once(func() bool { return e.Snapshot().ComputedTokens > 500 }, func() { generated <- e.Snapshot().GeneratedTokens })
	})
	// Nobody reads this stream until the other has ended.
	unread := must(e.Generate(t.Context(), ask(6, text(1, 5))))
	check(drain(<-long).err)
	if n := <-generated; n != 3 {
		t.Errorf("%d tokens had been generated after two batches of the long prompt, want 3", n)
	}
	if got := drain(unread); got.err != nil || len(got.tokens(0)) != 6 {
		t.Errorf("the unread stream has %v, %v", got.tokens(0), got.err)
	}
}

func TestAFullQueueRefuses(t *testing.T) {
	e := open(t, Config{Path: model(synth.Dense), MaxQueue: 2, Parallel: 1})
	e.mu.Lock()
	first, second := must(e.Generate(t.Context(), ask(2, text(1, 5)))), must(e.Generate(t.Context(), ask(2, text(2, 5))))
	_, err := e.Generate(t.Context(), ask(2, text(3, 5)))
	e.mu.Unlock()
	if !errors.Is(err, ErrBusy) {
		t.Errorf("the third request got %v", err)
	}
	check(errors.Join(drain(first).err, drain(second).err))
	run(t, e, ask(2, text(3, 5)))
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	e := open(t, Config{Path: model(synth.Dense)})
	for param, spoil := range map[string]func(*Request){
		"prompt":       func(r *Request) { r.Prompts[0].Tokens = []Token{1, 288} },
		"n":            func(r *Request) { r.N = 1 << 62 },
		"max_tokens":   func(r *Request) { r.MaxTokens = -1 },
		"top_logprobs": func(r *Request) { r.TopLogprobs = 101 },
		"temperature":  func(r *Request) { r.Sampling.Temperature = -1 },
		"top_p":        func(r *Request) { r.Sampling.TopP = 2 },
		"logit_bias":   func(r *Request) { r.Sampling.LogitBias = map[Token]float32{-1: 1} },
		"grammar":      func(r *Request) { r.Grammar = "root ::= missing" },
	} {
		r := ask(1, text(1, 3))
		if spoil(&r); !isInvalid(try(t.Context(), e, r).err, param) {
			t.Errorf("a bad %s got %v", param, try(t.Context(), e, r).err)
		}
	}
	if _, _, err := e.Score(t.Context(), ScoreRequest{Questions: []Question{{text(1, 2), [][]Token{{1}, {}}}}}); !isInvalid(err, "questions[0].candidates[1]") {
		t.Errorf("an empty candidate got %v", err)
	}
	if _, _, err := e.Embed(t.Context(), Scope{}, [][]Token{nil}); !isInvalid(err, "input") {
		t.Errorf("an empty input got %v", err)
	}
}

func TestBoundariesAreOnlyHints(t *testing.T) {
	eachState(t, func(t *testing.T, path string) {
		r := ask(2, text(1, 20))
		r.Prompts[0].Boundaries = []int{7, -3, 1 << 40, 0}
		reuse(t, open(t, Config{Path: path}), r, 0, 0)
	})
}
