// Package kerneltest gives tests of the kernels guarded memory, random problems and float64 references.
// It does not link llama.cpp, so it is cheap to build for other instruction sets.
package kerneltest

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"sluice/internal/kernels"
)

// NeedKernels skips a test in a build that has none.
func NeedKernels(tb testing.TB) {
	tb.Helper()
	if kernels.ISA() == "none" {
		tb.Skip("this build has no kernels: set CGO_CXXFLAGS to -march=native")
	}
}

// Guarded returns n zeroed elements outside Go's heap. Touching the byte after them faults.
func Guarded[T any](tb testing.TB, n int) []T {
	tb.Helper()
	var zero T
	size, page := n*int(unsafe.Sizeof(zero)), os.Getpagesize()
	end := (size + page - 1) / page * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = unix.Munmap(memory) })
	if err := unix.Mprotect(memory[end:], unix.PROT_NONE); err != nil {
		tb.Fatal(err)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[end-size])), n)
}

// Copy returns a guarded copy of s.
func Copy[T any](tb testing.TB, s []T) []T {
	tb.Helper()
	guarded := Guarded[T](tb, len(s))
	copy(guarded, s)
	return guarded
}

// Scratch returns guarded scratch memory full of NaNs, to expose a kernel that reads what it did not write.
func Scratch(tb testing.TB) []byte {
	tb.Helper()
	scratch := Guarded[byte](tb, kernels.ScratchBytes)
	scratch[0] = 0xff
	for n := 1; n < len(scratch); n *= 2 {
		copy(scratch[n:], scratch[:n])
	}
	return scratch
}
