package kernels_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"sluice/internal/kernels"
	kt "sluice/internal/kernels/kerneltest"
)

// Batches round their operands to 16 bits on x86; single tokens are float32 throughout.
const batchTolerance, tokenTolerance = 4e-3, 3e-5

func eachCacheType(t *testing.T, test func(*testing.T, kernels.Type)) {
	kt.NeedKernels(t)
	for _, typ := range []kernels.Type{kernels.F16, kernels.Q80} {
		t.Run(kt.FormatOf(typ).Name, func(t *testing.T) { test(t, typ) })
	}
}

func shape(typ kernels.Type, width, heads, tokens, cells int) kernels.Attention {
	return kernels.Attention{Type: typ, KeyWidth: width, ValueWidth: width, Heads: heads, Tokens: tokens, Cells: cells}
}

func attend(t *testing.T, a kernels.Attention) []float32 {
	t.Helper()
	if !a.Supported() {
		t.Fatal("no kernel")
	}
	for i := range a.Outputs {
		a.Outputs[i] = float32(math.NaN())
	}
	a.Run(kt.Scratch(t))
	return slices.Clone(a.Outputs)
}

func checkAttention(t *testing.T, name string, a kernels.Attention) {
	t.Helper()
	tolerance := batchTolerance
	if a.Tokens == 1 {
		tolerance = tokenTolerance
	}
	if _, worst := kt.Errors(attend(t, a), kt.Attend(a)); worst > tolerance {
		t.Errorf("%s, %d tokens: error %g", name, a.Tokens, worst)
	}
}

func TestAttentionShapes(t *testing.T) {
	shapes := []struct{ keys, values, heads, tokens, cells int }{
		{64, 64, 1, 1, 1}, {128, 128, 8, 1, 333}, {256, 256, 16, 1, 64}, {64, 64, 3, 1, 31}, {192, 128, 7, 1, 97},
		{128, 128, 8, 2, 70}, {128, 128, 8, 17, 201}, {64, 64, 3, 45, 45}, {256, 256, 5, 9, 129}, {192, 128, 1, 37, 66},
		{64, 64, 16, 70, 75}, {64, 128, 64, 9, 12},
	}
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		for _, s := range shapes {
			a := shape(typ, s.keys, s.heads, s.tokens, s.cells)
			a.ValueWidth = s.values
			checkAttention(t, fmt.Sprintf("%+v", s), kt.NewAttention(t, a, kt.Causal(s.tokens, s.cells)))
		}
	})
}

func TestAttentionMasksAndSinks(t *testing.T) {
	masks := map[string]func(token, cell int) uint16{
		"nothing visible":  func(_, _ int) uint16 { return kt.Hidden },
		"some tokens idle": func(token, cell int) uint16 { return kt.HideUnless(token%11 != 0 && cell > 200) },
		"window":           func(token, cell int) uint16 { return kt.HideUnless(cell >= 7*token && cell < 7*token+40) },
		"scattered":        func(token, cell int) uint16 { return kt.HideUnless(cell%7 == 3 && cell < 200+token) },
		"streams":          func(token, cell int) uint16 { return kt.HideUnless(cell%24 == token) },
		"two prompts":      func(token, cell int) uint16 { return kt.HideUnless(cell/150 == token/13) },
		"shared prefix":    func(token, cell int) uint16 { return kt.HideUnless(cell < 130 || cell%24 == token) },
		"biases":           func(token, cell int) uint16 { return uint16(0xb800 + (token*131+cell*17)%0x1000) },
	}
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		for name, mask := range masks {
			for _, tokens := range []int{1, 24} {
				a := kt.NewAttention(t, shape(typ, 64, 3, tokens, 299), mask)
				checkAttention(t, name, a)
				a.Sinks = []float32{4, -2, float32(math.Inf(-1))}
				checkAttention(t, name+" with sinks", a)
			}
		}
	})
}

func TestPartsGiveTheBitsOfTheWhole(t *testing.T) {
	cases := []struct {
		name                                        string
		width, kvHeads, heads, tokens, cells, parts int
		visible                                     func(token, cell int) bool
	}{
		{"one cell", 64, 2, 2, 1, 1, 1, func(_, _ int) bool { return true }},
		{"nothing visible", 64, 2, 4, 1, 200, 1, func(_, _ int) bool { return false }},
		{"a short last tile", 128, 4, 32, 1, 129, 2, func(_, _ int) bool { return true }},
		{"scattered", 64, 3, 15, 1, 5000, 8, func(_, cell int) bool { return cell%7 < 3 }},
		{"streams of three lengths", 192, 2, 6, 3, 1600, 7, func(token, cell int) bool { return cell%3 == token && cell < 100<<(2*token) }},
		{"the most parts", 64, 1, 1, 1, 33000, 32, func(_, _ int) bool { return true }},
	}
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		for _, c := range cases {
			a := shape(typ, c.width, c.heads, c.tokens, c.cells)
			a.KVHeads = c.kvHeads
			a = kt.NewAttention(t, a, func(token, cell int) uint16 { return kt.HideUnless(c.visible(token, cell)) })
			for _, a.Sinks = range [][]float32{nil, kt.Normal(rand.New(rand.NewPCG(1, 2)), c.heads, 3)} {
				whole := attend(t, a)
				if _, worst := kt.Errors(whole, kt.Attend(a)); worst > tokenTolerance {
					t.Errorf("%s: error %g", c.name, worst)
				}
				copy(a.Outputs, slices.Repeat([]float32{7}, len(whole)))
				parts := a.RunInParts(kt.Guarded[float32](t, a.PartialFloats()), kt.Scratch(t))
				if a.HasRuns() || parts != c.parts || !slices.Equal(a.Outputs, whole) {
					t.Errorf("%s: %d parts, want %d; runs %t; the same bits %t", c.name, parts, c.parts, a.HasRuns(), slices.Equal(a.Outputs, whole))
				}
			}
		}
		prompt := shape(typ, 64, 6, 4, 100)
		prompt.KVHeads = 3
		if prompt = kt.NewAttention(t, prompt, kt.Causal(4, 100)); !prompt.HasRuns() {
			t.Error("four tokens of a prompt should be a run")
		}
		checkAttention(t, "a run on three key/value heads", prompt)
	})
}

func TestAttentionWithExtremeQueries(t *testing.T) {
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		for _, factor := range []float32{0, 1e-30, 1e25} {
			for _, tokens := range []int{1, 12} {
				a := kt.NewAttention(t, shape(typ, 64, 4, tokens, 150), kt.Causal(tokens, 150))
				for i := range a.Queries {
					a.Queries[i] *= factor
				}
				checkAttention(t, fmt.Sprint("queries times ", factor), a)
			}
		}
	})
}

// Parallel rows give the largest possible dot products, and one visible cell the largest possible weight.
func TestAttentionAtTheLimitsOfItsOperands(t *testing.T) {
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		a := kt.NewAttention(t, shape(typ, 256, 4, 12, 12), kt.Causal(12, 12))
		for i, v := range kt.FormatOf(typ).Decode(a.Keys[:4*a.KeyStride]) {
			for token := range a.Tokens {
				a.Queries[token*4*256+i] = float32(v)
			}
		}
		for cell := range a.Cells {
			clear(a.Values[cell*a.ValueStride+4 : (cell+1)*a.ValueStride])
		}
		checkAttention(t, "parallel rows", a)
	})
}

// poison makes a cell's key and value NaN.
func poison(a kernels.Attention, cell int) {
	copy(a.Keys[cell*a.KeyStride:], slices.Repeat([]byte{0xff}, a.KeyStride))
	copy(a.Values[cell*a.ValueStride:], slices.Repeat([]byte{0xff}, a.ValueStride))
}

func TestHiddenCellsChangeNoBits(t *testing.T) {
	const cells, spacing = 170, 5
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		for _, tokens := range []int{1, 16} {
			causal := kt.Causal(tokens, cells)
			dense := kt.NewAttention(t, shape(typ, 64, 4, tokens, cells), causal)
			sparse := kt.NewAttention(t, shape(typ, 64, 4, tokens, cells*spacing), func(token, cell int) uint16 {
				return causal(token, cell/spacing) | kt.HideUnless(cell%spacing == 2)
			})
			sparse.Queries = dense.Queries
			for cell := range sparse.Cells {
				poison(sparse, cell)
			}
			for cell, size := 0, dense.KeyStride; cell < cells; cell++ {
				copy(sparse.Keys[(cell*spacing+2)*size:][:size], dense.Keys[cell*size:])
				copy(sparse.Values[(cell*spacing+2)*size:][:size], dense.Values[cell*size:])
			}
			if !slices.Equal(attend(t, sparse), attend(t, dense)) {
				t.Errorf("%d tokens: spreading the cells among hidden NaNs changed the result", tokens)
			}
			strided, size := dense, dense.KeyStride
			strided.Keys, strided.Values = sparse.Keys[2*size:], sparse.Values[2*size:]
			strided.KeyStride, strided.ValueStride = spacing*size, spacing*size
			if !slices.Equal(attend(t, strided), attend(t, dense)) {
				t.Errorf("%d tokens: stepping over the NaNs with a stride changed the result", tokens)
			}
		}
	})
}

func TestABadCellSpoilsOnlyTokensThatSeeIt(t *testing.T) {
	const tokens, cells, last = 16, 90, 15 * 4 * 64
	eachCacheType(t, func(t *testing.T, typ kernels.Type) {
		for _, part := range []string{"key", "value"} {
			a := kt.NewAttention(t, shape(typ, 64, 4, tokens, cells), kt.Causal(tokens, cells))
			want := kt.Attend(a)
			rows := map[string][]byte{"key": a.Keys, "value": a.Values}[part]
			copy(rows[(cells-1)*a.KeyStride:], []byte{0xff, 0xff})
			got := attend(t, a)
			if _, worst := kt.Errors(got[:last], want[:last]); worst > batchTolerance || !math.IsNaN(float64(got[last])) {
				t.Errorf("NaN in a %s: the other tokens are off by %g, and the one that sees it gave %g", part, worst, got[last])
			}
		}
	})
}

func TestAttentionRefusesOtherShapes(t *testing.T) {
	for _, a := range []kernels.Attention{
		shape(kernels.Q40, 128, 8, 1, 1), shape(kernels.F16, 80, 8, 1, 1), shape(kernels.F16, 512, 8, 1, 1),
		shape(kernels.F16, 0, 8, 1, 1), shape(kernels.F16, 128, 0, 1, 1), shape(kernels.F16, 128, 65, 1, 1),
	} {
		if a.Supported() {
			t.Errorf("type %d, width %d and %d heads claim a kernel", a.Type, a.KeyWidth, a.Heads)
		}
	}
}
