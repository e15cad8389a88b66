// Package oracle exposes ggml's own CPU kernels, for tests and benchmarks to hold Sluice's against.
package oracle

// #include "oracle.h"
import "C"

import (
	"fmt"
	"unsafe"

	_ "github.com/ollama/ollama/llama/llama.cpp/src" // links ggml

	"sluice/internal/kernels"
)

func init() { C.oracle_init() }

func floats(x []float32) *C.float { return (*C.float)(unsafe.SliceData(x)) }
func chars(b []byte) *C.char      { return (*C.char)(unsafe.Pointer(&b[0])) }

// Quantize converts weights as llama.cpp does when it writes a model.
func Quantize(t kernels.Type, weights []float32) []byte {
	data := make([]byte, C.oracle_size(C.int(t), C.int64_t(len(weights))))
	C.oracle_quantize(C.int(t), floats(weights), unsafe.Pointer(&data[0]), C.int64_t(len(weights)))
	return data
}

// Dequantize returns the first n weights in data.
func Dequantize(t kernels.Type, data []byte, n int) []float32 {
	weights := make([]float32, n)
	C.oracle_dequantize(C.int(t), unsafe.Pointer(&data[0]), floats(weights), C.int64_t(n))
	return weights
}

// Prepare converts tokens to the form that ggml multiplies weights of type t by.
func Prepare(t kernels.Type, x []float32) []byte {
	inputs := make([]byte, C.oracle_size(C.oracle_input_type(C.int(t)), C.int64_t(len(x))))
	C.oracle_prepare(C.int(t), floats(x), unsafe.Pointer(&inputs[0]), C.int64_t(len(x)))
	return inputs
}

// Multiply fills outputs, packed by token, with one vec_dot for each row and prepared token.
func Multiply(t kernels.Type, weights []byte, k, rows int, inputs []byte, outputs []float32) {
	C.oracle_multiply(C.int(t), chars(weights), C.int64_t(k), C.int64_t(rows), chars(inputs),
		C.int64_t(len(outputs)/rows), floats(outputs))
}

// Attend fills a.Outputs with ggml's flash attention. Keys and values must be packed and of one width.
func Attend(a kernels.Attention) error {
	status := C.oracle_attend(C.int(a.Type), C.int64_t(a.KeyWidth), C.int64_t(a.Heads), C.int64_t(a.Tokens),
		C.int64_t(a.Cells), C.float(a.Scale), floats(a.Queries), unsafe.Pointer(&a.Keys[0]), unsafe.Pointer(&a.Values[0]),
		(*C.uint16_t)(&a.Mask[0]), floats(a.Sinks), floats(a.Outputs))
	if status != 0 {
		return fmt.Errorf("ggml's attention failed with status %d", status)
	}
	return nil
}
