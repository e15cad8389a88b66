//go:build libllama

package llama

/*
#cgo pkg-config: llama
#cgo CPPFLAGS: -DSLUICE_LIBLLAMA
#cgo linux LDFLAGS: -ldl
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"os"
	"strings"

	"sluice/internal/gguf"
)

// Bundled says that this is the llama.cpp of Ollama's module, and not an installed one.
const Bundled = false

// Build names the llama.cpp that is linked. State saved by another is not read.
func Build() string {
	return "libllama-" + C.GoString(C.ggml_version()) + "-" + C.GoString(C.ggml_commit())
}

func loadModules() {}

// Supports reports whether this llama.cpp knows an architecture. It has no call for that, so it is
// shown a model that has nothing else.
func Supports(architecture string) bool {
	file, err := os.CreateTemp("", "sluice-*.gguf")
	if err != nil {
		return true // loading will tell
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if w, err := gguf.NewWriter(file, []gguf.KV{{Key: "general.architecture", Value: architecture}}, nil); err != nil || w.Close() != nil {
		return true
	}
	model, err := Load([]string{file.Name()}, ModelOptions{})
	if err == nil {
		model.Close()
	}
	return err == nil || !strings.Contains(err.Error(), "model architecture")
}
