package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"sluice/kvcache"
)

// Score returns the summed log-probability of each candidate of each question. The context is computed
// once, then each question, then whatever the candidates have before their last tokens.
func (e *Engine) Score(ctx context.Context, r ScoreRequest) ([][]float64, Stats, error) {
	if err := e.checkScore(r); err != nil {
		return nil, Stats{}, err
	}
	s := scoring{Engine: e, job: e.newJob(ctx, r.Scope), request: r, scores: make([][]float64, len(r.Questions))}
	meter := &s.job.meter
	meter.stats.PromptTokens = len(r.Context.Tokens)
	for i, q := range r.Questions {
		s.scores[i] = make([]float64, len(q.Candidates))
		meter.stats.PromptTokens += len(q.Prompt)
		for c, candidate := range q.Candidates {
			meter.stats.PromptTokens += len(candidate)
			meter.stats.KV.Branches++
			if r.NoCache {
				s.job.roots = append(s.job.roots, s.candidate(i, c, 0))
			}
		}
	}
	meter.cells = meter.stats.PromptTokens
	if r.NoCache {
		meter.cells = 0
		for _, b := range s.job.roots {
			meter.cells += len(b.tokens)
		}
	} else {
		s.job.roots = s.trunk()
	}
	stats, err := e.await(s.job)
	if err != nil {
		return nil, stats, err
	}
	return s.scores, stats, nil
}

func (e *Engine) checkScore(r ScoreRequest) error {
	if len(r.Questions) == 0 {
		return &InvalidError{"questions", "give at least one"}
	}
	if len(r.Context.Tokens) > 0 {
		if err := e.checkTokens("context", r.Context.Tokens, 0); err != nil {
			return err
		}
	}
	count, cells := 0, 0
	for i, q := range r.Questions {
		param := fmt.Sprintf("questions[%d]", i)
		if len(r.Context.Tokens)+len(q.Prompt) == 0 || len(q.Candidates) == 0 {
			return &InvalidError{param, "needs candidates, and a context or a prompt for them to follow"}
		}
		for c, candidate := range q.Candidates {
			if len(candidate) == 0 {
				return &InvalidError{fmt.Sprintf("%s.candidates[%d]", param, c), "is empty; give at least one token"}
			}
			length := len(r.Context.Tokens) + len(q.Prompt) + len(candidate)
			if length > e.plan.Context {
				return &ContextError{length, e.plan.Context}
			}
			if err := e.checkTokens(param, slices.Concat(q.Prompt, candidate), 0); err != nil {
				return err
			}
			count, cells = count+1, cells+length
		}
	}
	switch {
	case count > maxScored:
		return &InvalidError{"questions", fmt.Sprintf("a request may score %d candidates; split it", maxScored)}
	case cells > maxScoredTokens:
		return &InvalidError{"questions", fmt.Sprintf("candidates may have %d tokens in all, each counted with its context; split the request", maxScoredTokens)}
	}
	return nil
}

type scoring struct {
	*Engine
	job     *job
	request ScoreRequest
	scores  [][]float64
}

// trunk returns the first branches of a request that shares.
func (s *scoring) trunk() []*branch {
	context := s.request.Context.Tokens
	// A question with no prompt of its own needs the logits of the context's last token.
	if slices.ContainsFunc(s.request.Questions, func(q Question) bool { return len(q.Prompt) == 0 }) {
		context = context[:len(context)-1]
	}
	questions := func(inherited int) (list []*branch) {
		for i := range s.request.Questions {
			list = append(list, s.question(i, inherited))
		}
		return list
	}
	if len(context) == 0 || len(s.request.Questions) == 1 {
		// No batch is spent on the context alone.
		roots := questions(0)
		roots[0].keep, roots[0].marks = kvcache.Warm, append(roots[0].marks, len(context))
		return roots
	}
	return []*branch{{
		job: s.job, tokens: context, wanted: len(context),
		onComplete: func(*branch) { s.spawn(questions(len(context))...) },
	}}
}

// question scores the first token of every candidate, and spawns those that have more.
func (s *scoring) question(i, inherited int) *branch {
	q := s.request.Questions[i]
	tokens := slices.Concat(s.request.Context.Tokens, q.Prompt)
	b := &branch{
		job: s.job, tokens: tokens, wanted: len(tokens) - 1, inherited: inherited, keep: kvcache.Aside,
		onOutput: func(_ *branch, _ int, logits []float32) {
			normalizer := s.sampler.normalizer(logits)
			var children []*branch
			for c, candidate := range q.Candidates {
				if s.add(i, c, logits[candidate[0]], normalizer); len(candidate) > 1 {
					children = append(children, s.candidate(i, c, 1))
				}
			}
			s.spawn(children...)
		},
	}
	if b.forks = slices.ContainsFunc(q.Candidates, func(c []Token) bool { return len(c) > 1 }); b.forks {
		b.marks = []int{len(tokens)}
	}
	return b
}

// candidate scores a candidate's tokens from this one on.
func (s *scoring) candidate(i, c, from int) *branch {
	q := s.request.Questions[i]
	candidate, start := q.Candidates[c], len(s.request.Context.Tokens)+len(q.Prompt)
	return &branch{
		job: s.job, tokens: slices.Concat(s.request.Context.Tokens, q.Prompt, candidate[:len(candidate)-1]),
		wanted: start - 1 + from, inherited: start, marks: []int{start}, keep: kvcache.Spent,
		onOutput: func(_ *branch, position int, logits []float32) {
			s.add(i, c, logits[candidate[position+1-start]], s.sampler.normalizer(logits))
		},
	}
}

func (s *scoring) add(i, c int, logit float32, normalizer float64) {
	if s.scores[i][c] += float64(logit) - normalizer; math.IsNaN(s.scores[i][c]) {
		s.job.err = errNoToken
	}
}

// Embed returns one unit vector per input: the model's last hidden state at the input's last token.
func (e *Engine) Embed(ctx context.Context, scope Scope, inputs [][]Token) ([][]float32, Stats, error) {
	if len(inputs) == 0 || len(inputs) > maxScored {
		return nil, Stats{}, &InvalidError{"input", fmt.Sprintf("give from 1 to %d", maxScored)}
	}
	j, vectors := e.newJob(ctx, scope), make([][]float32, len(inputs))
	for i, tokens := range inputs {
		if err := e.checkTokens("input", tokens, 0); err != nil {
			return nil, Stats{}, err
		}
		j.meter.stats.PromptTokens += len(tokens)
		j.roots = append(j.roots, &branch{
			job: j, tokens: tokens, wanted: len(tokens) - 1, keep: kvcache.Aside, embed: true,
			onOutput: func(_ *branch, _ int, values []float32) { vectors[i] = unit(values) },
		})
	}
	j.meter.cells, j.meter.stats.KV.Branches = j.meter.stats.PromptTokens, len(inputs)
	stats, err := e.await(j)
	if err != nil {
		return nil, stats, err
	}
	return vectors, stats, nil
}

func unit(values []float32) []float32 {
	sum := math.SmallestNonzeroFloat64
	for _, v := range values {
		sum += float64(v) * float64(v)
	}
	vector := make([]float32, len(values))
	for i, v := range values {
		vector[i] = float32(float64(v) / math.Sqrt(sum))
	}
	return vector
}
