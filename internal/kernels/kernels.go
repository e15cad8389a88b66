// Package kernels holds Sluice's CPU kernels. Importing it links the C functions in kernels.h, which the engine
// calls from ggml's threads. The Go functions serve tests and benchmarks, and trust the sizes they are given.
package kernels

// #cgo CXXFLAGS: -std=c++17 -O3 -fno-exceptions
// #include "kernels.h"
import "C"

import (
	"runtime"
	"unsafe"
)

// Type is one of ggml's type numbers.
type Type int

// The types that have kernels.
const (
	F32   Type = 0
	F16   Type = 1
	Q40   Type = 2
	Q50   Type = 6
	Q80   Type = 8
	Q4K   Type = 12
	Q5K   Type = 13
	Q6K   Type = 14
	BF16  Type = 30
	MXFP4 Type = 39
)

// ScratchBytes is the size of the scratch memory that a kernel needs, aligned to 64 bytes.
const ScratchBytes = C.SLUICE_SCRATCH_BYTES

// ISA names the instruction set that the kernels were compiled for, or is "none".
func ISA() string { return C.GoString(C.sluice_kernel_isa()) }

// InputBytes is the size of one token's prepared input for rows of k weights, or 0 if they have no kernel.
func InputBytes(t Type, k int) int {
	format := C.sluice_input_format(C.int(t), C.int64_t(k))
	if format == 0 {
		return 0
	}
	return int(C.sluice_input_bytes(format, C.int64_t(k)))
}

// PrepareInput converts one token's values into input, which is aligned to 64 bytes.
func PrepareInput(t Type, x []float32, input []byte) {
	k := C.int64_t(len(x))
	C.sluice_prepare_input(C.sluice_input_format(C.int(t), k), (*C.float)(&x[0]), unsafe.Pointer(&input[0]), k)
}

// Product is a call of sluice_matmul. Inputs and Outputs point at each token's first element, outside Go's heap.
type Product struct {
	Type           Type
	Weights        []byte
	K, First, Rows int
	Inputs         []*byte
	Outputs        []*float32
}

// Run computes the product.
func (p Product) Run(scratch []byte) {
	C.sluice_matmul(C.int(p.Type), unsafe.Pointer(&p.Weights[0]), C.int64_t(p.K), C.int64_t(p.First), C.int64_t(p.Rows),
		(*unsafe.Pointer)(unsafe.Pointer(&p.Inputs[0])), (**C.float)(unsafe.Pointer(&p.Outputs[0])),
		C.int64_t(len(p.Inputs)), unsafe.Pointer(&scratch[0]))
}

// Attention is a call of sluice_attend. Queries and Outputs are packed by token and then head, and Mask by token.
type Attention struct {
	Type                   Type
	KeyWidth, ValueWidth   int
	KVHeads                int // 0 means 1
	Heads, Tokens, Cells   int // Heads counts the query heads of all KVHeads
	Scale                  float32
	Queries, Outputs       []float32
	Keys, Values           []byte
	KeyStride, ValueStride int
	Mask                   []uint16
	Sinks                  []float32 // may be nil
}

// Supported reports whether there is a kernel for this type and shape.
func (a Attention) Supported() bool {
	return bool(C.sluice_attention_supported(C.int(a.Type), C.int64_t(a.KeyWidth), C.int64_t(a.ValueWidth), C.int64_t(a.Heads)))
}

// Run computes the outputs.
func (a Attention) Run(scratch []byte) {
	var pins runtime.Pinner
	defer pins.Unpin()
	C.sluice_attend(a.call(&pins), unsafe.Pointer(&scratch[0]))
}

// HasRuns reports whether Run computes any tokens together.
func (a Attention) HasRuns() bool {
	var pins runtime.Pinner
	defer pins.Unpin()
	return bool(C.sluice_attention_has_runs(a.call(&pins)))
}

// PartialFloats is the room that RunInParts needs.
func (a Attention) PartialFloats() int {
	return a.Heads * C.SLUICE_ATTENTION_PARTS * (C.SLUICE_PARTIAL_HEADER + a.ValueWidth)
}

// RunInParts computes the outputs as threads would, one part of a token at a time. It returns the number of parts in all.
func (a Attention) RunInParts(partials []float32, scratch []byte) (total int) {
	var pins runtime.Pinner
	defer pins.Unpin()
	call := a.call(&pins)
	for token := range C.int64_t(a.Tokens) {
		parts := C.sluice_attention_parts(call, token)
		for part := range parts {
			C.sluice_attend_part(call, token, part, (*C.float)(&partials[0]), unsafe.Pointer(&scratch[0]))
		}
		for head := range a.Heads {
			C.sluice_join_parts(call, token, C.int64_t(head), parts, (*C.float)(&partials[head*int(parts)*(C.SLUICE_PARTIAL_HEADER+a.ValueWidth)]))
		}
		total += int(parts)
	}
	return total
}

func (a Attention) call(pins *runtime.Pinner) *C.struct_sluice_attention {
	return &C.struct_sluice_attention{
		kv_type:             C.int(a.Type),
		key_width:           C.int64_t(a.KeyWidth),
		value_width:         C.int64_t(a.ValueWidth),
		kv_heads:            C.int64_t(max(a.KVHeads, 1)),
		heads:               C.int64_t(a.Heads / max(a.KVHeads, 1)),
		tokens:              C.int64_t(a.Tokens),
		cells:               C.int64_t(a.Cells),
		scale:               C.float(a.Scale),
		queries:             (*C.float)(pin(pins, a.Queries)),
		query_token_stride:  C.size_t(4 * a.KeyWidth * a.Heads),
		query_head_stride:   C.size_t(4 * a.KeyWidth),
		keys:                pin(pins, a.Keys),
		values:              pin(pins, a.Values),
		key_stride:          C.size_t(a.KeyStride),
		value_stride:        C.size_t(a.ValueStride),
		mask:                (*C.uint16_t)(pin(pins, a.Mask)),
		mask_stride:         C.size_t(2 * a.Cells),
		sinks:               (*C.float)(pin(pins, a.Sinks)),
		outputs:             (*C.float)(pin(pins, a.Outputs)),
		output_token_stride: C.size_t(4 * a.ValueWidth * a.Heads),
		output_head_stride:  C.size_t(4 * a.ValueWidth),
	}
}

func pin[T any](pins *runtime.Pinner, s []T) unsafe.Pointer {
	if len(s) == 0 {
		return nil
	}
	pins.Pin(&s[0])
	return unsafe.Pointer(&s[0])
}
