// Package pages manages address space that takes memory only where it has been written.
package pages

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Huge is the size of a huge page, and the unit in which a Region takes and gives back memory.
const Huge = 2 << 20

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
)

// Region is zeroed memory outside Go's heap, in huge pages where the system has them. Its used part
// is a prefix, which is wired as far as the system allows so that it is never swapped or compressed.
type Region struct {
	// Bytes is the whole region. Only what Grow has covered may be written.
	Bytes []byte
	// WireError is why memory could not be wired, if it could not.
	WireError error

	mapping []byte
	used    int64
}

// Reserve takes address space, and no memory.
func Reserve(size int64) (*Region, error) {
	size = roundUp(size)
	mapping, err := unix.Mmap(-1, 0, int(size+Huge), readWrite, anonymous)
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes of address space: %w", size, err)
	}
	address := int64(uintptr(unsafe.Pointer(&mapping[0])))
	r := &Region{Bytes: mapping[roundUp(address)-address:][:size], mapping: mapping}
	preferHuge(r.Bytes)
	return r, nil
}

func roundUp(n int64) int64 { return (n + Huge - 1) / Huge * Huge }

// Used is the length of the used part.
func (r *Region) Used() int64 { return r.used }

// Grow makes the used part at least this long.
func (r *Region) Grow(size int64) {
	if size = roundUp(size); size <= r.used {
		return
	}
	if r.WireError == nil {
		r.WireError = wire(r.Bytes[r.used:size])
	}
	r.used = size
}

// Shrink gives back the memory past this length.
func (r *Region) Shrink(size int64) {
	if size = roundUp(size); size >= r.used {
		return
	}
	// Mapping afresh frees wired pages too, on every system.
	tail := r.Bytes[size:r.used]
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&tail[0]), uintptr(len(tail)), readWrite, anonymous|unix.MAP_FIXED); err == nil {
		preferHuge(tail)
		r.used = size
	}
}

// Touch is Populate for memory that holds nothing yet. Unlike that, it does not hold up other threads
// that are mapping memory.
func Touch(b []byte) {
	for at := 0; at < len(b); at += 4096 {
		b[at] = 0
	}
}

// Close gives everything back.
func (r *Region) Close() { _ = unix.Munmap(r.mapping) }
