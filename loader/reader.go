package loader

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// block is the alignment that direct reads need, of offsets, lengths and memory.
const block = 4096

// ReadModes lists the ways of reading, the default first.
func ReadModes() []string { return []string{"auto", "direct", "mmap"} }

// Extent is a run of bytes in one shard.
type Extent struct {
	Shard        int
	Offset, Size int64
}

// Lead is where the extent starts in the memory that it is read into.
func (e Extent) Lead() int64 { return e.Offset % block }

// Span is the memory that reading the extent takes.
func (e Extent) Span() int64 { return (e.Lead() + e.Size + block - 1) / block * block }

// Finished is the outcome of the read that was started with Tag.
type Finished struct {
	Tag uint64
	Err error
}

// read is one read in flight; its index in Reader.reads identifies it to the backend.
type read struct {
	Extent
	tag  uint64
	into []byte
}

type result struct {
	index int
	bytes int64
	err   error
}

// A backend fills into with the whole blocks that hold an extent.
type backend interface {
	start(index int, r read)
	collect(results []result, wait time.Duration) []result
	// close returns once nothing is being written to a read's memory.
	close()
}

// Reader reads extents of a model without waiting for them. One goroutine owns it.
type Reader struct {
	// Mode is "direct" or "mmap".
	Mode string

	watch   *Watch
	backend backend
	reads   []read
	free    []int
	results []result
}

// NewReader opens the model's files for at most depth reads at a time. Mode is one of ReadModes:
// "direct" goes past the page cache, "mmap" through it, and "auto" is direct wherever that works.
func (m *Model) NewReader(mode string, depth int) (*Reader, error) {
	switch mode {
	case "", "auto":
		if r, err := m.NewReader("direct", depth); err == nil {
			return r, nil
		}
		return m.NewReader("mmap", depth)
	case "direct", "mmap":
	default:
		return nil, fmt.Errorf("there is no way of reading called %q; choose from %s", mode, strings.Join(ReadModes(), ", "))
	}
	r := &Reader{Mode: mode, reads: make([]read, depth)}
	for index := range depth {
		r.free = append(r.free, index)
	}
	if err := r.open(m, depth); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Reader) open(m *Model, depth int) (err error) {
	if r.Mode == "direct" {
		if r.watch, err = m.watch(openDirect); err != nil {
			return fmt.Errorf("%w; if its file system has no direct reads, use --expert-io mmap", err)
		}
		r.backend = newDirect(r.watch.files, depth)
		return nil
	}
	if r.watch, err = m.Watch(); err != nil {
		return err
	}
	if r.backend, err = newMapped(r.watch.files, depth); err != nil {
		r.watch.Close()
	}
	return err
}

// Start begins a read into memory that is outside Go's heap, aligned to 4096 bytes and e.Span() long.
func (r *Reader) Start(tag uint64, e Extent, into []byte) {
	index := r.free[len(r.free)-1]
	r.free = r.free[:len(r.free)-1]
	r.reads[index] = read{e, tag, into[:e.Span()]}
	r.backend.start(index, r.reads[index])
}

// Collect appends finished reads. If there are none, it waits for one, at most this long.
func (r *Reader) Collect(finished []Finished, wait time.Duration) []Finished {
	r.results = r.backend.collect(r.results[:0], wait)
	for _, result := range r.results {
		read, err := r.reads[result.index], result.err
		if errors.Is(err, io.EOF) || err == nil {
			if err = r.watch.check(read.Shard); result.bytes < read.Lead()+read.Size {
				err = errShorter
			}
		}
		if err != nil {
			err = fmt.Errorf("reading %s at byte %d: %w; check its disk, then restore it in place or restart the server", r.watch.paths[read.Shard], read.Offset, err)
		}
		finished = append(finished, Finished{read.tag, err})
		r.free = append(r.free, result.index)
	}
	return finished
}

// Close waits for reads in flight, and closes the files.
func (r *Reader) Close() {
	r.backend.close()
	r.watch.Close()
}
