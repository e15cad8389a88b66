package moe

import "math"

// maxPromptTicks is the most tokens of history that one batch of prompt counts as.
const maxPromptTicks = 64

// rows describes the tokens of a batch.
type rows struct {
	list []row
	// The batch moves the clock by ticks, after which old rates of use count by keep.
	ticks float64
	keep  [scales]float32
}

type row struct {
	share, sequence int
	// age is the number of later tokens in its share.
	age    int
	output bool
	// weight is what a use by this token adds to each rate.
	weight [scales]float32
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
	r.list = r.list[:0]
	for i, s := range shares {
		step := r.ticks / float64(count(s))
		for age := count(s) - 1; age >= 0; age-- {
			token := row{share: i, sequence: s.Sequence, age: age, output: age < s.Outputs}
			for scale, halfLife := range halfLives {
				token.weight[scale] = float32((1 - math.Exp2(-step/halfLife)) * math.Exp2(-step*float64(age)/halfLife))
			}
			r.list = append(r.list, token)
		}
	}
}

// at returns a token's row. llama.cpp may split a batch in ways that it does not tell, so any index is good.
func (r *rows) at(token int) *row { return &r.list[token%len(r.list)] }
