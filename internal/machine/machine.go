// Package machine reports what the computer offers a process: memory, cores, vector
// instructions and bandwidth. It runs on Linux and macOS, and changes no system setting.
package machine

import (
	"runtime"
	"time"

	"golang.org/x/sys/cpu"
)

// Usage is what the kernel has counted for one process.
type Usage struct {
	// Resident and Peak are bytes in RAM, mapped files included. On macOS, Peak is the larger
	// of Resident and the highest physical footprint, which leaves mapped files out.
	Resident, Peak int64
	// CPU is user and system time over all threads.
	CPU time.Duration
	// ReadBytes came from storage, and not from the page cache.
	ReadBytes int64
}

// VectorFeatures lists the vector instructions that the CPU has, whatever this build uses.
func VectorFeatures() []string {
	x86, arm := cpu.X86, cpu.ARM64
	arm64 := runtime.GOARCH == "arm64"
	var names []string
	for _, feature := range []struct {
		name    string
		present bool
	}{
		{"avx", x86.HasAVX},
		{"avx2", x86.HasAVX2},
		{"fma", x86.HasFMA},
		{"avx512", x86.HasAVX512F && x86.HasAVX512BW},
		{"vnni", x86.HasAVX512VNNI || x86.HasAVXVNNI},
		{"bf16", x86.HasAVX512BF16},
		{"amx", x86.HasAMXInt8},
		{"neon", arm64},
		{"dotprod", arm.HasASIMDDP || arm64 && runtime.GOOS == "darwin"},
		{"i8mm", arm.HasI8MM},
		{"sve", arm.HasSVE},
	} {
		if feature.present {
			names = append(names, feature.name)
		}
	}
	return names
}
