// Package synth writes models with made-up weights: small ones for tests, and one of full size
// for measurements. The same arguments always give the same bytes.
package synth

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/gguf"
)

// Kind names a small random model. Each has 4 layers and a trained context of 32768 tokens.
// All but Dense use 4 of 16 experts, and every expert moves the logits.
type Kind string

// The small models.
const (
	// Qwen3MoE is Q8_0 throughout, and its experts are whole 4096-byte pages.
	Qwen3MoE Kind = "qwen3moe"
	// Mixed is a qwen3moe with Q4_K experts, Q6_K downs in two layers, and one layer of Q5_0.
	Mixed Kind = "mixed"
	// GPTOSS has MXFP4 experts that are not whole pages, biases, attention sinks and a sliding window of 32.
	GPTOSS Kind = "gpt-oss"
	// Shared is a deepseek with a dense first layer and shared experts.
	Shared Kind = "shared"
	// Dense is a llama.
	Dense Kind = "dense"
	// Hybrid is a qwen3next: three recurrent layers, then one of attention.
	Hybrid Kind = "hybrid"
	// Qwen35MoE is Qwen3.6's architecture: like Hybrid, with gate and up experts in one tensor.
	Qwen35MoE Kind = "qwen35moe"
	// Gemma4 has windows of 32 in three layers, wider heads in the fourth, and GELU experts beside a dense network.
	Gemma4 Kind = "gemma4"
)

// NewerKinds lists the small models that only an installed llama.cpp runs.
func NewerKinds() []Kind { return []Kind{Qwen35MoE, Gemma4} }

// Kinds lists the small models that every build runs.
func Kinds() []Kind { return []Kind{Qwen3MoE, Mixed, GPTOSS, Shared, Dense, Hybrid} }

// New lays out a small model.
func New(kind Kind) (*Model, error) {
	build, known := builders[kind]
	if !known {
		return nil, fmt.Errorf("there is no synthetic model %q; choose one of %v", kind, append(Kinds(), NewerKinds()...))
	}
	m := build()
	m.set("general.name", "synthetic-"+string(kind))
	return m, nil
}

// Write writes a small model to path, replacing any file there.
func Write(path string, kind Kind) error {
	m, err := New(kind)
	if err != nil {
		return err
	}
	return m.Save(context.Background(), path, nil)
}

// WriteSplit writes a small model as shards named after path, as in model-00001-of-00003.gguf,
// and returns the path of the first. A layer's tensors may lie in different shards.
func WriteSplit(path string, kind Kind, shards int) (first string, err error) {
	m, err := New(kind)
	if err != nil {
		return "", err
	}
	if shards < 1 || shards > len(m.tensors) {
		return "", fmt.Errorf("%s can have 1 to %d shards, not %d", kind, len(m.tensors), shards)
	}
	name := func(i int) string {
		return fmt.Sprintf("%s-%05d-of-%05d.gguf", strings.TrimSuffix(path, ".gguf"), i+1, shards)
	}
	for i := range shards {
		shard := Model{
			meta: []gguf.KV{
				{Key: "split.no", Value: uint16(i)},
				{Key: "split.count", Value: uint16(shards)},
				{Key: "split.tensors.count", Value: int32(len(m.tensors))},
			},
			tensors: m.tensors[i*len(m.tensors)/shards : (i+1)*len(m.tensors)/shards],
		}
		if i == 0 {
			shard.meta = slices.Concat(m.meta, shard.meta)
		}
		if err := shard.Save(context.Background(), name(i), nil); err != nil {
			return "", err
		}
	}
	return name(0), nil
}
