package kerneltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"sluice/internal/kernels"
)

// Format describes how a type stores its weights.
type Format struct {
	Name          string
	Type          kernels.Type
	Values, Bytes int                           // of a block
	weight        func(b []byte, i int) float64 // decodes one weight of a block
	tame          func(b []byte)                // makes a block of arbitrary bytes finite and of moderate size
}

// Formats lists every type that has a kernel.
var Formats = []Format{
	{"Q4_K", kernels.Q4K, 256, 144, q4kWeight, tameHalves(0, 2)},
	{"Q5_K", kernels.Q5K, 256, 176, q5kWeight, tameHalves(0, 2)},
	{"Q6_K", kernels.Q6K, 256, 210, q6kWeight, tameHalves(208)},
	{"Q8_0", kernels.Q80, 32, 34, q8Weight, tameHalves(0)},
	{"Q4_0", kernels.Q40, 32, 18, q4Weight, tameHalves(0)},
	{"Q5_0", kernels.Q50, 32, 22, q5Weight, tameHalves(0)},
	{"MXFP4", kernels.MXFP4, 32, 17, mxfp4Weight, func(b []byte) { b[0] = 122 + b[0]%4 }},
	{"F32", kernels.F32, 1, 4, f32Weight, func(b []byte) { b[3] = b[3]&0x81 | 0x3e }},
	{"F16", kernels.F16, 1, 2, func(b []byte, _ int) float64 { return half(b) }, tameHalves(0)},
	{"BF16", kernels.BF16, 1, 2, bf16Weight, func(b []byte) { b[1] = b[1]&0x81 | 0x3e }},
}

// FormatOf returns the format of a type in Formats.
func FormatOf(t kernels.Type) Format {
	for _, f := range Formats {
		if f.Type == t {
			return f
		}
	}
	panic("no such format")
}

// Size is the number of bytes that n weights take.
func (f Format) Size(n int) int { return n / f.Values * f.Bytes }

// Decode returns the weights in data.
func (f Format) Decode(data []byte) []float64 {
	weights := make([]float64, 0, len(data)/f.Bytes*f.Values)
	for ; len(data) > 0; data = data[f.Bytes:] {
		for i := range f.Values {
			weights = append(weights, f.weight(data, i))
		}
	}
	return weights
}

// Fill fills data with blocks made of the bytes that next gives, but for keeping their factors finite.
func (f Format) Fill(data []byte, next func() byte) {
	for i := range data {
		data[i] = next()
	}
	for ; len(data) > 0; data = data[f.Bytes:] {
		f.tame(data)
	}
}

// Randomize fills data with random blocks, which use every code and scale.
func (f Format) Randomize(data []byte, rng *rand.Rand) {
	f.Fill(data, func() byte { return byte(rng.Uint32()) })
}

// tameHalves brings the F16 numbers at these offsets between 1/128 and 1/32, of either sign.
func tameHalves(offsets ...int) func([]byte) {
	return func(b []byte) {
		for _, at := range offsets {
			b[at+1] = b[at+1]&0x87 | 0x20
		}
	}
}

// Half decodes an F16 number.
func Half(bits uint16) float64 {
	exponent, fraction := int(bits>>10&31), float64(bits&1023)
	sign := 1 - 2*float64(bits>>15)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return sign * math.Inf(1)
	}
	return math.NaN()
}

func half(b []byte) float64 { return Half(binary.LittleEndian.Uint16(b)) }

func f32Weight(b []byte, _ int) float64 {
	return float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))
}

func bf16Weight(b []byte, _ int) float64 { return f32Weight([]byte{0, 0, b[0], b[1]}, 0) }

// nibble reads code i, where each run of `run` bytes holds `run` codes in its low nibbles and as many in its high.
func nibble(b []byte, i, run int) int {
	return int(b[i/(2*run)*run+i%run] >> (i / run % 2 * 4) & 15)
}

func q8Weight(b []byte, i int) float64 { return half(b) * float64(int8(b[2+i])) }
func q4Weight(b []byte, i int) float64 { return half(b) * float64(nibble(b[2:], i, 16)-8) }

func q5Weight(b []byte, i int) float64 {
	return half(b) * float64(nibble(b[6:], i, 16)+int(b[2+i/8]>>(i%8)&1)*16-16)
}

func mxfp4Weight(b []byte, i int) float64 {
	code := nibble(b[1:], i, 16)
	magnitude := [8]float64{0, 0.5, 1, 1.5, 2, 3, 4, 6}[code%8]
	return math.Ldexp(magnitude*float64(1-code/8*2), int(b[0])-127)
}

func q4kWeight(b []byte, i int) float64 { return scaleAndShift(b, i, nibble(b[16:], i, 32)) }

func q5kWeight(b []byte, i int) float64 {
	return scaleAndShift(b, i, nibble(b[48:], i, 32)+int(b[16+i%32]>>(i/32)&1)*16)
}

func scaleAndShift(b []byte, i, code int) float64 {
	s := b[4+i/32%4:]
	scale, shift := s[0]&63, s[4]&63
	if i >= 128 {
		scale, shift = s[8]&15|s[0]>>6<<4, s[8]>>4|s[4]>>6<<4
	}
	return half(b)*float64(scale)*float64(code) - half(b[2:])*float64(shift)
}

func q6kWeight(b []byte, i int) float64 {
	high := int(b[128+i/128*32+i%32] >> (i / 32 % 4 * 2) & 3)
	return half(b[208:]) * float64(int8(b[192+i/16])) * float64(nibble(b, i, 64)+high*16-32)
}
