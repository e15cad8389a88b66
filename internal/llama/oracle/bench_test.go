package oracle

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"sluice/internal/kernels"
	kt "sluice/internal/kernels/kerneltest"
)

// coldMemory deals out copies of some data from far more memory than any cache holds.
type coldMemory struct {
	memory   []byte
	size, at int
}

func newColdMemory(b *testing.B) *coldMemory {
	kt.NeedKernels(b)
	memory := kt.Guarded[byte](b, 1<<30)
	AskHugePages(memory)
	return &coldMemory{memory: memory}
}

func (c *coldMemory) fill(data []byte) {
	c.size, c.at = len(data), 0
	for at := 0; at < len(c.memory); at += len(data) {
		copy(c.memory[at:], data)
	}
}

// next skips every other copy, so that prefetching past the end of one gains nothing.
func (c *coldMemory) next() []byte {
	if c.at += 2 * c.size; c.at+c.size > len(c.memory) {
		c.at = 0
	}
	return c.memory[c.at:][:c.size]
}

// measure reports step's rates against the thread's CPU time, which other processes disturb less than the clock.
func measure(b *testing.B, name string, products, bytes int, step func()) {
	b.Run(name, func(b *testing.B) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		start := threadNanoseconds(b)
		for b.Loop() {
			step()
		}
		each := float64(threadNanoseconds(b)-start) / float64(b.N)
		b.ReportMetric(each, "ns/op")
		b.ReportMetric(float64(products)/each, "GMAC/s")
		b.ReportMetric(float64(bytes)/each, "GB/s")
	})
}

func threadNanoseconds(b *testing.B) int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		b.Fatal(err)
	}
	return now.Nano()
}

func BenchmarkLimits(b *testing.B) {
	cold := newColdMemory(b)
	for _, size := range []int{1 << 20, 16 << 20} {
		cold.fill(make([]byte, size))
		measure(b, fmt.Sprintf("read/%dMiB", size>>20), 0, size, func() { Read(cold.next()) })
	}
	measure(b, "dot", DotProducts(1e5), 0, func() { DotProducts(1e5) })
}

func BenchmarkMatmul(b *testing.B) {
	cold, scratch, rng := newColdMemory(b), kt.Scratch(b), rand.New(rand.NewPCG(1, 2))
	for _, s := range []struct {
		typ     kernels.Type
		rows, k int
	}{
		{kernels.Q4K, 768, 2048}, {kernels.Q4K, 2048, 768}, {kernels.Q6K, 2048, 768}, {kernels.Q4K, 2048, 4096},
		{kernels.Q6K, 4096, 2048}, {kernels.Q80, 512, 1024}, {kernels.MXFP4, 2880, 2880}, {kernels.F32, 128, 2048},
	} {
		f := kt.FormatOf(s.typ)
		b.Run(fmt.Sprintf("%s_%dx%d", f.Name, s.rows, s.k), func(b *testing.B) {
			weights := make([]byte, f.Size(s.rows*s.k))
			f.Randomize(weights, rng)
			cold.fill(weights)
			for _, tokens := range []int{1, 2, 4, 8, 16, 32, 256} {
				x, products := kt.Normal(rng, tokens*s.k, 1), tokens*s.rows*s.k
				p, outputs := kt.NewProduct(b, f, weights, s.k, x)
				measure(b, fmt.Sprintf("%d/sluice", tokens), products, len(weights), func() {
					p.Weights = cold.next()
					p.Run(scratch)
				})
				inputs := Prepare(s.typ, x)
				measure(b, fmt.Sprintf("%d/ggml", tokens), products, len(weights), func() {
					Multiply(s.typ, cold.next(), s.k, s.rows, inputs, outputs)
				})
			}
		})
	}
}

// BenchmarkAttention times one layer of Qwen3-30B-A3B.
func BenchmarkAttention(b *testing.B) {
	const width, heads, kvHeads = 128, 32, 4
	cold, scratch := newColdMemory(b), kt.Scratch(b)
	for _, typ := range []kernels.Type{kernels.F16, kernels.Q80} {
		for _, s := range []struct{ tokens, visible, hidden int }{
			{1, 256, 0}, {1, 256, 16384}, {1, 8192, 0}, {16, 8192, 0}, {32, 8192, 0}, {64, 8192, 0},
		} {
			b.Run(fmt.Sprintf("%s/%dx%d+%d", kt.FormatOf(typ).Name, s.tokens, s.visible, s.hidden), func(b *testing.B) {
				a := kernels.Attention{Type: typ, KeyWidth: width, ValueWidth: width, KVHeads: kvHeads, Heads: heads, Tokens: s.tokens, Cells: s.hidden + s.visible}
				a = kt.NewAttention(b, a, func(token, cell int) uint16 {
					return kt.HideUnless(cell >= s.hidden && cell <= a.Cells-s.tokens+token)
				})
				products, bytes := s.tokens*(2*s.visible-s.tokens+1)*heads*width, 2*s.visible*a.KeyStride
				cold.fill(a.Keys)
				partials := kt.Guarded[float32](b, a.PartialFloats())
				measure(b, "cold", products, bytes, func() {
					if a.Keys, a.Values = cold.next(), cold.next(); a.HasRuns() {
						a.Run(scratch)
					} else {
						a.RunInParts(partials, scratch)
					}
				})
			})
		}
	}
}
