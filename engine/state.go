package engine

import "sluice/internal/llama"

// state moves sequences' cells within llama.cpp's cache, and in and out of it.
type state struct {
	context *llama.Context
	// scratch is a sequence id that the tree does not manage. It is empty between calls.
	scratch int
	// window is the length of the sliding window, if some layers really keep no more.
	window int
}

func newState(context *llama.Context, sequences int) *state {
	s := &state{context: context, scratch: sequences - 1}
	if !context.Recurrent && context.Volatile {
		s.window = context.Window
	}
	return s
}

// volatile says that part of a sequence's state cannot be rolled back. Such a sequence goes on only
// from a checkpoint, so whatever sharing or cutting leaves of that part is never used.
func (s *state) volatile() bool { return s.context.Volatile }

func (s *state) Share(source, target, length int) { s.context.Share(source, target, 0, length) }

func (s *state) Truncate(sequence, length int) {
	if length == 0 || !s.context.Recurrent {
		s.context.Truncate(sequence, length)
		return
	}
	// llama.cpp refuses to cut a recurrent sequence, but will copy the start of one.
	s.context.Share(sequence, s.scratch, 0, length)
	s.context.Truncate(sequence, 0)
	s.context.Share(s.scratch, sequence, 0, length)
	s.context.Truncate(s.scratch, 0)
}

// checkpoint saves the volatile state at a position: the sequence's end, or with a window, anywhere in its last batch.
func (s *state) checkpoint(sequence, position int) []byte {
	if s.context.Recurrent {
		return s.context.Save(nil, sequence, llama.Volatile)
	}
	s.context.Share(sequence, s.scratch, max(0, position-s.window), position)
	defer s.context.Truncate(s.scratch, 0)
	return s.context.Save(nil, s.scratch, llama.Volatile)
}

func (s *state) resume(sequence int, checkpoint []byte) error {
	return s.context.Restore(checkpoint, sequence, llama.Volatile)
}

// export appends the lasting state of positions [from, to) to buffer.
func (s *state) export(buffer []byte, sequence, from, to int) []byte {
	s.context.Share(sequence, s.scratch, from, to)
	defer s.context.Truncate(s.scratch, 0)
	buffer = s.context.Save(buffer, s.scratch, llama.Whole)
	if s.volatile() {
		buffer = buffer[:len(buffer)-s.context.StateSize(s.scratch, llama.Volatile)]
	}
	return buffer
}

// adopt gives a sequence positions [from, to) of an export. llama.cpp reads only whole states, so for
// a volatile model any checkpoint must have been appended to it.
func (s *state) adopt(sequence, from, to int, export []byte) error {
	defer s.context.Truncate(s.scratch, 0)
	if err := s.context.Restore(export, s.scratch, llama.Whole); err != nil {
		return err
	}
	s.context.Share(s.scratch, sequence, from, to)
	return nil
}
