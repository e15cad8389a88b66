package synth

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"slices"

	"github.com/x448/float16"

	"sluice/internal/gguf"
)

var le = binary.LittleEndian

// generator is SplitMix64. It inlines, which matters over 18 GB, and no Go release can change its output.
type generator uint64

func newGenerator(seed string) *generator {
	hash := fnv.New64a()
	hash.Write([]byte(seed))
	g := generator(hash.Sum64())
	return &g
}

func (g *generator) next() uint64 {
	*g += 0x9e3779b97f4a7c15
	z := uint64(*g)
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// below returns an integer in [0, n).
func (g *generator) below(n int) int { return int(g.next() >> 32 * uint64(n) >> 32) }

// between returns a number in [low, high).
func (g *generator) between(low, high float32) float32 {
	// The outer conversion rules out a fused multiply-add, which would round differently on some CPUs.
	return low + float32((high-low)*(float32(g.next()>>40)/(1<<24)))
}

func (g *generator) read(p []byte) {
	local := *g
	for ; len(p) >= 8; p = p[8:] {
		le.PutUint64(p, local.next())
	}
	for i := range p {
		p[i] = byte(local.next())
	}
	*g = local
}

// uniform fills an F32 row with numbers in [low, high).
func uniform(low, high float32) filler {
	return func(r row) {
		for i := range len(r.bytes) / 4 {
			r.setF32(i, r.rng.between(low, high))
		}
	}
}

// noise fills a row with weights of mean 0 and about the given deviation. Quantized rows are
// random bits with a scale to suit, which is far quicker than quantizing and reaches every code.
func noise(deviation float32) filler {
	return func(r row) {
		if r.typ == gguf.F32 {
			bound := deviation * float32(math.Sqrt(3))
			uniform(-bound, bound)(r)
			return
		}
		r.rng.read(r.bytes)
		rescale := scalers[r.typ]
		for block := range slices.Chunk(r.bytes, int(r.typ.TypeSize())) {
			rescale(block, deviation)
		}
	}
}

// scalers set the scales of a block of random bits. Each divisor is the deviation of the type's codes.
var scalers = map[gguf.Type]func(block []byte, deviation float32){
	gguf.Q8_0: func(block []byte, deviation float32) {
		putHalf(block, deviation/73.3)
		for i, code := range block[2:] {
			if code == 0x80 { // quantizing never gives -128, and vector kernels rely on that
				block[2+i] = 0
			}
		}
	},
	gguf.Q5_0: func(block []byte, deviation float32) {
		sign := block[1] & 0x80 // a random sign cancels the codes' mean of -0.5
		putHalf(block, deviation/9.2)
		block[1] |= sign
	},
	gguf.Q4K: func(block []byte, deviation float32) {
		// Each sub-block's 6-bit minimum is within 1 of its scale, so that the two nearly cancel.
		for i := range 4 {
			low := block[12+i] & 15
			block[8+i], block[12+i] = block[4+i]^1, low|(low^1)<<4
		}
		step := deviation / (4.6 * 36.5)
		putHalf(block, step)
		putHalf(block[2:], 7.5*step)
	},
	gguf.Q6K: func(block []byte, deviation float32) { putHalf(block[208:], deviation/(18.5*73.9)) },
	gguf.MXFP4: func(block []byte, deviation float32) {
		_, exponent := math.Frexp(float64(deviation) / 2.9)
		block[0] = byte(126+exponent) + block[0]&1 // the powers of two on either side
	},
}

func putHalf(to []byte, x float32) { le.PutUint16(to, float16.Fromfloat32(x).Bits()) }

func (r row) setF32(i int, x float32) { le.PutUint32(r.bytes[4*i:], math.Float32bits(x)) }
