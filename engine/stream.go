package engine

import "sync"

// Stream is a request's output. The engine adds to it without ever waiting for the reader.
type Stream struct {
	ready chan struct{}

	mu                       sync.Mutex
	events, taken            []Event
	processed, cached, total int
	done                     bool
	stats                    Stats
	err                      error
}

// Ready receives a value when Take or Progress has something new.
func (s *Stream) Ready() <-chan struct{} { return s.ready }

// Take returns the events since the last call, valid until the next, without blocking. done is true
// once no more will come, which after a cancellation is within one batch.
func (s *Stream) Take() (events []Event, done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events, s.taken = s.taken[:0], s.events
	return s.taken, s.done
}

// Progress says how many of the prompt's tokens are in the context, and how many of those were cached.
func (s *Stream) Progress() (processed, cached, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.processed, s.cached, s.total
}

// Result is valid once Take has reported done. Stats are filled in even with an error.
func (s *Stream) Result() (Stats, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats, s.err
}

func (s *Stream) emit(event Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
	notify(s.ready)
}

func (s *Stream) advance(kv KVStats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processed, s.cached = min(kv.CachedTokens+kv.ComputedTokens, s.total), kv.CachedTokens
	notify(s.ready)
}

func (s *Stream) finish(stats Stats, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done, s.stats, s.err = true, stats, err
	notify(s.ready)
}
