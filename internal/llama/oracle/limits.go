package oracle

// #cgo CXXFLAGS: -std=c++17
// #include "oracle.h"
import "C"

import "unsafe"

// AskHugePages asks the system to back memory, which is mapped but untouched, with huge pages.
func AskHugePages(memory []byte) {
	C.oracle_ask_huge_pages(unsafe.Pointer(&memory[0]), C.size_t(len(memory)))
}

// Read reads memory in order, with the kernels' widest loads. It does nothing in a build without kernels.
func Read(memory []byte) { C.oracle_read(chars(memory), C.size_t(len(memory))) }

// DotProducts runs the kernels' 8-bit dot product in registers, and returns how many multiply-adds that was.
func DotProducts(rounds int) int { return int(C.oracle_dot_products(C.int64_t(rounds))) }
