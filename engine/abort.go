package engine

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"sluice/internal/llama"
)

// ErrAborted reports that llama.cpp gave up, as it does when a worker or a GPU is lost.
// No engine of the process can be used or closed after that.
var ErrAborted = errors.New("llama.cpp aborted")

// OnAbort keeps the process alive when llama.cpp aborts. Every request fails with ErrAborted,
// and f is told, which must see to it that the process ends or starts afresh.
func OnAbort(f func(error)) {
	llama.OnAbort(func(cause string) {
		if strings.Contains(cause, "ggml-rpc") {
			cause = "a worker was lost: " + cause
		}
		err := fmt.Errorf("%w: %s", ErrAborted, cause)
		unfinished.abort(err)
		f(err)
		select {}
	})
}

// unfinished has the streams of all engines, so that they can be ended when no loop will do it.
var unfinished = streamSet{streams: map[*Stream]bool{}}

type streamSet struct {
	mu      sync.Mutex
	streams map[*Stream]bool
	aborted error
}

func (set *streamSet) add(s *Stream) error {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.aborted == nil {
		set.streams[s] = true
	}
	return set.aborted
}

func (set *streamSet) finish(s *Stream, stats Stats, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.streams[s] {
		delete(set.streams, s)
		s.finish(stats, err)
	}
}

func (set *streamSet) abort(err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for s := range set.streams {
		s.finish(Stats{}, err)
	}
	clear(set.streams)
	set.aborted = err
}
