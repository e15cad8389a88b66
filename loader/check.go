package loader

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sluice/internal/gguf"
)

// check refuses what would make llama.cpp abort, divide by zero or read out of bounds, whether at load
// or at the first request. What llama.cpp reports as an error by itself, such as a missing tensor or an
// unknown architecture, is mostly left to it, so that a newer llama.cpp can load newer models.
func (m *Model) check() error {
	if m.Arch == "" {
		return damaged(m.Paths[0], errors.New("general.architecture is missing or not a string"))
	}
	if len(m.Tensors) == 0 {
		return fmt.Errorf("%s: the file has no tensors, so it is at most a vocabulary; give the model's own GGUF", m.Paths[0])
	}
	// Each step relies on those before it.
	for _, step := range []func() error{
		m.checkCounts, m.checkOtherValues, m.checkAttention, m.checkRouting, m.checkExpertTensors,
		m.checkRecurrence, m.checkVocabulary, m.checkEmbedding,
	} {
		if err := step(); err != nil {
			return damaged(m.Paths[0], err)
		}
	}
	for _, t := range m.Tensors {
		if err := cmp.Or(checkType(t), checkLayout(t)); err != nil {
			return damaged(m.Paths[t.Shard], err)
		}
	}
	return nil
}

// key is the full name of one of the architecture's keys.
func (m *Model) key(name string) string { return m.Arch + "." + name }

// count returns one of the architecture's checked counts for a layer, or otherwise if the file has none.
func (m *Model) count(name string, layer int, otherwise int64) int64 {
	value := m.meta[m.key(name)]
	if !value.Array {
		layer = 0
	}
	if n, ok := value.Uint(layer); ok {
		return int64(n)
	}
	return otherwise
}

// param returns one of the architecture's checked counts, or 0 if the file has none.
func (m *Model) param(name string) int64 { return m.count(name, 0, 0) }

// expect checks the type of a key, if the file has it.
func (m *Model) expect(key string, types ...string) error {
	if value, set := m.meta[key]; set && !slices.Contains(types, value.TypeName()) {
		return fmt.Errorf("%s has type %s and should have type %s", key, value.TypeName(), types[0])
	}
	return nil
}

func (m *Model) checkEmbedding() error {
	want := []int64{m.param("embedding_length"), int64(m.Len(tokensKey))}
	for _, t := range m.Tensors {
		if t.Name == "token_embd.weight" && !slices.Equal(t.Shape, want) {
			return fmt.Errorf("tensor %q has shape %v, but the metadata gives a width of %d and %d tokens",
				t.Name, t.Shape, want[0], want[1])
		}
	}
	return nil
}

func checkLayout(t Tensor) error {
	const alignment = 32 // what ggml asserts of a mapped tensor, whatever general.alignment says
	if t.Offset%alignment != 0 {
		return fmt.Errorf("tensor %q is not aligned to %d bytes", t.Name, alignment)
	}
	// llama.cpp tries these in an operation before it looks at their shapes.
	if len(t.Shape) > 2 && (strings.HasSuffix(t.Name, ".ssm_conv1d.weight") || strings.HasSuffix(t.Name, ".ssm_a")) {
		return fmt.Errorf("tensor %q has shape %v and must be a matrix", t.Name, t.Shape)
	}
	return nil
}

// elementwise matches the tensors that go to operations which ggml has for F32 alone.
var elementwise = regexp.MustCompile(
	`^(blk\.\d+\.)?(\w+\.bias|\w*norm\.weight|ssm_[ad]|(attn_sinks|ssm_conv1d|shortconv\.conv|rope_f\w+)\.weight)$`)

func checkType(t Tensor) error {
	switch typ := gguf.Type(t.Type); typ {
	case gguf.F32:
	case gguf.Q8_1, gguf.Q8K, gguf.I8, gguf.I16, gguf.I32, gguf.I64, gguf.F64:
		return fmt.Errorf("tensor %q has type %s, in which ggml cannot use weights", t.Name, typ)
	default:
		if elementwise.MatchString(t.Name) {
			return fmt.Errorf("tensor %q has type %s and must be F32", t.Name, typ)
		}
	}
	return nil
}
