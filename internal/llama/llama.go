// Package llama is the only binding to llama.cpp. Callers see Go types, and check input before it gets here.
package llama

/*
#cgo CXXFLAGS: -std=c++17 -Wall
#cgo linux LDFLAGS: -ldl
#cgo CPPFLAGS: -I${SRCDIR}/../kernels
#include "shim.h"
#include "kernels.h"
*/
import "C"

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"

	_ "sluice/internal/kernels" // links kernels.h
)

// Token is an index into a vocabulary.
type Token = int32

var initialize = sync.OnceValue(func() error {
	if err := checkVersion(); err != nil {
		return err
	}
	if !C.sluice_init() {
		return errors.New("the installed llama.cpp is laid out in a way that Sluice does not know; use the default build, from 'make'")
	}
	loadModules()
	return nil
})

// Vectorized reports whether ggml was compiled with the vector instructions that it needs to be fast.
func Vectorized() bool { return initialize() == nil && bool(C.sluice_vectorized()) }

// Kernels names the instruction set of Sluice's own kernels.
func Kernels() string { return C.GoString(C.sluice_kernel_isa()) }

// complaints holds what llama.cpp last logged as errors, which is the only place where it gives causes.
var complaints struct {
	sync.Mutex
	lines []string
}

//export sluiceLog
func sluiceLog(level C.int, text *C.char) {
	if level != C.GGML_LOG_LEVEL_ERROR && !slog.Default().Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	line := strings.TrimSpace(C.GoString(text))
	slog.Debug("llama.cpp", "line", line)
	if level == C.GGML_LOG_LEVEL_ERROR {
		complaints.Lock()
		defer complaints.Unlock()
		if _, cause, found := strings.Cut(line, ": "); found {
			line = cause
		}
		complaints.lines = append(complaints.lines[max(0, len(complaints.lines)-2):], line)
	}
}

// complaint takes the errors logged since the last call.
func complaint() error {
	complaints.Lock()
	defer complaints.Unlock()
	lines := complaints.lines
	complaints.lines = nil
	if len(lines) == 0 {
		return errors.New("llama.cpp gave no reason")
	}
	return errors.New(strings.Join(lines, "; "))
}
