package machine

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	sweepBytes = 512 << 20 // several times the last-level cache of a desktop
	sweepTime  = 300 * time.Millisecond
	cacheLine  = 64

	readBlock     = 1 << 20 // about one expert's matrix
	readsInFlight = 8
	readTime      = 600 * time.Millisecond
)

// allocate returns page-aligned memory outside Go's heap, so that release gives it back at once.
func allocate(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err == nil {
		adviseHugePages(memory)
	}
	return memory, err
}

func release(memory []byte) { _ = unix.Munmap(memory) }

// MemoryBandwidth returns the bytes per second that this many threads can read from RAM, as the
// best of several passes. It borrows up to 512 MiB for under a second, and returns 0 if it cannot.
func MemoryBandwidth(threads int) float64 {
	threads = max(1, threads)
	size := int64(sweepBytes)
	if _, available, err := Memory(); err == nil {
		size = min(size, available/2)
	}
	share := int(size) / threads &^ (readBlock - 1)
	memory, err := allocate(share * threads)
	if err != nil {
		return 0
	}
	defer release(memory)
	pass := func(work func([]byte)) float64 {
		var group sync.WaitGroup
		start := time.Now()
		for i := range threads {
			group.Go(func() { work(memory[i*share:][:share]) })
		}
		group.Wait()
		return float64(len(memory)) / time.Since(start).Seconds()
	}
	pass(touch)
	best := 0.0
	for start := time.Now(); time.Since(start) < sweepTime; {
		best = max(best, pass(sweepOne), pass(sweepStreams(4)), pass(sweepStreams(16)))
	}
	return best
}

// touch gives each page a frame of its own; untouched ones would all read the same page of zeros.
func touch(memory []byte) {
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
}

// sweepOne loads one byte of each cache line. That moves the whole line, in fewer instructions
// than vector loads take, so more lines are in flight.
func sweepOne(memory []byte) {
	var sum byte
	for ; len(memory) >= 4*cacheLine; memory = memory[4*cacheLine:] {
		sum += memory[0] + memory[cacheLine] + memory[2*cacheLine] + memory[3*cacheLine]
	}
	keep(sum)
}

// sweepStreams reads several streams at once, which some prefetchers need to reach their limit.
func sweepStreams(streams int) func([]byte) {
	return func(memory []byte) {
		// An odd number of lines keeps the streams out of each other's cache sets.
		length := len(memory)/streams - cacheLine
		var sum byte
		for i := 0; i < length; i += cacheLine {
			for at := i; at < streams*length; at += 4 * length {
				sum += memory[at] + memory[at+length] + memory[at+2*length] + memory[at+3*length]
			}
		}
		keep(sum)
	}
}

// keep stops the compiler from dropping the loads.
func keep(sum byte) { runtime.KeepAlive(sum) }

// ReadBandwidth returns the bytes per second of random 1 MiB reads from a file, eight at a time,
// past the page cache. It takes under a second.
func ReadBandwidth(path string) (float64, error) {
	file, err := openUncached(path)
	if errors.Is(err, unix.EINVAL) {
		return 0, fmt.Errorf("%s is on a file system without direct reads", path)
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	if size < readBlock {
		return 0, fmt.Errorf("%s is too small to measure with: it needs 1 MiB", path)
	}
	buffers, err := allocate(readsInFlight * readBlock)
	if err != nil {
		return 0, err
	}
	defer release(buffers)
	touch(buffers)

	// No block is read twice, which would measure the drive's or the host's cache.
	order := rand.Perm(int(size / readBlock))
	var next, bytes atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for worker := range readsInFlight {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(order)) && time.Since(start) < readTime; i = next.Add(1) - 1 {
				n, err := file.ReadAt(buffers[worker*readBlock:][:readBlock], int64(order[i])*readBlock)
				if err != nil {
					return err
				}
				bytes.Add(int64(n))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return float64(bytes.Load()) / time.Since(start).Seconds(), nil
}

// DropCache removes one file from the page cache, except for pages that a process has mapped.
func DropCache(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := dropCache(file); err != nil {
		return fmt.Errorf("drop %s from the page cache: %w", path, err)
	}
	return nil
}
