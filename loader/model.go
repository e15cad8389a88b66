// Package loader finds, checks and reads model files.
package loader

import (
	"maps"
	"regexp"
	"slices"
	"strconv"

	"sluice/internal/gguf"
)

// Model is the checked header of a GGUF model, over all its shards. It holds no file open,
// and is safe for concurrent use.
type Model struct {
	// Paths lists the shards in order. Most models have one.
	Paths []string
	// Arch is llama.cpp's name for the architecture, which is the prefix of most metadata keys.
	Arch    string
	Tensors []Tensor

	meta          map[string]gguf.Value // the first shard's; the others carry none that counts
	headerLengths []int64
}

// Tensor says where one tensor's data lies.
type Tensor struct {
	Name string
	// Type is ggml's number for the element type.
	Type uint32
	// Shape is in ggml's order: the length of a row comes first.
	Shape []int64
	// Shard indexes Model.Paths, and Offset counts from the start of that file.
	Shard        int
	Offset, Size int64
}

// ExpertLayer is one layer's routed experts. Expert e has the bytes of each tensor
// from Offset + e*Size/Experts on.
type ExpertLayer struct {
	Layer, Experts int
	// Tensors are those of gate, up, fused gate and up, and down that the layer has, in the file's order.
	Tensors []Tensor
}

// Uint returns a metadata value that is one bool or one integer, not negative.
func (m *Model) Uint(key string) (uint64, bool) { return m.scalar(key).Uint(0) }

// Float returns a metadata value that is one floating-point number.
func (m *Model) Float(key string) (float64, bool) { return m.scalar(key).Float(0) }

// Text returns a metadata value that is one string.
func (m *Model) Text(key string) (string, bool) { return m.scalar(key).Text(0) }

// Uints returns an array of what Uint takes, or a scalar as an array of one. Otherwise it returns nil.
func (m *Model) Uints(key string) []uint64 {
	var numbers []uint64
	value := m.meta[key]
	for i := range value.Len() {
		n, ok := value.Uint(i)
		if !ok {
			return nil
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// Len returns the length of a metadata array, or 0 if key is not one.
func (m *Model) Len(key string) int {
	if value := m.meta[key]; value.Array {
		return value.Len()
	}
	return 0
}

func (m *Model) scalar(key string) gguf.Value {
	if value := m.meta[key]; !value.Array {
		return value
	}
	return gguf.Value{}
}

// fileTypes names the values of general.file_type as people know them from file names.
var fileTypes = map[uint64]string{
	0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K",
	11: "Q3_K_S", 12: "Q3_K_M", 13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K",
	19: "IQ2_XXS", 20: "IQ2_XS", 21: "Q2_K_S", 22: "IQ3_XS", 23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL", 26: "IQ3_S",
	27: "IQ3_M", 28: "IQ2_S", 29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M", 32: "BF16", 36: "TQ1_0", 37: "TQ2_0", 38: "MXFP4",
}

// Quantization returns the file's own name for its mix of types, such as "Q4_K_M",
// or failing that the type that takes the most bytes.
func (m *Model) Quantization() string {
	if number, ok := m.Uint("general.file_type"); ok && fileTypes[number] != "" {
		return fileTypes[number]
	}
	var commonest uint32
	bytes := map[uint32]int64{}
	for _, t := range m.Tensors {
		if bytes[t.Type] += t.Size; bytes[t.Type] > bytes[commonest] {
			commonest = t.Type
		}
	}
	return gguf.Type(commonest).String()
}

var expertName = regexp.MustCompile(`^blk\.(0|[1-9]\d{0,8})\.ffn_(?:gate|up|down|gate_up)_exps\.weight$`)

// ExpertLayers returns the layers that have routed experts, in ascending order. A dense model has none.
func (m *Model) ExpertLayers() []ExpertLayer {
	byLayer := map[int]ExpertLayer{}
	for _, t := range m.Tensors {
		if match := expertName.FindStringSubmatch(t.Name); match != nil && len(t.Shape) == 3 {
			layer, _ := strconv.Atoi(match[1])
			byLayer[layer] = ExpertLayer{layer, int(t.Shape[2]), append(byLayer[layer].Tensors, t)}
		}
	}
	return slices.SortedFunc(maps.Values(byLayer), func(a, b ExpertLayer) int { return a.Layer - b.Layer })
}
