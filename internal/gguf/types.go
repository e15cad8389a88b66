// Package gguf reads and writes the GGUF container. It knows the format, and nothing of models.
package gguf

import "fmt"

// Type is a tensor's element type, numbered as ggml numbers it.
type Type uint32

// The types that ggml has. The gaps are types that it has retired.
const (
	F32    Type = 0
	F16    Type = 1
	Q4_0   Type = 2
	Q4_1   Type = 3
	Q5_0   Type = 6
	Q5_1   Type = 7
	Q8_0   Type = 8
	Q8_1   Type = 9
	Q2K    Type = 10
	Q3K    Type = 11
	Q4K    Type = 12
	Q5K    Type = 13
	Q6K    Type = 14
	Q8K    Type = 15
	IQ2XXS Type = 16
	IQ2XS  Type = 17
	IQ3XXS Type = 18
	IQ1S   Type = 19
	IQ4NL  Type = 20
	IQ3S   Type = 21
	IQ2S   Type = 22
	IQ4XS  Type = 23
	I8     Type = 24
	I16    Type = 25
	I32    Type = 26
	I64    Type = 27
	F64    Type = 28
	IQ1M   Type = 29
	BF16   Type = 30
	TQ1_0  Type = 34
	TQ2_0  Type = 35
	MXFP4  Type = 39
	NVFP4  Type = 40
	Q1_0   Type = 41
)

type layout struct {
	name           string
	weights, bytes int64
}

var layouts = map[Type]layout{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, F64: {"F64", 1, 8},
	I8: {"I8", 1, 1}, I16: {"I16", 1, 2}, I32: {"I32", 1, 4}, I64: {"I64", 1, 8},

	Q1_0: {"Q1_0", 128, 18}, Q4_0: {"Q4_0", 32, 18}, Q4_1: {"Q4_1", 32, 20}, Q5_0: {"Q5_0", 32, 22},
	Q5_1: {"Q5_1", 32, 24}, Q8_0: {"Q8_0", 32, 34}, Q8_1: {"Q8_1", 32, 36},

	Q2K: {"Q2_K", 256, 84}, Q3K: {"Q3_K", 256, 110}, Q4K: {"Q4_K", 256, 144},
	Q5K: {"Q5_K", 256, 176}, Q6K: {"Q6_K", 256, 210}, Q8K: {"Q8_K", 256, 292},

	IQ1S: {"IQ1_S", 256, 50}, IQ1M: {"IQ1_M", 256, 56}, IQ2XXS: {"IQ2_XXS", 256, 66},
	IQ2XS: {"IQ2_XS", 256, 74}, IQ2S: {"IQ2_S", 256, 82}, IQ3XXS: {"IQ3_XXS", 256, 98},
	IQ3S: {"IQ3_S", 256, 110}, IQ4NL: {"IQ4_NL", 32, 18}, IQ4XS: {"IQ4_XS", 256, 136},

	TQ1_0: {"TQ1_0", 256, 54}, TQ2_0: {"TQ2_0", 256, 66}, MXFP4: {"MXFP4", 32, 17}, NVFP4: {"NVFP4", 64, 36},
}

// BlockSize is the number of weights in one block, or 0 if the type is unknown.
func (t Type) BlockSize() int64 { return layouts[t].weights }

// TypeSize is the number of bytes in one block, or 0 if the type is unknown.
func (t Type) TypeSize() int64 { return layouts[t].bytes }

// RowSize is the number of bytes that hold so many weights, a whole number of blocks of a known type.
func (t Type) RowSize(weights int64) int64 {
	l := layouts[t]
	return weights / l.weights * l.bytes
}

func (t Type) String() string {
	if l, known := layouts[t]; known {
		return l.name
	}
	return fmt.Sprintf("type %d", uint32(t))
}
