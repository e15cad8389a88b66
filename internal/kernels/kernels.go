// Package kernels links the CPU kernels that kernels.h declares.
package kernels

// #cgo CXXFLAGS: -std=c++17 -O3
// #include "kernels.h"
import "C"
