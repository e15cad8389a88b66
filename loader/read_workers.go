package loader

import (
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// workers is a backend of goroutines that each do one blocking read at a time.
type workers struct {
	jobs    chan job
	results chan result
	timer   *time.Timer
	running sync.WaitGroup
	cleanUp func()
}

type job struct {
	read
	index int
}

func newWorkers(depth int, perform func(read) (int, error)) *workers {
	w := &workers{jobs: make(chan job, depth), results: make(chan result, depth), timer: time.NewTimer(0), cleanUp: func() {}}
	for range depth {
		w.running.Go(func() {
			for j := range w.jobs {
				n, err := perform(j.read)
				w.results <- result{j.index, int64(n), err}
			}
		})
	}
	return w
}

func (w *workers) start(index int, r read) { w.jobs <- job{r, index} }

func (w *workers) collect(results []result, wait time.Duration) []result {
	if wait > 0 {
		w.timer.Reset(wait)
		select {
		case r := <-w.results:
			results = append(results, r)
		case <-w.timer.C:
		}
		w.timer.Stop()
	}
	for len(w.results) > 0 {
		results = append(results, <-w.results)
	}
	return results
}

func (w *workers) close() {
	close(w.jobs)
	w.running.Wait()
	w.cleanUp()
}

func newPreaders(files []*os.File, depth int) *workers {
	return newWorkers(depth, func(r read) (int, error) {
		for {
			// A second call after a short read would be unaligned, and only the file's end makes one short.
			n, err := unix.Pread(int(files[r.Shard].Fd()), r.into, r.Offset-r.Lead())
			if err != unix.EINTR {
				return n, err
			}
		}
	})
}

// newMapped copies from mappings of the files.
func newMapped(files []*os.File, depth int) (*workers, error) {
	var mappings [][]byte
	unmap := func() {
		for _, mapping := range mappings {
			_ = unix.Munmap(mapping)
		}
	}
	for _, file := range files {
		size, _ := file.Seek(0, io.SeekEnd)
		mapping, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			unmap()
			return nil, fmt.Errorf("mapping %s: %w; try --expert-io direct", file.Name(), err)
		}
		// Read-ahead past an expert would only bring in its neighbours.
		_ = unix.Madvise(mapping, unix.MADV_RANDOM)
		mappings = append(mappings, mapping)
	}
	w := newWorkers(depth, func(r read) (int, error) { return copyMapped(mappings[r.Shard], r) })
	w.cleanUp = unmap
	return w, nil
}

func copyMapped(mapping []byte, r read) (n int, err error) {
	// A file that has been cut short faults.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			n, err = 0, io.EOF
		}
	}()
	page, end := int64(os.Getpagesize()), r.Offset+r.Size
	// The kernel honours advice for only so many bytes at a time.
	const advised = 128 << 10
	for at := r.Offset / page * page; at < end; at += advised {
		_ = unix.Madvise(mapping[at:min(at+advised, end)], unix.MADV_WILLNEED)
	}
	// Mapped pages count as this process's memory, and a fault maps up to a huge page around itself.
	const around = 2 << 20
	defer func() {
		_ = unix.Madvise(mapping[max(0, r.Offset-around)/page*page:min(end+around, int64(len(mapping)))], unix.MADV_DONTNEED)
	}()
	return copy(r.into, mapping[r.Offset-r.Lead():end]), nil
}
