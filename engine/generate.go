package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"sluice/internal/grammar"
	"sluice/internal/llama"
	"sluice/kvcache"
)

// generator is the state of one choice.
type generator struct {
	request *Request
	choice  int
	random  *rand.Rand
	// count is the number of tokens generated, and uses how often each was.
	count int
	uses  map[Token]int
	text  textFilter
	last  time.Time

	grammar *llama.Grammar
	// awaiting says that GrammarAfter has not been seen; recent is the output that may start it.
	awaiting bool
	recent   string
}

// Generate checks a request and queues it: *ContextError, *InvalidError, ErrBusy and ErrClosed come
// from here, at once. Cancelling ctx stops the work.
func (e *Engine) Generate(ctx context.Context, r Request) (*Stream, error) {
	r.N = max(r.N, 1)
	if err := e.checkRequest(&r); err != nil {
		return nil, err
	}
	if err := e.checkGrammar(&r); err != nil {
		return nil, err
	}
	j, generators := e.newJob(ctx, r.Scope), newGenerators(&r)
	j.cleanUp = func() {
		for _, g := range generators {
			g.close()
		}
	}
	j.meter.stats.KV.Branches = len(generators)
	for i, prompt := range r.Prompts {
		choices := generators[i*r.N:][:r.N]
		j.meter.stats.PromptTokens += len(prompt.Tokens)
		if r.NoCache {
			for _, g := range choices {
				j.roots = append(j.roots, e.promptBranch(j, prompt, g, nil))
				j.meter.cells += len(prompt.Tokens)
			}
			continue
		}
		j.roots = append(j.roots, e.promptBranch(j, prompt, choices[0], choices[1:]))
		shared := 0
		for _, earlier := range r.Prompts[:i] {
			shared = max(shared, kvcache.Common(prompt.Tokens, earlier.Tokens))
		}
		j.meter.cells += len(prompt.Tokens) - shared
	}
	if err := e.submit(j); err != nil {
		return nil, err
	}
	return j.stream, nil
}

// checkGrammar compiles a request's grammar only to try it, so that waiting requests hold no copies.
func (e *Engine) checkGrammar(r *Request) error {
	if r.Grammar == "" {
		return nil
	}
	if err := grammar.CheckCopies(r.Grammar, len(r.Prompts)*r.N); err != nil {
		return &InvalidError{"grammar", err.Error()}
	}
	compiled, err := e.vocab.vocab.NewGrammar(r.Grammar)
	switch {
	case errors.Is(err, llama.ErrClosed):
		return ErrClosed
	case err != nil:
		return &InvalidError{"grammar", err.Error()}
	}
	compiled.Close()
	return nil
}

func newGenerators(r *Request) (generators []*generator) {
	seed := rand.Uint64()
	if r.Sampling.Seed != nil {
		seed = uint64(*r.Sampling.Seed)
	}
	for choice := range len(r.Prompts) * r.N {
		g := &generator{
			request: r, choice: choice, random: rand.New(rand.NewPCG(seed, uint64(choice%r.N))),
			text: textFilter{stops: r.Stop}, awaiting: r.GrammarAfter != "",
		}
		if r.Sampling.PresencePenalty != 0 || r.Sampling.FrequencyPenalty != 0 {
			g.uses = map[Token]int{}
		}
		generators = append(generators, g)
	}
	return generators
}

// promptBranch computes a prompt for one choice. Its siblings sample their first tokens from the same
// logits, and then go on as branches of their own.
func (e *Engine) promptBranch(j *job, prompt Prompt, g *generator, siblings []*generator) *branch {
	b := &branch{job: j, tokens: slices.Clone(prompt.Tokens), wanted: len(prompt.Tokens) - 1, marks: promptMarks(prompt), generator: g}
	if len(siblings) > 0 {
		b.marks = append(b.marks, len(prompt.Tokens))
	}
	b.onOutput = func(b *branch, position int, logits []float32) {
		var children []*branch
		for _, sibling := range siblings {
			child := &branch{job: j, tokens: slices.Clone(b.tokens), wanted: b.wanted, inherited: len(b.tokens) + 1, generator: sibling, onOutput: e.generate}
			// For this token it stands on the prompt's cells, which pins may share.
			child.sequence = b.sequence
			e.generate(child, position, logits)
			if child.sequence = nil; len(child.tokens) > child.wanted {
				children = append(children, child)
			}
		}
		e.spawn(children...)
		b.onOutput = e.generate
		e.generate(b, position, logits)
	}
	return b
}

// generate samples and emits a branch's next token. Unless that finishes the choice, it joins the branch.
func (e *Engine) generate(b *branch, _ int, logits []float32) {
	g, r := b.generator, b.generator.request
	if r.Grammar != "" && g.count == 0 {
		compiled, err := e.vocab.vocab.NewGrammar(r.Grammar)
		if g.grammar = compiled; err != nil {
			b.job.err = err
			return
		}
	}
	// A grammar reads a control token as its spelling, so the text needs that to match.
	spelled := r.KeepControl || g.constrained()
	token, err := e.sampler.sample(logits, g, b.tokens)
	if err == nil {
		err = g.accept(token, e.vocab.vocab)
	}
	if err != nil {
		b.job.err = err
		return
	}
	event := Event{Choice: g.choice, Token: token}
	if r.Logprobs {
		event.Logprob, event.Top = e.sampler.logprobs(logits, token, r.TopLogprobs)
	}
	switch vocab := e.vocab.vocab; {
	case vocab.Is(token, llama.Ending):
		event.Finish = FinishEnd
	case spelled || !vocab.Is(token, llama.Control):
		if event.Text, event.Stop = g.text.write(vocab.Piece(token)); event.Stop != "" {
			event.Finish = FinishStop
		}
	}
	if event.Finish == "" && (g.count == r.MaxTokens || e.contextFull(b)) {
		event.Finish = FinishLength
	}
	if event.Finish == "" {
		b.tokens = append(b.tokens, token)
		b.inherited = len(b.tokens)
	} else if event.Finish != FinishStop {
		event.Text += g.text.flush()
	}
	if event.Finish != "" {
		g.close()
	}
	g.last = b.job.meter.token(g.last)
	e.totals.GeneratedTokens++
	b.job.stream.emit(event)
}

// contextFull reports whether a branch has no room for another token, even with the context to itself.
func (e *Engine) contextFull(b *branch) bool {
	if len(b.tokens)+1 >= e.tree.Cells {
		return true
	}
	if len(e.pins) == 0 || len(b.tokens)+1+e.tree.Usage().Held < e.tree.Cells {
		return false
	}
	return len(b.tokens)+1+e.pinnedBeside(b) >= e.tree.Cells
}

// accept moves the choice past a token.
func (g *generator) accept(token Token, vocab *llama.Vocab) error {
	g.count++
	if g.uses != nil {
		g.uses[token]++
	}
	if g.constrained() {
		if err := g.grammar.Accept(token); err != nil {
			return fmt.Errorf("following the grammar: %w", err)
		}
	} else if g.awaiting {
		trigger := g.request.GrammarAfter
		g.recent = g.recent[max(0, len(g.recent)-len(trigger)):] + vocab.Piece(token)
		g.awaiting = !strings.Contains(g.recent, trigger)
	}
	return nil
}

func (g *generator) constrained() bool { return g.grammar != nil && !g.awaiting }

func (g *generator) close() {
	if g.grammar != nil {
		g.grammar.Close()
		g.grammar = nil
	}
}
