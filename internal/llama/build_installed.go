//go:build libllama

package llama

/*
#cgo pkg-config: llama
#cgo CPPFLAGS: -DSLUICE_LIBLLAMA
#include "shim.h"
#ifndef SLUICE_HEADER_BYTES
#define SLUICE_HEADER_BYTES 0
#endif
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"sluice/internal/gguf"
)

// Bundled says that this is the llama.cpp of Ollama's module, and not an installed one.
const Bundled = false

// Build names the llama.cpp that is linked. State saved by another is not read.
func Build() string {
	return "libllama-" + C.GoString(C.ggml_version()) + "-" + C.GoString(C.ggml_commit())
}

// header is the llama.h that the Makefile built against.
var header string

func checkVersion() error {
	if info, err := os.Stat(header); err == nil && info.Size() != C.SLUICE_HEADER_BYTES {
		return errors.New("the installed llama.cpp has changed since Sluice was built; run 'make libllama' again")
	}
	return nil
}

// checkThreads refuses settings under which OpenMP may start fewer threads than the kernels divide their work for.
func checkThreads(threads int) error {
	if limit, err := strconv.Atoi(strings.TrimSpace(os.Getenv("OMP_THREAD_LIMIT"))); err == nil && limit > 0 && limit < threads {
		return fmt.Errorf("OMP_THREAD_LIMIT is %d, and %d threads are needed; unset it, or lower --threads", limit, threads)
	}
	if threads > 1 && strings.EqualFold(strings.TrimSpace(os.Getenv("OMP_DYNAMIC")), "true") {
		return errors.New("OMP_DYNAMIC lets the number of threads change; unset it")
	}
	return nil
}

func loadModules() {}

// tune sets what llama.cpp reads from the environment as it makes a context. Later versions give attention
// lists of cells, which suit GPUs; Sluice's kernel takes the plain mask, and skips what that hides.
func tune(ownAttention bool) {
	if ownAttention {
		_ = os.Setenv("LLAMA_KV_ROWS_DISABLE", "1")
	} else {
		_ = os.Unsetenv("LLAMA_KV_ROWS_DISABLE")
	}
}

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
	model, err := Load([]string{file.Name()}, ModelOptions{Plain: true})
	if err == nil {
		model.Close()
	}
	return err == nil || !strings.Contains(err.Error(), "model architecture")
}
