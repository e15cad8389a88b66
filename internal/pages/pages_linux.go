package pages

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func preferHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }

func wire(b []byte) error {
	const onFault = 1
	if _, _, errno := unix.Syscall(unix.SYS_MLOCK2, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), onFault); errno != 0 {
		return errno
	}
	return nil
}

// Populate backs part of a Region with memory now, so that the first write there does not wait for it.
// It changes no contents.
func Populate(b []byte) { _ = unix.Madvise(b, unix.MADV_POPULATE_WRITE) }
