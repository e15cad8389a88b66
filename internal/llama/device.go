package llama

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"unsafe"

	"sluice/internal/device"
)

// Device is something that ggml computes on.
type Device struct {
	device.Info
	handle *C.struct_ggml_backend_device
}

// Devices lists those of this machine, with the memory that was free before any model was loaded.
var Devices = sync.OnceValues(func() (list []*Device, err error) {
	if err := initialize(); err != nil {
		return nil, err
	}
	for i := range C.ggml_backend_dev_count() {
		if d := describeDevice(C.ggml_backend_dev_get(i)); d != nil {
			list = append(list, d)
		}
	}
	return list, nil
})

// FindDevice returns the device of this name. "auto" is the GPU with the most free memory, or else the CPU.
func FindDevice(name string) (found *Device, err error) {
	list, err := Devices()
	if err != nil {
		return nil, err
	}
	auto := strings.EqualFold(name, "auto")
	for _, d := range list {
		switch {
		case strings.EqualFold(d.Name, name):
			return d, nil
		case !auto || d.Kind == device.Integrated:
		case found == nil || d.Kind == device.GPU && (found.Kind == device.CPU || d.Free > found.Free):
			found = d
		}
	}
	if found == nil {
		return nil, fmt.Errorf("there is no device %q; %s. CUDA needs 'make cuda', and Vulkan 'make libllama'", name, DevicesFound())
	}
	return found, nil
}

// DevicesFound names this machine's devices, for an error.
func DevicesFound() string {
	list, _ := Devices()
	var names []string
	for _, d := range list {
		names = append(names, d.String())
	}
	return "this build finds " + strings.Join(names, ", ")
}

// describeDevice returns nil for helpers of the CPU, such as BLAS.
func describeDevice(handle *C.struct_ggml_backend_device) *Device {
	kind, known := map[uint32]device.Kind{
		C.GGML_BACKEND_DEVICE_TYPE_CPU: device.CPU, C.GGML_BACKEND_DEVICE_TYPE_GPU: device.GPU, C.GGML_BACKEND_DEVICE_TYPE_IGPU: device.Integrated,
	}[C.ggml_backend_dev_type(handle)]
	if !known {
		return nil
	}
	var free, total C.size_t
	C.ggml_backend_dev_memory(handle, &free, &total)
	return &Device{handle: handle, Info: device.Info{
		Name: C.GoString(C.ggml_backend_dev_name(handle)), Description: C.GoString(C.ggml_backend_dev_description(handle)),
		Backend: C.GoString(C.ggml_backend_reg_name(C.ggml_backend_dev_backend_reg(handle))), Kind: kind, Free: int64(free), Total: int64(total),
		MaxBuffer: int64(min(C.ggml_backend_buft_get_max_size(C.ggml_backend_dev_buffer_type(handle)), math.MaxInt64)),
	}}
}

// Bank is slots on a device, for the experts of several layers.
type Bank struct {
	ID, Slots int
	// Memory, which is not Go's, holds the slots if the device computes from it. Otherwise the device allocates.
	Memory    []byte
	SlotBytes int64
}

// UseDevice has a device compute the experts. Each of their tensors must then be placed, before NewContext.
// lookups is the most that a layer makes in one batch.
func (m *Model) UseDevice(d *Device, lookups int) error {
	if !C.sluice_use_device(m.runtime, d.handle, C.int64_t(lookups)) {
		return fmt.Errorf("%s has no memory left: %w", d.Name, complaint())
	}
	return nil
}

// Place puts a tensor's experts in a bank. offset is where each starts within a slot of its Memory.
func (m *Model) Place(tensor string, b Bank, offset int64) error {
	name := C.CString(tensor)
	defer C.free(unsafe.Pointer(name))
	bank := C.struct_sluice_bank{id: C.int(b.ID), slots: C.int64_t(b.Slots), memory: unsafe.Pointer(unsafe.SliceData(b.Memory)), slot_bytes: C.size_t(b.SlotBytes)}
	if !C.sluice_place(m.runtime, name, bank, C.size_t(offset)) {
		return fmt.Errorf("the device did not take %d slots for %s: %w", b.Slots, tensor, complaint())
	}
	return nil
}

// Upload copies one part of an expert into a slot that the device has allocated.
func (m *Model) Upload(layer, part, slot int, expert []byte) {
	C.sluice_upload(m.runtime, C.int(layer), C.int(part), C.int64_t(slot), unsafe.Pointer(&expert[0]))
}

// CanPin reports whether the device uploads faster from memory that it has locked.
func (m *Model) CanPin() bool { return bool(C.sluice_pin(m.runtime, nil, 0)) }

// Pin locks memory, which must have been written to and must outlive the model, and reports whether that worked.
func (m *Model) Pin(memory []byte) bool {
	// ggml does nothing without this.
	return os.Setenv("GGML_CUDA_REGISTER_HOST", "1") == nil && bool(C.sluice_pin(m.runtime, unsafe.Pointer(&memory[0]), C.size_t(len(memory))))
}
