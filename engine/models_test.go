package engine

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/gguf"
	"sluice/internal/llama"
	"sluice/internal/synth"
)

// modelDir holds the models that tests share. A test that changes one makes its own.
var modelDir string

func TestMain(m *testing.M) {
	modelDir = must(os.MkdirTemp("", "sluice-engine-"))
	defer os.RemoveAll(modelDir)
	m.Run()
}

func sharedModel(name string, write func(path string) error) string {
	path := filepath.Join(modelDir, name+".gguf")
	if _, err := os.Stat(path); err != nil {
		check(write(path))
	}
	return path
}

func model(kind synth.Kind) string {
	return sharedModel(string(kind), func(path string) error { return synth.Write(path, kind) })
}

// editedModel is a model whose header has been changed. A tensor that shrinks keeps its first bytes.
func editedModel(name string, kind synth.Kind, edit func(meta map[string]any, tensors []gguf.Tensor) []gguf.Tensor) string {
	return sharedModel(name, func(path string) error {
		source := must(os.ReadFile(model(kind)))
		header, meta := must(gguf.Read(bytes.NewReader(source))), map[string]any{}
		for key, value := range header.Meta {
			meta[key] = value
		}
		tensors := edit(meta, header.Tensors)
		var list []gguf.KV
		for key, value := range meta {
			list = append(list, gguf.KV{Key: key, Value: value})
		}
		var out bytes.Buffer
		w := must(gguf.NewWriter(&out, list, slices.Clone(tensors)))
		for _, t := range tensors {
			must(w.Write(source[t.Offset:][:t.Size()]))
		}
		check(w.Close())
		return os.WriteFile(path, out.Bytes(), 0o600)
	})
}

// unfusedModel is a qwen3moe turned into a smallthinker, whose ReGLU experts are computed a tensor at a time.
func unfusedModel() string {
	return editedModel("unfused", synth.Mixed, func(meta map[string]any, tensors []gguf.Tensor) []gguf.Tensor {
		for key, value := range meta {
			if rest, found := strings.CutPrefix(key, "qwen3moe."); found {
				meta["smallthinker."+rest] = value
				delete(meta, key)
			}
		}
		meta["general.architecture"], meta["smallthinker.expert_gating_func"] = "smallthinker", 1
		return slices.DeleteFunc(tensors, func(t gguf.Tensor) bool {
			return strings.Contains(t.Name, "attn_q_norm") || strings.Contains(t.Name, "attn_k_norm")
		})
	})
}

// steadyModel has only as many experts as a token uses, so no last bit can tip a router's choice.
func steadyModel(kind synth.Kind) string {
	const experts = 4
	return editedModel("steady-"+string(kind), kind, func(meta map[string]any, tensors []gguf.Tensor) []gguf.Tensor {
		for key := range meta {
			if strings.HasSuffix(key, ".expert_count") {
				meta[key] = experts
			}
		}
		for _, t := range tensors {
			if strings.Contains(t.Name, "_exps.") || strings.Contains(t.Name, "ffn_gate_inp.weight") || strings.Contains(t.Name, "ffn_gate_inp.bias") {
				t.Shape[len(t.Shape)-1] = experts
			}
		}
		return tensors
	})
}

// eachState runs a test on each kind of state: full attention, a sliding window, and recurrence.
func eachState(t *testing.T, test func(t *testing.T, path string)) {
	for _, kind := range runnable(synth.Shared, synth.GPTOSS, synth.Hybrid) {
		t.Run(string(kind), func(t *testing.T) { test(t, steadyModel(kind)) })
	}
}

// runnable adds the newer kinds of model, if this build has them.
func runnable(kinds ...synth.Kind) []synth.Kind {
	if llama.Bundled {
		return kinds
	}
	return append(kinds, synth.NewerKinds()...)
}
