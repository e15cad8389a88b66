package engine

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"sluice/moe"
)

var errInjected = errors.New("an injected read error")

// faultyStore disturbs the reads of a real store.
type faultyStore struct {
	moe.Store
	// random, if set, holds finished reads back and reorders them.
	random *rand.Rand
	// started counts reads, of which number failAt fails. bytes is their size.
	started, failAt, bytes atomic.Int64
	// stalled makes every wait run out.
	stalled atomic.Bool
	// onRead runs in the middle of a batch.
	onRead atomic.Pointer[func()]

	held []moe.Done
}

func (s *faultyStore) wrap(inner moe.Store) moe.Store {
	s.Store = inner
	return s
}

func (s *faultyStore) Start(r moe.Read) int64 {
	if hook := s.onRead.Load(); hook != nil {
		(*hook)()
	}
	if s.started.Add(1) == s.failAt.Load() {
		// Nothing is read, so the slot keeps another expert's bytes.
		s.held = append(s.held, moe.Done{Read: r, Err: errInjected})
		return 0
	}
	bytes := s.Store.Start(r)
	s.bytes.Add(bytes)
	return bytes
}

func (s *faultyStore) Collect(done []moe.Done, wait time.Duration) []moe.Done {
	if s.stalled.Load() {
		return done
	}
	if len(s.held) > 0 {
		s.held = s.Store.Collect(s.held, 0)
	} else {
		s.held = s.Store.Collect(s.held, wait)
	}
	n := len(s.held)
	if s.random != nil && n > 0 {
		s.random.Shuffle(n, func(i, j int) { s.held[i], s.held[j] = s.held[j], s.held[i] })
		if n = s.random.IntN(3); wait > 0 {
			n++
		}
		n = min(n, len(s.held))
	}
	done = append(done, s.held[:n]...)
	s.held = slices.Delete(s.held, 0, n)
	return done
}

// once runs f in the middle of the first batch that reads while when holds.
func (s *faultyStore) once(when func() bool, f func()) {
	hook := func() {
		if when() {
			s.onRead.Store(nil)
			f()
		}
	}
	s.onRead.Store(&hook)
}
