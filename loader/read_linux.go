package loader

import (
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func openDirect(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	// Some file systems accept the flag and refuse the read.
	probe, err := unix.Mmap(-1, 0, block, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		_, err = unix.Pread(int(file.Fd()), probe, 0)
		_ = unix.Munmap(probe)
	}
	if err != nil {
		_ = file.Close()
		return nil, &os.PathError{Op: "read", Path: path, Err: err}
	}
	return file, nil
}

// kernelQueue is a backend on Linux's native asynchronous I/O. It needs no threads, which would have
// to take a core from compute to start each read, and containers allow it where they forbid io_uring.
type kernelQueue struct {
	context  uintptr
	fds      []uint32
	request  *iocb
	events   []ioEvent
	rejected []result
}

// iocb and ioEvent are from linux/aio_abi.h, for little-endian machines. Opcode 0 is a read.
type iocb struct {
	data                    uint64
	_                       [2]uint32
	_                       [2]uint16
	fd                      uint32
	buffer, length, address uint64
	_                       [2]uint64
}

type ioEvent struct {
	data, _   uint64
	result, _ int64
}

func newDirect(files []*os.File, depth int) backend {
	q := &kernelQueue{request: new(iocb), events: make([]ioEvent, depth)}
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, uintptr(depth), uintptr(unsafe.Pointer(&q.context)), 0); errno != 0 {
		return newPreaders(files, depth)
	}
	for _, file := range files {
		q.fds = append(q.fds, uint32(file.Fd()))
	}
	return q
}

func (q *kernelQueue) start(index int, r read) {
	*q.request = iocb{
		data: uint64(index), fd: q.fds[r.Shard],
		buffer: uint64(uintptr(unsafe.Pointer(&r.into[0]))), length: uint64(len(r.into)), address: uint64(r.Offset - r.Lead()),
	}
	if _, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, q.context, 1, uintptr(unsafe.Pointer(&q.request))); errno != 0 {
		q.rejected = append(q.rejected, result{index: index, err: errno})
	}
}

// A wait longer than urgentWait means that compute has nothing else to do. It then starts by spinning,
// since waking from sleep adds a tenth to a typical read.
const (
	urgentWait = time.Second
	spinTime   = 2 * time.Millisecond
)

func (q *kernelQueue) collect(results []result, wait time.Duration) []result {
	if len(q.rejected) > 0 {
		results, q.rejected = append(results, q.rejected...), q.rejected[:0]
		return results
	}
	n := q.take(0)
	if n == 0 && wait > 0 {
		start := time.Now()
		for waited := time.Duration(0); n == 0 && waited < wait; waited = time.Since(start) {
			if wait > urgentWait && waited < spinTime {
				n = q.take(0)
			} else {
				n = q.take(wait - waited)
			}
		}
	}
	for _, event := range q.events[:n] {
		r := result{index: int(event.data), bytes: event.result}
		if event.result < 0 {
			r.err = unix.Errno(-event.result)
		}
		results = append(results, r)
	}
	return results
}

func (q *kernelQueue) take(wait time.Duration) int {
	timeout := unix.NsecToTimespec(int64(wait))
	var n uintptr
	var errno unix.Errno
	if wait == 0 {
		n, _, errno = unix.RawSyscall6(unix.SYS_IO_GETEVENTS, q.context, 0, uintptr(len(q.events)), uintptr(unsafe.Pointer(&q.events[0])), uintptr(unsafe.Pointer(&timeout)), 0)
	} else {
		n, _, errno = unix.Syscall6(unix.SYS_IO_GETEVENTS, q.context, 1, uintptr(len(q.events)), uintptr(unsafe.Pointer(&q.events[0])), uintptr(unsafe.Pointer(&timeout)), 0)
	}
	if errno != 0 {
		return 0 // interrupted
	}
	return int(n)
}

func (q *kernelQueue) close() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, q.context, 0, 0) }
