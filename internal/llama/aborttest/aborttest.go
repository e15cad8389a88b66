// Package aborttest brings about the faults that stop llama.cpp, at a moment of a test's choosing.
package aborttest

// void ggml_abort(const char *file, int line, const char *format, ...);
// static void fail(void) { ggml_abort("aborttest.c", 1, "an assertion failed on purpose"); }
// static void touch(void *address) { *(volatile char *)address; }
import "C"

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	_ "sluice/internal/llama" // links ggml
)

// Fault is one way of stopping.
type Fault struct {
	// Happen does not return.
	Happen func()
	// Cause is how the report of it begins.
	Cause string
}

// Faults has each by name.
var Faults = map[string]Fault{
	"assertion": {func() { C.fail() }, "an assertion failed on purpose"},
	"bus-error": {readPastTheEnd, "a bus error"},
}

func readPastTheEnd() {
	empty, err := os.CreateTemp("", "")
	if err != nil {
		panic(err)
	}
	_ = os.Remove(empty.Name())
	mapping, err := unix.Mmap(int(empty.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	C.touch(unsafe.Pointer(unsafe.SliceData(mapping)))
}
