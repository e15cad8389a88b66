package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"sluice/internal/bytesize"
	"sluice/internal/leaktest"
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

// open starts an engine. When the test ends, it checks that the engine leaves nothing behind.
func open(t *testing.T, c Config) *Engine {
	t.Helper()
	c.Context, c.Batch, c.Threads, c.Memory = cmp.Or(c.Context, 1024), cmp.Or(c.Batch, 256), cmp.Or(c.Threads, 1), cmp.Or(c.Memory, bytesize.GiB)
	leaktest.Check(t)
	e, err := Open(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, closed := e.inbox.state(); !closed {
			checkEmpty(t, e)
		}
		check(e.Close())
	})
	return e
}

// checkEmpty evicts everything, after which neither the tree nor llama.cpp may hold a cell.
func checkEmpty(t *testing.T, e *Engine) {
	t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	e.releasePins()
	queued, _ := e.inbox.state()
	if len(e.running)+len(e.waiting)+queued > 0 || !e.tree.Reserve(e.tree.Cells) {
		t.Errorf("%d branches run, %d wait, %d jobs are queued and %d cells are held", len(e.running), len(e.waiting), queued, e.tree.Usage().Held)
		return
	}
	if usage := e.tree.Usage(); usage.Used != 0 || usage.CheckpointBytes != 0 {
		t.Errorf("the empty tree has %+v", usage)
	}
	for id := range e.plan.sequences {
		if length := e.context.Length(id); length != 0 {
			t.Errorf("sequence %d still has %d positions", id, length)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// text returns ordinary tokens. Texts of different seeds below 256 differ from their first token on.
func text(seed, length int) []Token {
	random, tokens := rand.New(rand.NewPCG(uint64(seed), 0)), make([]Token, length)
	for i := range tokens {
		// A small alphabet gives each text a flavour, which attention carries to its end.
		tokens[i] = Token((seed + 37*random.IntN(6)) % 256)
	}
	tokens[0] = Token(seed % 256)
	return tokens
}

// ask is a greedy request on the joined parts, each of which is a message.
func ask(maxTokens int, parts ...[]Token) Request {
	var p Prompt
	for _, part := range parts {
		p.Boundaries, p.Tokens = append(p.Boundaries, len(p.Tokens)), append(p.Tokens, part...)
	}
	return Request{Prompts: []Prompt{p}, MaxTokens: maxTokens, IgnoreEOS: true, Logprobs: true, TopLogprobs: maxTopLogprobs}
}

type reply struct {
	choices map[int][]Event
	Stats
	err error
}

func (r reply) tokens(choice int) (tokens []Token) {
	for _, event := range r.choices[choice] {
		tokens = append(tokens, event.Token)
	}
	return tokens
}

func (r reply) text(choice int) (text string) {
	for _, event := range r.choices[choice] {
		text += event.Text
	}
	return text
}

func (r reply) last(choice int) Event { return r.choices[choice][len(r.choices[choice])-1] }

func drain(s *Stream) reply {
	r := reply{choices: map[int][]Event{}}
	for done := false; !done; {
		<-s.Ready()
		var events []Event
		events, done = s.Take()
		for _, event := range events {
			r.choices[event.Choice] = append(r.choices[event.Choice], event)
		}
	}
	r.Stats, r.err = s.Result()
	return r
}

func try(ctx context.Context, e *Engine, r Request) reply {
	s, err := e.Generate(ctx, r)
	if err != nil {
		return reply{err: err}
	}
	return drain(s)
}

func run(t *testing.T, e *Engine, r Request) reply {
	t.Helper()
	return together(t, e, r)[0]
}

// together makes requests arrive in one turn of the loop, so that their batches are always the same.
func together(t *testing.T, e *Engine, requests ...Request) (replies []reply) {
	t.Helper()
	var streams []*Stream
	e.mu.Lock()
	for _, r := range requests {
		streams = append(streams, must(e.Generate(t.Context(), r)))
	}
	e.mu.Unlock()
	for i, s := range streams {
		if replies = append(replies, drain(s)); replies[i].err != nil {
			t.Fatalf("request %d: %v", i, replies[i].err)
		}
	}
	return replies
}

// tolerance bounds the distance between runs whose batches or kernels differ. Rounding to 8 bits
// magnifies a last bit in a random model; TestToleranceTellsContextsApart keeps the bound honest.
const tolerance = 0.25

// distance is the mean difference in log-probability of the likeliest tokens, for as long as two runs have the same input.
func distance(a, b []Event) float64 {
	sum, count := 0.0, 0.0
	for i := range min(len(a), len(b)) {
		for _, top := range a[i].Top[:8] {
			at := slices.IndexFunc(b[i].Top, func(other Alternative) bool { return other.Token == top.Token })
			if at < 0 {
				at = len(b[i].Top) - 1
			}
			sum, count = sum+math.Abs(float64(top.Logprob-b[i].Top[at].Logprob)), count+1
		}
		if a[i].Token != b[i].Token {
			break
		}
	}
	return sum / count
}

func checkClose(t *testing.T, what string, got, want []Event) {
	t.Helper()
	if d := distance(got, want); !(d <= tolerance) {
		t.Errorf("%s is %.4f away from its reference; the tolerance is %v", what, d, tolerance)
	}
}

// checkAgainstFull compares a reply with what full prefill gives.
func checkAgainstFull(t *testing.T, e *Engine, r Request, got reply) {
	t.Helper()
	r.NoCache = true
	want := run(t, e, r)
	if want.KV.CachedTokens != 0 || len(got.choices) != len(want.choices) {
		t.Errorf("full prefill reused %d tokens, and gave %d choices for %d", want.KV.CachedTokens, len(want.choices), len(got.choices))
	}
	for choice := range want.choices {
		checkClose(t, fmt.Sprint("choice ", choice), got.choices[choice], want.choices[choice])
	}
}

// reuse runs a request, and checks how much of it was cached and that this did it no harm.
func reuse(t *testing.T, e *Engine, r Request, least, most int) reply {
	t.Helper()
	got := run(t, e, r)
	if kv := got.KV; kv.CachedTokens < least || kv.CachedTokens > most || kv.CachedTokens+kv.ComputedTokens != got.PromptTokens {
		t.Errorf("%+v for %d tokens; want %d to %d cached", kv, got.PromptTokens, least, most)
	}
	checkAgainstFull(t, e, r, got)
	return got
}

// identical compares every token and every bit of every log-probability.
func identical(a, b reply) bool {
	for choice := range max(len(a.choices), len(b.choices)) {
		if !slices.EqualFunc(a.choices[choice], b.choices[choice], func(x, y Event) bool {
			return x.Token == y.Token && x.Logprob == y.Logprob && slices.Equal(x.Top, y.Top)
		}) {
			return false
		}
	}
	return len(a.choices) > 0
}

func isInvalid(err error, param string) bool {
	invalid, ok := errors.AsType[*InvalidError](err)
	return ok && invalid.Param == param
}
