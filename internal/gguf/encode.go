package gguf

import (
	"math"
	"slices"

	"github.com/x448/float16"
)

// AppendF32 appends weights as F32.
func AppendF32(to []byte, weights []float32) []byte {
	to = slices.Grow(to, 4*len(weights))
	for _, w := range weights {
		to = le.AppendUint32(to, math.Float32bits(w))
	}
	return to
}

// AppendF16 appends weights as F16, rounded to nearest even.
func AppendF16(to []byte, weights []float32) []byte {
	to = slices.Grow(to, 2*len(weights))
	for _, w := range weights {
		to = le.AppendUint16(to, float16.Fromfloat32(w).Bits())
	}
	return to
}

// AppendQ8_0 appends weights, a multiple of 32 of them, as Q8_0. It rounds as ggml's reference does.
func AppendQ8_0(to []byte, weights []float32) []byte {
	to = slices.Grow(to, int(Q8_0.RowSize(int64(len(weights)))))
	for block := range slices.Chunk(weights, 32) {
		var largest uint32 // without their signs, floats order as their bits do
		for _, w := range block {
			largest = max(largest, math.Float32bits(w)&^(1<<31))
		}
		scale, inverse := math.Float32frombits(largest)/127, float32(0)
		if scale != 0 {
			inverse = 1 / scale
		}
		to = le.AppendUint16(to, float16.Fromfloat32(scale).Bits())
		for _, w := range block {
			scaled := float64(w * inverse)
			to = append(to, byte(int32(scaled+math.Copysign(0.5, scaled))))
		}
	}
	return to
}
