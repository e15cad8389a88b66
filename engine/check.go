package engine

import (
	"fmt"
	"math"
	"slices"
)

const (
	// maxChoices bounds prompts times continuations, and maxScored questions times candidates.
	maxChoices     = 1024
	maxScored      = 1 << 16
	maxTopLogprobs = 100
	// maxScoredTokens bounds the memory that the token lists of one request take.
	maxScoredTokens = 1 << 24
)

func (e *Engine) checkRequest(r *Request) error {
	switch {
	case len(r.Prompts) == 0:
		return &InvalidError{"prompt", "give at least one"}
	case r.N > maxChoices || r.N*len(r.Prompts) > maxChoices:
		return &InvalidError{"n", fmt.Sprintf("a request may have at most %d choices over all its prompts", maxChoices)}
	case r.MaxTokens < 0:
		return &InvalidError{"max_tokens", "must not be negative"}
	case r.TopLogprobs < 0 || r.TopLogprobs > maxTopLogprobs:
		return &InvalidError{"top_logprobs", fmt.Sprintf("must be from 0 to %d", maxTopLogprobs)}
	}
	for _, p := range r.Prompts {
		// The reply needs a cell too.
		if err := e.checkTokens("prompt", p.Tokens, 1); err != nil {
			return err
		}
	}
	r.Stop = slices.DeleteFunc(slices.Clone(r.Stop), func(stop string) bool { return stop == "" })
	return e.checkSampling(r.Sampling)
}

// checkTokens refuses tokens that are missing or unknown, or leave fewer than spare cells of the context.
func (e *Engine) checkTokens(param string, tokens []Token, spare int) error {
	if len(tokens) == 0 {
		return &InvalidError{param, "is empty; give at least one token"}
	}
	if len(tokens)+spare > e.plan.Context {
		return &ContextError{len(tokens) + max(0, spare-1), e.plan.Context}
	}
	for _, t := range tokens {
		if !e.vocab.has(t) {
			return &InvalidError{param, fmt.Sprintf("token %d is not in the vocabulary, which has 0 to %d", t, e.vocab.Size()-1)}
		}
	}
	return nil
}

func (e *Engine) checkSampling(s Sampling) error {
	for _, n := range []struct {
		param              string
		value, least, most float32
	}{
		{"temperature", s.Temperature, 0, 100},
		{"top_p", s.TopP, 0, 1},
		{"min_p", s.MinP, 0, 1},
		{"repeat_penalty", s.RepeatPenalty, 0, 100},
		{"presence_penalty", s.PresencePenalty, -100, 100},
		{"frequency_penalty", s.FrequencyPenalty, -100, 100},
	} {
		if !(n.value >= n.least && n.value <= n.most) {
			return &InvalidError{n.param, fmt.Sprintf("must be from %v to %v", n.least, n.most)}
		}
	}
	for token, bias := range s.LogitBias {
		if !e.vocab.has(token) {
			return &InvalidError{"logit_bias", fmt.Sprintf("token %d is not in the vocabulary, which has 0 to %d", token, e.vocab.Size()-1)}
		}
		if math.IsNaN(float64(bias)) || math.IsInf(float64(bias), 1) {
			return &InvalidError{"logit_bias", "must be finite"}
		}
	}
	return nil
}
