package oracle

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"sluice/internal/kernels"
	kt "sluice/internal/kernels/kerneltest"
)

func widen(x []float32) []float64 {
	wide := make([]float64, len(x))
	for i, v := range x {
		wide[i] = float64(v)
	}
	return wide
}

// The kernels' own tests, on every instruction set, rest on these decoders.
func TestReferenceDecodesAsGGMLDoes(t *testing.T) {
	const n = 16384
	for _, f := range kt.Formats {
		data := make([]byte, f.Size(n))
		f.Randomize(data, rand.New(rand.NewPCG(1, 2)))
		if _, worst := kt.Errors(Dequantize(f.Type, data, n), f.Decode(data)); worst > 1e-6 {
			t.Errorf("%s: off by %g", f.Name, worst)
		}
	}
}

// withOutliers makes a few channels much larger than the rest, as in a real model's activations.
func withOutliers(x []float32, every int, factor float32) []float32 {
	for i := every / 3; i < len(x); i += every {
		x[i] *= factor
	}
	return x
}

func TestMatmulIsAsAccurateAsGGML(t *testing.T) {
	kt.NeedKernels(t)
	const rows, k = 256, 2048
	for _, f := range kt.Formats {
		rng := rand.New(rand.NewPCG(3, 4))
		weights := Quantize(f.Type, kt.Normal(rng, rows*k, 0.02))
		for _, tokens := range []int{1, 20} {
			x := withOutliers(kt.Normal(rng, tokens*k, 1), 512, 20)
			p, ours := kt.NewProduct(t, f, weights, k, x)
			p.Run(kt.Scratch(t))
			theirs, want := make([]float32, len(ours)), kt.Multiply(f.Decode(weights), k, x)
			Multiply(f.Type, weights, k, rows, Prepare(f.Type, x), theirs)
			ourError, _ := kt.Errors(ours, want)
			theirError, _ := kt.Errors(theirs, want)
			apart, _ := kt.Errors(ours, widen(theirs))
			t.Logf("%s, %d tokens: error %.2g, ggml's %.2g, apart %.2g", f.Name, tokens, ourError, theirError, apart)
			if ourError > 1.03*theirError+1e-6 || apart > 3e-3 {
				t.Errorf("%s, %d tokens: less accurate than ggml, or too far from it", f.Name, tokens)
			}
		}
	}
}

func TestAttentionIsAsAccurateAsGGML(t *testing.T) {
	kt.NeedKernels(t)
	const cells, heads = 1000, 8
	for _, typ := range []kernels.Type{kernels.F16, kernels.Q80} {
		for _, s := range []struct{ width, tokens int }{{128, 1}, {64, 16}, {128, 16}, {256, 16}} {
			t.Run(fmt.Sprintf("%s/%d/%d", kt.FormatOf(typ).Name, s.width, s.tokens), func(t *testing.T) {
				rng := rand.New(rand.NewPCG(5, 6))
				a := kernels.Attention{Type: typ, KeyWidth: s.width, ValueWidth: s.width, Heads: heads, Tokens: s.tokens, Cells: cells}
				a = kt.NewAttention(t, a, kt.Causal(s.tokens, cells))
				a.Keys = Quantize(typ, withOutliers(kt.Normal(rng, cells*s.width, 1), 64, 15))
				a.Values = Quantize(typ, kt.Normal(rng, cells*s.width, 1))
				a.Queries, a.Sinks = kt.Normal(rng, len(a.Queries), 1), kt.Normal(rng, heads, 3)
				compareAttention(t, a)
			})
		}
	}
}

func compareAttention(t *testing.T, a kernels.Attention) {
	want := kt.Attend(a)
	a.Run(kt.Scratch(t))
	ourError, _ := kt.Errors(a.Outputs, want)
	if err := Attend(a); err != nil {
		t.Fatal(err)
	}
	theirError, _ := kt.Errors(a.Outputs, want)
	t.Logf("error %.2g, ggml's %.2g", ourError, theirError)
	if ourError > theirError || theirError > 0.05 {
		t.Error("less accurate than ggml, or the reference is not what ggml computes")
	}
}
