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

type fault int

const (
	failing  fault = iota // nothing is read, so the slot keeps another expert's bytes
	short                 // half of the expert arrives
	stalling              // the read starts only after compute has given up waiting
)

// faultyStore disturbs the reads of a real store.
type faultyStore struct {
	moe.Store
	// random, if set, holds finished reads back and reorders them.
	random *rand.Rand
	// started counts reads, of which number failAt meets the fault. bytes is their size.
	started, failAt, bytes atomic.Int64
	fault                  fault
	// stalled makes every wait run out.
	stalled atomic.Bool
	// onRead runs in the middle of a batch.
	onRead atomic.Pointer[func()]

	held []moe.Done
	// cut will be short, and late has yet to start.
	cut, late []moe.Read
	inFlight  int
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
		switch s.fault {
		case failing:
			s.held = append(s.held, moe.Done{Read: r, Err: errInjected})
			return 0
		case stalling:
			s.late = append(s.late, r)
			return 0
		case short:
			s.cut = append(s.cut, r)
		}
	}
	s.inFlight++
	bytes := s.Store.Start(r)
	s.bytes.Add(bytes)
	return bytes
}

func (s *faultyStore) Collect(done []moe.Done, wait time.Duration) []moe.Done {
	if s.stalled.Load() {
		return done
	}
	switch {
	case len(s.held) > 0:
		s.take(0)
	case s.inFlight > 0 || len(s.late) == 0:
		s.take(wait)
	case wait > time.Second:
		for _, r := range s.late {
			s.Store.Start(r)
		}
		s.inFlight, s.late = len(s.late), nil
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

func (s *faultyStore) take(wait time.Duration) {
	for _, done := range s.Store.Collect(nil, wait) {
		if at := slices.Index(s.cut, done.Read); at >= 0 {
			extent, room := s.Store.(*store).locate(done.Read)
			clear(room[extent.Span()/2 : extent.Span()])
			done.Err, s.cut = errInjected, slices.Delete(s.cut, at, at+1)
		}
		s.held, s.inFlight = append(s.held, done), s.inFlight-1
	}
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
