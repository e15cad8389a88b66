package gguf

import (
	"fmt"
	"strings"
)

const (
	maxTensorName = 63 // ggml keeps 64 bytes, with the terminator
	maxDimensions = 4
	// maxWeights keeps every sum of sizes far from overflow, however many tensors a file has.
	maxWeights = 1 << 42
)

// Tensor describes one tensor.
type Tensor struct {
	Name string
	Type Type
	// Shape is in ggml's order: the length of a row comes first.
	Shape []int64
	// Offset counts from the start of the file. Read sets it, and NewWriter ignores it.
	Offset int64
}

// Weights is the number of elements.
func (t Tensor) Weights() int64 {
	weights := int64(1)
	for _, length := range t.Shape {
		weights *= length
	}
	return weights
}

// Size is the number of bytes of data, without padding.
func (t Tensor) Size() int64 { return t.Type.RowSize(t.Weights()) }

// check must pass before Size means anything.
func (t Tensor) check() error {
	switch {
	case t.Name == "" || len(t.Name) > maxTensorName || strings.ContainsRune(t.Name, 0):
		return fmt.Errorf("the tensor name %q is not 1 to %d bytes of text", t.Name, maxTensorName)
	case len(t.Shape) > maxDimensions:
		return fmt.Errorf("tensor %q has %d dimensions, more than %d", t.Name, len(t.Shape), maxDimensions)
	case t.Type.BlockSize() == 0:
		return fmt.Errorf("tensor %q has %w %d", t.Name, ErrUnknownType, uint32(t.Type))
	}
	weights := int64(1)
	for _, length := range t.Shape {
		if length < 1 || length > maxWeights/weights {
			return fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
		}
		weights *= length
	}
	row := int64(1)
	if len(t.Shape) > 0 {
		row = t.Shape[0]
	}
	if row%t.Type.BlockSize() != 0 {
		return fmt.Errorf("tensor %q has rows of %d weights, but %s needs a multiple of %d",
			t.Name, row, t.Type, t.Type.BlockSize())
	}
	return nil
}

// align rounds n up to a multiple of alignment, a power of two.
func align(n, alignment int64) int64 { return (n + alignment - 1) &^ (alignment - 1) }
