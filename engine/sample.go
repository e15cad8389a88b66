package engine

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"sluice/internal/llama"
)

// sampler picks tokens from llama.cpp's own logits. Its buffers are reused, so a token makes no garbage.
type sampler struct {
	vocab *llama.Vocab
	// edits undo what penalties and biases did to the logits.
	edits      []scored
	candidates []scored
	weights    []float32
	recent     []Token
	endings    []Token
	index      grammarIndex
}

type scored struct {
	token Token
	value float32
}

var (
	banned = float32(math.Inf(-1))

	errNoToken = errors.New("no token can come next: the logits are not numbers, or logit_bias and ignore_eos ban all that remain")
)

// sample leaves logits as it found them.
func (s *sampler) sample(logits []float32, g *generator, history []Token) (Token, error) {
	s.adjust(logits, g, history)
	defer func() {
		for _, edit := range slices.Backward(s.edits) {
			logits[edit.token] = edit.value
		}
	}()
	token, ok := s.draw(logits, nil, g)
	// The free choice nearly always fits the grammar, and checking one token costs next to nothing.
	if s.recent = append(s.recent[:0], token); ok && g.constrained() && len(g.grammar.Filter(s.recent)) == 0 {
		allowed := s.index.allowed(s.vocab, g.grammar)
		if len(allowed) == 0 {
			return 0, &InvalidError{"grammar", "no token of this model can continue it"}
		}
		if token, ok = s.draw(logits, allowed, g); !ok {
			// Everything that the grammar allows is banned, and the grammar wins.
			token, ok = allowed[0], true
		}
	}
	if !ok {
		return 0, errNoToken
	}
	return token, nil
}

func (s *sampler) adjust(logits []float32, g *generator, history []Token) {
	p := g.request.Sampling
	s.edits = s.edits[:0]
	set := func(token Token, value float32) {
		s.edits = append(s.edits, scored{token, logits[token]})
		logits[token] = value
	}
	if p.RepeatPenalty != 0 && p.RepeatPenalty != 1 {
		window := cmp.Or(p.RepeatWindow, 64)
		if window < 0 {
			window = len(history)
		}
		s.recent = append(s.recent[:0], history[max(0, len(history)-window):]...)
		slices.Sort(s.recent)
		for _, token := range slices.Compact(s.recent) {
			if logits[token] > 0 {
				set(token, logits[token]/p.RepeatPenalty)
			} else {
				set(token, logits[token]*p.RepeatPenalty)
			}
		}
	}
	for token, uses := range g.uses {
		set(token, logits[token]-p.PresencePenalty-float32(uses)*p.FrequencyPenalty)
	}
	for token, bias := range p.LogitBias {
		set(token, logits[token]+bias)
	}
	if g.request.IgnoreEOS {
		for _, token := range s.endingTokens() {
			set(token, banned)
		}
	}
}

func (s *sampler) endingTokens() []Token {
	if s.endings == nil {
		s.endings = []Token{}
		for t := range Token(s.vocab.Size()) {
			if s.vocab.Is(t, llama.Ending) {
				s.endings = append(s.endings, t)
			}
		}
	}
	return s.endings
}

// negligible is how far below the best, in units of temperature, a logit is left out: odds of one in a billion.
const negligible = 20.7

// draw picks among some tokens, or among all if that is nil.
func (s *sampler) draw(logits []float32, among []Token, g *generator) (Token, bool) {
	p := g.request.Sampling
	top := argmax(logits, among)
	if top.token < 0 || p.Temperature < 1e-5 || p.TopK == 1 || math.IsInf(float64(top.value), 1) {
		return top.token, top.token >= 0
	}
	reach := float32(negligible)
	if p.MinP > 0 {
		reach = min(reach, float32(-math.Log(float64(p.MinP))))
	}
	s.gather(logits, among, top.value-reach*p.Temperature, p.TopK)
	s.weights = s.weights[:0]
	for _, c := range s.candidates {
		s.weights = append(s.weights, (c.value-top.value)/p.Temperature)
	}
	total := llama.ExpSum(s.weights, s.weights, 0)
	for i, weight := range s.weights {
		s.candidates[i].value = weight
	}
	if p.TopP > 0 && p.TopP < 1 {
		total = s.keepNucleus(float64(p.TopP), total)
	}
	mass := g.random.Float64() * total
	for _, c := range s.candidates {
		if mass -= float64(c.value); mass < 0 {
			return c.token, true
		}
	}
	return top.token, true
}

// argmax returns token -1 if no logit is above -Inf.
func argmax(logits []float32, among []Token) scored {
	top := scored{-1, banned}
	for _, t := range among {
		if logits[t] > top.value {
			top = scored{t, logits[t]}
		}
	}
	if among == nil {
		for t, value := range logits {
			if value > top.value {
				top = scored{Token(t), value}
			}
		}
	}
	return top
}

// gather sets the candidates to the tokens whose logits reach floor; with k > 0, to the best k of them, in order.
func (s *sampler) gather(logits []float32, among []Token, floor float32, k int) {
	s.candidates = s.candidates[:0]
	keepBest := func() {
		slices.SortFunc(s.candidates, byValue)
		s.candidates = s.candidates[:min(k, len(s.candidates))]
	}
	add := func(c scored) {
		if s.candidates = append(s.candidates, c); k > 0 && len(s.candidates)/4 > k {
			keepBest()
			floor = math.Nextafter32(s.candidates[k-1].value, math.MaxFloat32)
		}
	}
	for _, t := range among {
		if logits[t] >= floor {
			add(scored{t, logits[t]})
		}
	}
	if among == nil {
		for t, value := range logits {
			if value >= floor {
				add(scored{Token(t), value})
			}
		}
	}
	if k > 0 {
		keepBest()
	}
}

func byValue(a, b scored) int { return cmp.Or(cmp.Compare(b.value, a.value), int(a.token-b.token)) }

// keepNucleus keeps the fewest candidates whose weights make up this share of total, and returns their sum.
func (s *sampler) keepNucleus(share, total float64) float64 {
	// Those below this weight cannot together be in the nucleus, so they need no sorting.
	least := float32((1 - share) * total / float64(len(s.candidates)))
	s.candidates = slices.DeleteFunc(s.candidates, func(c scored) bool { return c.value < least })
	slices.SortFunc(s.candidates, byValue)
	sum := 0.0
	for i, c := range s.candidates {
		if sum += float64(c.value); sum >= share*total {
			s.candidates = s.candidates[:i+1]
			break
		}
	}
	return sum
}

// normalizer is what turns a row's logits into log-probabilities when subtracted.
func (s *sampler) normalizer(logits []float32) float64 {
	top := argmax(logits, nil).value
	s.weights = slices.Grow(s.weights[:0], len(logits))
	return float64(top) + math.Log(llama.ExpSum(s.weights, logits, top))
}

// logprobs returns the model's own log-probability of a token, and its most likely n.
func (s *sampler) logprobs(logits []float32, token Token, n int) (float32, []Alternative) {
	normalizer := s.normalizer(logits)
	var top []Alternative
	if n > 0 {
		s.gather(logits, nil, -math.MaxFloat32, n)
		for _, c := range s.candidates {
			top = append(top, Alternative{c.token, float32(float64(c.value) - normalizer)})
		}
	}
	return float32(float64(logits[token]) - normalizer), top
}
