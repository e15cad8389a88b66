// Package cuda holds what a GPU that experts are copied to needs of the expert pool: NVIDIA's, and those
// behind Vulkan. It has never run on either.
package cuda

import (
	"fmt"

	"sluice/internal/bytesize"
	"sluice/internal/device"
)

const (
	// margin is left for cuBLAS, ggml's own pool of temporaries, and the desktop.
	margin = 768 * bytesize.MiB
	// driverBytes allows for the libraries and kernels in the machine's memory.
	driverBytes = 512 * bytesize.MiB
	// The batched product starts blocks for each slot, used or not.
	maxSlots = 1024
	// Some kernels index a tensor with 32 bits.
	maxBankBytes = 2*bytesize.GiB - 1
)

// Rules says how to use a device on a machine with this much RAM. vram is the most to take of its memory, or 0 for all that is free.
func Rules(d device.Info, ram, vram int64) (device.Rules, error) {
	if vram > d.Free {
		return device.Rules{}, fmt.Errorf("--vram is %s, but %s has %s free", bytesize.Format(vram), d.Name, bytesize.Format(d.Free))
	}
	if vram == 0 {
		vram = d.Free - min(margin, d.Free/4)
	}
	// CUDA calls Jetson and DGX Spark ordinary GPUs, but gives the machine's memory as theirs.
	unified := max(d.Total-ram, ram-d.Total) < ram/256
	return device.Rules{
		Budget: vram, Driver: driverBytes, SharesRAM: unified || d.Kind == device.Integrated,
		MaxSlots: maxSlots, MaxBankBytes: min(d.MaxBuffer, maxBankBytes),
	}, nil
}
