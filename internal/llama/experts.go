package llama

// #include "shim.h"
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// MaxParts is the most tensors that one expert is spread over.
const MaxParts = C.SLUICE_MAX_PARTS

// ReadyExpert says where an expert's tensors are, in the order of ModelOptions.ExpertTensors.
// The memory is not Go's, and stays put until the expert is reported finished or the next Route.
type ReadyExpert struct {
	Expert int
	Parts  [MaxParts]uintptr
}

// ExpertSource supplies experts during Decode, on the goroutine that called it.
type ExpertSource interface {
	// Route announces the experts that each token chose, or with repeat asks for the same ones again.
	// It reports whether Guess should follow.
	Route(layer int, ids []int32, repeat bool) (guess bool)
	// Guess takes the lookahead router's scores, token by token.
	Guess(scores []float32)
	// Next appends chosen experts that have become ready. The first finished ones have been computed.
	// An error makes Decode fail.
	Next(ready []ReadyExpert, finished int, wait bool) ([]ReadyExpert, error)
	// Poll is called now and then for as long as Reading is true.
	Poll()
	Reading() bool

	// A device calls Whole before a layer, and unless all of its experts are in place, Route, perhaps Guess, and Slots.
	Whole(layer, lookups int) bool
	// Slots waits for the chosen experts, and replaces each id by its slot.
	Slots(ids []int32) error
}

func modelOf(handle C.uintptr_t) *Model { return cgo.Handle(handle).Value().(*Model) }

func (m *Model) answer() C.int {
	if m.experts.Reading() {
		return C.SLUICE_READING
	}
	return 0
}

//export sluiceRoute
func sluiceRoute(handle C.uintptr_t, layer C.int, ids *C.int32_t, count, repeat C.int) C.int {
	m := modelOf(handle)
	if m.experts.Route(int(layer), unsafe.Slice((*int32)(ids), count), repeat != 0) {
		return m.answer() | C.SLUICE_WANTS_GUESS
	}
	return m.answer()
}

//export sluiceGuess
func sluiceGuess(handle C.uintptr_t, scores *C.float, count C.int) C.int {
	m := modelOf(handle)
	m.experts.Guess(unsafe.Slice((*float32)(scores), count))
	return m.answer()
}

//export sluiceNext
func sluiceNext(handle C.uintptr_t, finished, wait C.int, ready *C.struct_sluice_ready, room C.int) C.int {
	m := modelOf(handle)
	var err error
	if m.ready, err = m.experts.Next(m.ready[:0], int(finished), wait != 0); err != nil {
		return C.SLUICE_FAILED
	}
	out := unsafe.Slice(ready, room)
	for i, expert := range m.ready {
		out[i].expert = C.int64_t(expert.Expert)
		for part, address := range expert.Parts {
			out[i].parts[part] = C.uintptr_t(address)
		}
	}
	return m.answer() | C.int(len(m.ready))<<C.SLUICE_COUNT_SHIFT
}

//export sluicePoll
func sluicePoll(handle C.uintptr_t) C.int {
	m := modelOf(handle)
	m.experts.Poll()
	return m.answer()
}

//export sluiceWhole
func sluiceWhole(handle C.uintptr_t, layer, lookups C.int) C.int {
	if modelOf(handle).experts.Whole(int(layer), int(lookups)) {
		return 1
	}
	return 0
}

//export sluiceSlots
func sluiceSlots(handle C.uintptr_t, ids *C.int32_t, count C.int) C.int {
	if modelOf(handle).experts.Slots(unsafe.Slice((*int32)(ids), count)) != nil {
		return C.SLUICE_FAILED
	}
	return 0
}
