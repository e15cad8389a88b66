package kernels_test

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"sluice/internal/kernels"
	kt "sluice/internal/kernels/kerneltest"
)

// test-isa.sh names the instruction set that it expects, so that a wrong flag cannot pass by skipping.
func TestISA(t *testing.T) {
	if want := os.Getenv("SLUICE_TEST_ISA"); want != "" && kernels.ISA() != want {
		t.Fatalf("built for %s, want %s", kernels.ISA(), want)
	}
	attention := kernels.Attention{Type: kernels.F16, KeyWidth: 128, ValueWidth: 128, Heads: 8}
	if want := kernels.ISA() != "none"; (kernels.InputBytes(kernels.Q4K, 256) > 0) != want || attention.Supported() != want {
		t.Errorf("a build for %s disagrees with itself on whether it has kernels", kernels.ISA())
	}
}

func eachFormat(t *testing.T, test func(*testing.T, kt.Format, *rand.Rand)) {
	kt.NeedKernels(t)
	for _, f := range kt.Formats {
		t.Run(f.Name, func(t *testing.T) { test(t, f, rand.New(rand.NewPCG(1, uint64(f.Type)))) })
	}
}

func randomWeights(t *testing.T, f kt.Format, rng *rand.Rand, n int) []byte {
	weights := kt.Guarded[byte](t, f.Size(n))
	f.Randomize(weights, rng)
	return weights
}

func multiply(t *testing.T, f kt.Format, weights []byte, k int, x []float32) []float32 {
	p, outputs := kt.NewProduct(t, f, weights, k, x)
	p.Run(kt.Scratch(t))
	return outputs
}

// exactInputs returns values that 8 bits hold without error, so that only float32 rounding is left.
func exactInputs(rng *rand.Rand, f kt.Format, n int) []float32 {
	x, block := make([]float32, n), max(f.Values, 32)
	for at := 0; at < n; at += block {
		step := float32(1+rng.IntN(4)) / 64
		for i := range block {
			x[at+i] = step * float32(rng.IntN(255)-127)
		}
		x[at+rng.IntN(block)] = step * float32(127-254*rng.IntN(2))
	}
	return x
}

func TestMatmulMatchesReference(t *testing.T) {
	shapes := []struct{ rows, k, tokens int }{
		{1, 32, 1}, {33, 576, 1}, {17, 768, 2}, {15, 2880, 3}, {64, 512, 4}, {31, 2048, 5},
		{65, 96, 6}, {35, 4352, 7}, {3, 1280, 13}, {34, 256, 401},
	}
	eachFormat(t, func(t *testing.T, f kt.Format, rng *rand.Rand) {
		for _, s := range shapes {
			k := (s.k + f.Values - 1) / f.Values * f.Values
			weights, x := randomWeights(t, f, rng, s.rows*k), exactInputs(rng, f, s.tokens*k)
			if _, worst := kt.Errors(multiply(t, f, weights, k, x), kt.Multiply(f.Decode(weights), k, x)); worst > 1e-5 {
				t.Errorf("%+v: error %g", s, worst)
			}
		}
	})
}

func TestMatmulIsTheSameHoweverItIsSplit(t *testing.T) {
	const rows, k, tokens = 70, 1280, 23
	eachFormat(t, func(t *testing.T, f kt.Format, rng *rand.Rand) {
		weights, x, scratch := randomWeights(t, f, rng, rows*k), kt.Normal(rng, tokens*k, 1), kt.Scratch(t)
		want := multiply(t, f, weights, k, x)
		for _, cut := range []struct{ rows, tokens int }{{32, 1}, {7, 2}, {64, 3}, {70, 4}, {33, 9}} {
			whole, got := kt.NewProduct(t, f, weights, k, x)
			for first := 0; first < rows; first += cut.rows {
				for token := 0; token < tokens; token += cut.tokens {
					p, end := whole, min(token+cut.tokens, tokens)
					p.First, p.Rows = first, min(cut.rows, rows-first)
					p.Inputs, p.Outputs = p.Inputs[token:end], p.Outputs[token:end]
					p.Run(scratch)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("pieces of %+v change the result", cut)
			}
		}
	})
}

func TestALoneTokenHasTheBitsOfABatch(t *testing.T) {
	const rows = 35
	eachFormat(t, func(t *testing.T, f kt.Format, rng *rand.Rand) {
		for _, blocks := range []int{1, 2, 3, 8, 15, 16, 17, 43, 256, 257} {
			k := blocks * max(f.Values, 32)
			weights, x := randomWeights(t, f, rng, rows*k), kt.Normal(rng, 2*k, 1)
			if !slices.Equal(multiply(t, f, weights, k, x[:k]), multiply(t, f, weights, k, x)[:rows]) {
				t.Errorf("rows of %d blocks differ", blocks)
			}
		}
	})
}

func TestMatmulWritesOnlyItsRows(t *testing.T) {
	const rows, k = 96, 256
	eachFormat(t, func(t *testing.T, f kt.Format, rng *rand.Rand) {
		for _, tokens := range []int{1, 9} {
			p, outputs := kt.NewProduct(t, f, randomWeights(t, f, rng, rows*k), k, kt.Normal(rng, tokens*k, 1))
			p.First, p.Rows = 32, 37
			p.Run(kt.Scratch(t))
			for i, v := range outputs {
				row := i % rows
				if written := !math.IsNaN(float64(v)); written != (row >= 32 && row < 69) {
					t.Fatalf("%d tokens: row %d holds %g", tokens, row, v)
				}
			}
		}
	})
}

// The largest codes and scales against the largest inputs would overflow any sum that is too narrow.
func TestMatmulAtTheLimitsOfItsCodes(t *testing.T) {
	const rows, k = 18, 512
	eachFormat(t, func(t *testing.T, f kt.Format, _ *rand.Rand) {
		for _, code := range []byte{0x00, 0x77, 0x7f, 0x80, 0xff} {
			weights := kt.Guarded[byte](t, f.Size(rows*k))
			f.Fill(weights, func() byte { return code })
			if f.Type == kernels.Q6K && code == 0 {
				copy(weights[192:], slices.Repeat([]byte{0x80}, 16)) // the lowest scale with the lowest code
			}
			up, down := slices.Repeat([]float32{1}, k), slices.Repeat([]float32{-1}, k)
			for _, x := range [][]float32{up, down, slices.Concat(up, down), slices.Repeat(slices.Concat(up, down), 4)} {
				if _, worst := kt.Errors(multiply(t, f, weights, k, x), kt.Multiply(f.Decode(weights), k, x)); worst > 1e-5 {
					t.Errorf("bytes of %#x, %d tokens: error %g", code, len(x)/k, worst)
				}
			}
		}
	})
}

func TestMatmulWithExtremeInputs(t *testing.T) {
	const rows, k = 5, 512
	eachFormat(t, func(t *testing.T, f kt.Format, rng *rand.Rand) {
		weights := randomWeights(t, f, rng, rows*k)
		for _, size := range []float64{0, 1e-30, 1, 1e30} {
			x := kt.Normal(rng, 4*k, size)
			if typical, _ := kt.Errors(multiply(t, f, weights, k, x), kt.Multiply(f.Decode(weights), k, x)); typical > 0.015 {
				t.Errorf("inputs of size %g: error %g", size, typical)
			}
		}
		for _, v := range multiply(t, f, weights, k, kt.Normal(rng, k, 1e-42)) {
			if !(math.Abs(float64(v)) < 1e-30) {
				t.Errorf("subnormal inputs gave %g", v)
			}
		}
		for _, bad := range []float64{math.NaN(), math.Inf(1)} {
			x := kt.Normal(rng, 8*k, 1)
			x[k+300] = float32(bad)
			for i, v := range multiply(t, f, weights, k, x) {
				if finite := math.Abs(float64(v)) <= math.MaxFloat32; finite != (i/rows != 1) {
					t.Errorf("with %g in token 1, token %d gave %g", bad, i/rows, v)
				}
			}
		}
	})
}

func TestMXFP4Exponents(t *testing.T) {
	kt.NeedKernels(t)
	f, rng := kt.FormatOf(kernels.MXFP4), rand.New(rand.NewPCG(1, 2))
	for _, exponent := range []byte{0, 1, 2, 3, 127, 230} {
		weights, x := randomWeights(t, f, rng, 32), exactInputs(rng, f, 32)
		weights[0] = exponent
		if _, worst := kt.Errors(multiply(t, f, weights, 32, x), kt.Multiply(f.Decode(weights), 32, x)); worst > 1e-5 {
			t.Errorf("exponent %d: error %g", exponent, worst)
		}
	}
}

func TestInputSizes(t *testing.T) {
	eachFormat(t, func(t *testing.T, f kt.Format, _ *rand.Rand) {
		for k := 0; k <= 4096; k += 16 {
			size, supported := kernels.InputBytes(f.Type, k), k > 0 && k%max(f.Values, 32) == 0
			if (size > 0) != supported || size%64 != 0 || size > 4*k+256 {
				t.Errorf("%d columns take %d bytes", k, size)
			}
		}
	})
	const q2k = 10
	if kernels.InputBytes(q2k, 256) != 0 {
		t.Error("Q2_K claims a kernel")
	}
}
