package kerneltest

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/internal/kernels"
)

// Hidden is the mask entry, -inf in F16, that hides a cell.
const Hidden = 0xfc00

// Normal returns n normally distributed values.
func Normal(rng *rand.Rand, n int, deviation float64) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(rng.NormFloat64() * deviation)
	}
	return x
}

// NewProduct prepares the product of all the weights with each token in x, and returns it with its outputs,
// which are packed by token and start as NaN.
func NewProduct(tb testing.TB, f Format, weights []byte, k int, x []float32) (kernels.Product, []float32) {
	tb.Helper()
	rows, tokens, size := len(weights)/f.Size(k), len(x)/k, kernels.InputBytes(f.Type, k)
	p := kernels.Product{Type: f.Type, Weights: weights, K: k, Rows: rows}
	inputs, outputs := Guarded[byte](tb, tokens*size), Guarded[float32](tb, tokens*rows)
	for i := range outputs {
		outputs[i] = float32(math.NaN())
	}
	for t := range tokens {
		kernels.PrepareInput(f.Type, x[t*k:(t+1)*k], inputs[t*size:])
		p.Inputs = append(p.Inputs, &inputs[t*size])
		p.Outputs = append(p.Outputs, &outputs[t*rows])
	}
	return p, outputs
}

// Multiply is the reference product, packed by token.
func Multiply(weights []float64, k int, x []float32) []float64 {
	var outputs []float64
	for ; len(x) > 0; x = x[k:] {
		for row := weights; len(row) > 0; row = row[k:] {
			outputs = append(outputs, dot(row, x[:k]))
		}
	}
	return outputs
}

func dot(w []float64, x []float32) (sum float64) {
	for i, v := range x {
		sum += w[i] * float64(v)
	}
	return sum
}

// NewAttention completes a, which has its type and sizes, with random data in guarded memory.
// Its logits have a deviation of about 2.
func NewAttention(tb testing.TB, a kernels.Attention, mask func(token, cell int) uint16) kernels.Attention {
	tb.Helper()
	f, rng := FormatOf(a.Type), rand.New(rand.NewPCG(1, uint64(a.Cells)))
	a.KeyStride, a.ValueStride = max(a.KVHeads, 1)*f.Size(a.KeyWidth), max(a.KVHeads, 1)*f.Size(a.ValueWidth)
	a.Keys, a.Values = Guarded[byte](tb, a.Cells*a.KeyStride), Guarded[byte](tb, a.Cells*a.ValueStride)
	f.Randomize(a.Keys, rng)
	f.Randomize(a.Values, rng)
	a.Scale = float32(1 / math.Sqrt(float64(a.KeyWidth)))
	a.Queries = Copy(tb, Normal(rng, a.Tokens*a.Heads*a.KeyWidth, 2/rms(f.Decode(a.Keys[:a.KeyStride]))))
	a.Outputs = Guarded[float32](tb, a.Tokens*a.Heads*a.ValueWidth)
	a.Mask = Guarded[uint16](tb, a.Tokens*a.Cells)
	for i := range a.Mask {
		a.Mask[i] = mask(i/a.Cells, i%a.Cells)
	}
	return a
}

// Causal is the mask of a prompt whose last token sees the last cell.
func Causal(tokens, cells int) func(token, cell int) uint16 {
	return func(token, cell int) uint16 { return HideUnless(cell <= cells-tokens+token) }
}

// HideUnless returns a mask entry.
func HideUnless(visible bool) uint16 {
	if visible {
		return 0
	}
	return Hidden
}

// Attend is the reference attention, for packed keys and values.
func Attend(a kernels.Attention) []float64 {
	f := FormatOf(a.Type)
	keys, values := f.Decode(a.Keys), f.Decode(a.Values)
	outputs := make([]float64, len(a.Outputs))
	kvHeads := max(a.KVHeads, 1)
	for q := range a.Tokens * a.Heads {
		row := func(cell int) int { return cell*kvHeads + q%a.Heads/(a.Heads/kvHeads) }
		mask, query := a.Mask[q/a.Heads*a.Cells:][:a.Cells], a.Queries[q*a.KeyWidth:][:a.KeyWidth]
		sink := math.Inf(-1)
		if a.Sinks != nil {
			sink = float64(a.Sinks[q%a.Heads])
		}
		var cells []int
		logits := []float64{sink}
		for c, bias := range mask {
			if bias != Hidden {
				cells = append(cells, c)
				logits = append(logits, dot(keys[row(c)*a.KeyWidth:], query)*float64(a.Scale)+Half(bias))
			}
		}
		for n, weight := range softmax(logits)[1:] {
			for i, v := range values[row(cells[n])*a.ValueWidth:][:a.ValueWidth] {
				outputs[q*a.ValueWidth+i] += weight * v
			}
		}
	}
	return outputs
}

func softmax(logits []float64) []float64 {
	peak, mass := slices.Max(logits), 0.0
	for i := range logits {
		logits[i] = math.Exp(logits[i] - peak)
		mass += logits[i]
	}
	for i := range logits {
		logits[i] /= mass
	}
	return logits
}

func rms(x []float64) float64 {
	sum := 0.0
	for _, v := range x {
		sum += v * v
	}
	return math.Sqrt(sum / float64(len(x)))
}

// Errors returns the root-mean-square and the largest error, relative to the root mean square of want.
// Both are infinite if anything is NaN.
func Errors(got []float32, want []float64) (typical, worst float64) {
	errors := make([]float64, len(want))
	for i := range want {
		errors[i] = math.Abs(float64(got[i]) - want[i])
	}
	if math.IsNaN(rms(errors)) {
		return math.Inf(1), math.Inf(1)
	}
	size := max(rms(want), math.SmallestNonzeroFloat64)
	return rms(errors) / size, slices.Max(errors) / size
}
