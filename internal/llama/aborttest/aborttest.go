// Package aborttest fails one of ggml's assertions, which no request or file is known to do.
package aborttest

// void ggml_abort(const char *file, int line, const char *format, ...);
// static void fail(void) { ggml_abort("aborttest.c", 1, "an assertion failed on purpose"); }
import "C"

import _ "sluice/internal/llama" // links ggml

// Cause is part of what ggml reports.
const Cause = "an assertion failed on purpose"

// Abort does not return.
func Abort() { C.fail() }
