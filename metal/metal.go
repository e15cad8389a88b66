// Package metal holds what an Apple GPU needs of the expert pool. It has never run on a Mac.
package metal

import (
	"sluice/internal/bytesize"
	"sluice/internal/device"
)

const (
	// maxSlots is half of a threadgroup. The batched product has a thread for each slot, and a pipeline
	// may allow fewer than 1024. It also starts a threadgroup for each slot, used or not.
	maxSlots = 512
	// threadgroupBytes must hold two bytes for each slot and chosen expert.
	threadgroupBytes = 32 * 1024
	// driverBytes allows for the compiled shaders and command buffers.
	driverBytes = 192 * bytesize.MiB
)

// Owns reports whether a device is Metal's. Its name has changed between versions of ggml.
func Owns(d device.Info) bool { return d.Backend == "Metal" || d.Backend == "MTL" }

// Rules says how to use the device on a machine with this much RAM, for a model that chooses used experts.
// fusesRouter says that ggml computes a router in one kernel, which a stop would cut in two.
func Rules(d device.Info, ram int64, used int, fusesRouter bool) device.Rules {
	// Free is what is left of the recommended working set. It is wired, so the system must keep enough beside it.
	system := max(2*bytesize.GiB, ram/16)
	return device.Rules{
		Budget: min(d.Free-driverBytes, ram-system), Driver: driverBytes, SharesRAM: true, Mapped: true, SkipsStops: !fusesRouter,
		MaxSlots: min(maxSlots, threadgroupBytes/(2*max(used, 1))),
		// A buffer is rounded up to whole pages.
		MaxBankBytes: d.MaxBuffer - bytesize.MiB,
	}
}
