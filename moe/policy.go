package moe

import (
	"fmt"
	"math"
	"strings"
)

// Policies lists the eviction policies, the default first.
func Policies() []string { return []string{"decay", "lru"} }

// A policy values experts; the least valuable is evicted. Each layer keeps its own clock, so values
// compare across layers wherever a batch has got to.
type policy interface {
	observe(layer int, ids []int32, used int, r *rows)
	values(layer int) []float32
	// seed sets what is known of an expert from an earlier run; lasting gives it for the next.
	seed(k key, value float32)
	lasting(k key) float32
}

func newPolicy(name string, layers, experts int) (policy, error) {
	value := make([]float32, layers*experts)
	switch name {
	case "", "decay":
		return &decay{experts: experts, value: value, rates: make([][scales]float32, len(value))}, nil
	case "lru":
		for i := range value {
			value[i] = -maxAge
		}
		return &lru{experts: experts, value: value}, nil
	}
	return nil, fmt.Errorf("there is no expert policy %q; choose from %s", name, strings.Join(Policies(), ", "))
}

// Routing has bursts of a few tokens, topics of tens, and favourites that last. An expert's rate of
// use is averaged on each of these scales, and their mix estimates its chance of being used soon.
const scales = 3

var (
	halfLives = [scales]float64{2, 16, 256}
	mix       = [scales]float32{0.2, 0.5, 0.3}
	// maxPromptTicks is the most tokens of history that one batch of prompt counts as.
	maxPromptTicks = 64.0
)

// rows describes the tokens of a batch, one row each.
type rows struct {
	share  []int32
	output []bool
	// The batch moves the clock by ticks, after which old rates count by keep and each row by weight.
	ticks  float64
	keep   [scales]float32
	weight [][scales]float32
}

func (r *rows) describe(shares []Share, outputsOnly bool) {
	count := func(s Share) int {
		if outputsOnly {
			return s.Outputs
		}
		return s.Tokens
	}
	// Beside running streams a prompt counts as one more, so it cannot push out what they need.
	r.ticks = 1
	for _, s := range shares {
		if s.Decode {
			r.ticks = 1
			break
		}
		r.ticks = max(r.ticks, min(float64(count(s)), maxPromptTicks))
	}
	for scale, halfLife := range halfLives {
		r.keep[scale] = float32(math.Exp2(-r.ticks / halfLife))
	}
	r.share, r.output, r.weight = r.share[:0], r.output[:0], r.weight[:0]
	for i, s := range shares {
		n := count(s)
		step := r.ticks / float64(n)
		for age := n - 1; age >= 0; age-- {
			var weight [scales]float32
			for scale, halfLife := range halfLives {
				weight[scale] = float32((1 - math.Exp2(-step/halfLife)) * math.Exp2(-step*float64(age)/halfLife))
			}
			r.share, r.output, r.weight = append(r.share, int32(i)), append(r.output, age < s.Outputs), append(r.weight, weight)
		}
	}
}

type decay struct {
	experts int
	rates   [][scales]float32
	value   []float32
}

// faint is added at each tick so that rates never become subnormal, which is slow.
const faint = 1e-20

func (d *decay) observe(layer int, ids []int32, used int, r *rows) {
	rates := d.rates[layer*d.experts:][:d.experts]
	for i := range rates {
		for scale := range scales {
			rates[i][scale] = rates[i][scale]*r.keep[scale] + faint
		}
	}
	for i, expert := range ids {
		for scale, weight := range r.weight[i/used%len(r.weight)] {
			rates[expert][scale] += weight
		}
	}
	values := d.values(layer)
	for i, rate := range rates {
		values[i] = mix[0]*rate[0] + mix[1]*rate[1] + mix[2]*rate[2]
	}
}

func (d *decay) values(layer int) []float32 { return d.value[layer*d.experts:][:d.experts] }
func (d *decay) lasting(k key) float32      { return d.rates[k][scales-1] }

func (d *decay) seed(k key, value float32) {
	d.rates[k][scales-1], d.value[k] = value, mix[scales-1]*value
}

// lru values an expert at minus its age in tokens.
type lru struct {
	experts int
	value   []float32
}

// maxAge keeps ages where float32 still counts in ones.
const maxAge = 1 << 20

func (l *lru) observe(layer int, ids []int32, used int, r *rows) {
	values := l.values(layer)
	for i := range values {
		values[i] = max(values[i]-float32(r.ticks), -maxAge)
	}
	tokens := len(ids) / used
	for i, expert := range ids {
		values[expert] = -float32(r.ticks) * float32(tokens-1-i/used) / float32(tokens)
	}
}

func (l *lru) values(layer int) []float32 { return l.value[layer*l.experts:][:l.experts] }
func (l *lru) lasting(k key) float32      { return 1 / (1 - l.value[k]) }
func (l *lru) seed(k key, value float32)  { l.value[k] = max(1-1/value, -maxAge) }
