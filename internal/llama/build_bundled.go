//go:build !libllama

package llama

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	_ "github.com/ollama/ollama/llama/llama.cpp/src" // compiles and links llama.cpp and ggml
)

// Bundled says that this is the llama.cpp of Ollama's module, and not an installed one.
const Bundled = true

// Build names the llama.cpp that is linked. State saved by another is not read.
func Build() string { return "ollama-v0.17.4" }

func checkVersion() error { return nil }

func checkThreads(int) error { return nil }

func tune(bool) {}

// loadModules loads the back end that 'make cuda' puts beside the binary, and 'make install' in lib.
func loadModules() {
	binary, err := os.Executable()
	if err != nil {
		return
	}
	for _, dir := range []string{".", "../lib/sluice"} {
		path := filepath.Join(filepath.Dir(binary), dir, "libggml-cuda.so")
		if _, err := os.Stat(path); err != nil {
			continue
		}
		text := C.CString(path)
		defer C.free(unsafe.Pointer(text))
		if !C.sluice_load_module(text) {
			slog.Warn("the CUDA back end did not load; check the NVIDIA driver", "file", path, "cause", complaint())
		}
		return
	}
}

// Supports reports whether this llama.cpp generates text with an architecture.
func Supports(architecture string) bool {
	return slices.Contains(strings.Fields(architectures), architecture)
}

const architectures = `afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bitnet bloom chameleon chatglm
codeshell cogvlm cohere2 command-r dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone exaone4 falcon
falcon-h1 gemma gemma2 gemma3 gemma3n glm4 glm4moe gpt-oss gpt2 gptneox granite granitehybrid granitemoe grok grovemoe
hunyuan-dense hunyuan-moe internlm2 jais jamba lfm2 lfm2moe llama llama4 mamba mamba2 minicpm minicpm3 minimax-m2
mistral3 mpt nemotron nemotron_h nemotron_h_moe olmo olmo2 olmoe openelm orion pangu-embedded phi2 phi3 phimoe plamo
plamo2 plm qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3next qwen3vl qwen3vlmoe refact rwkv6 rwkv6qwen2 rwkv7
seed_oss smallthinker smollm3 solar stablelm starcoder starcoder2 xverse`
