package llama

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// MaxSequences is llama.cpp's limit on sequence ids.
const MaxSequences = 256

// ContextOptions sizes a context.
type ContextOptions struct {
	// Cells is the number of tokens that all sequences together can hold.
	Cells, Batch, Sequences, Threads int
	// QuantizeState keeps keys and values in Q8_0, not F16.
	QuantizeState bool
	// PlainAttention turns flash attention off.
	PlainAttention bool
	Experts        ExpertSource
}

// Context holds the state of sequences and computes batches. One goroutine owns it; Model.Close frees it.
type Context struct {
	*Model
	context *C.struct_llama_context
	memory  *C.struct_llama_memory_i

	tokens, positions, sequenceCounts []int32
	sequences                         []*int32
	outputs                           []int8
	filled                            int
	// Later versions start a saved state with a magic number and an id, where earlier ones have a small count.
	// It is kept out of what callers see, so that they can cut and join states. joined is for putting it back.
	stateHeader, joined []byte

	// TokenBytes is the state that each token takes on the CPU, and FixedBytes what does not grow with them.
	TokenBytes, FixedBytes int64
	// Volatile says that part of a sequence's state cannot be rolled back.
	Volatile bool
}

// NewContext makes the model's context.
func (m *Model) NewContext(o ContextOptions) (*Context, error) {
	if err := checkThreads(o.Threads); err != nil {
		return nil, err
	}
	params := C.llama_context_default_params()
	params.n_ctx = C.uint32_t((o.Cells + 255) &^ 255)
	params.n_batch, params.n_ubatch = C.uint32_t(o.Batch), C.uint32_t(o.Batch)
	params.n_seq_max = C.uint32_t(o.Sequences)
	params.n_threads, params.n_threads_batch = C.int32_t(o.Threads), C.int32_t(o.Threads)
	params.pooling_type = 0 // none
	params.kv_unified, params.swa_full, params.op_offload, params.no_perf = true, false, false, true
	if o.QuantizeState {
		params.type_k, params.type_v = C.GGML_TYPE_Q8_0, C.GGML_TYPE_Q8_0
	}
	if o.PlainAttention {
		params.flash_attn_type = 0
	}
	m.experts = o.Experts
	tune(m.attends)
	c := &Context{Model: m, context: C.sluice_start(m.runtime, params)}
	if c.context == nil {
		return nil, complaint()
	}
	if c.memory = C.llama_get_memory(c.context); c.memory == nil {
		return nil, errors.New("the model cannot generate text")
	}
	size := C.sluice_state_size(m.runtime)
	c.TokenBytes, c.FixedBytes = int64(size.per_token), int64(size.fixed)
	if empty := c.Save(nil, 0, Whole); len(empty) >= 8 && binary.LittleEndian.Uint32(empty) > MaxSequences {
		c.stateHeader = empty[:8]
	}
	// A window that is only nominal has no cache of its own.
	part := c.StateSize(0, Volatile)
	c.Volatile = m.Recurrent || part > 0 && part < c.StateSize(0, Whole)

	m.batch = C.llama_batch_init(C.int32_t(o.Batch), 0, 1)
	c.tokens = unsafe.Slice((*int32)(m.batch.token), o.Batch)
	c.positions = unsafe.Slice((*int32)(m.batch.pos), o.Batch)
	c.sequenceCounts = unsafe.Slice((*int32)(m.batch.n_seq_id), o.Batch)
	c.sequences = unsafe.Slice((**int32)(unsafe.Pointer(m.batch.seq_id)), o.Batch)
	c.outputs = unsafe.Slice((*int8)(m.batch.logits), o.Batch)
	return c, nil
}

// Add puts tokens, which continue a sequence at position, in the next batch. The last outputs of them
// get logits. It returns the row of the first token.
func (c *Context) Add(sequence, position int, tokens []Token, outputs int) int {
	first := c.filled
	for i, token := range tokens {
		row := first + i
		c.tokens[row], c.positions[row], c.sequenceCounts[row], *c.sequences[row] = token, int32(position+i), 1, int32(sequence)
		c.outputs[row] = 0
		if i >= len(tokens)-outputs {
			c.outputs[row] = 1
		}
	}
	c.filled += len(tokens)
	return first
}

// Decode computes the batch and empties it. After an error its sequences hold anything from the
// batch's positions on, and a recurrent model's are void.
func (c *Context) Decode(embeddings bool) error {
	c.batch.n_tokens, c.filled = C.int32_t(c.filled), 0
	switch code := C.sluice_decode(c.runtime, c.batch, C.bool(embeddings)); code {
	case 0:
		return nil
	case 1:
		return errors.New("llama.cpp found no room in the context for the batch")
	case 2:
		return errors.New("the batch was abandoned")
	default:
		return fmt.Errorf("llama.cpp could not compute the batch: %w", complaint())
	}
}

// Abort makes the running Decode, and any later one, fail soon. Any goroutine may call it before Close.
func (c *Context) Abort() { C.sluice_abort(c.runtime) }

// Logits returns an output row of the last batch, in llama.cpp's own memory, valid until the next Decode.
func (c *Context) Logits(row int) []float32 {
	return unsafe.Slice((*float32)(C.llama_get_logits_ith(c.context, C.int32_t(row))), c.Vocab.Size())
}

// Embedding is like Logits, for a batch decoded with embeddings. It is nil if the model gives none.
func (c *Context) Embedding(row int) []float32 {
	values := C.llama_get_embeddings_ith(c.context, C.int32_t(row))
	if values == nil {
		return nil
	}
	return unsafe.Slice((*float32)(values), c.Width)
}

// ReleaseScratch gives back the memory that past batches computed in.
func (c *Context) ReleaseScratch() { C.sluice_release_scratch(c.runtime) }

// Share makes positions [from, to) of one sequence part of another too, copying nothing.
// Recurrent state has no positions: the target gets the source's latest.
func (c *Context) Share(source, target, from, to int) {
	C.llama_memory_seq_cp(c.memory, C.int32_t(source), C.int32_t(target), C.int32_t(from), C.int32_t(to))
}

// Truncate drops a sequence's positions from length on. A recurrent one can be cut only to nothing.
func (c *Context) Truncate(sequence, length int) {
	C.llama_memory_seq_rm(c.memory, C.int32_t(sequence), C.int32_t(length), -1)
}

// Length is one more than a sequence's last position.
func (c *Context) Length(sequence int) int {
	return int(C.llama_memory_seq_pos_max(c.memory, C.int32_t(sequence))) + 1
}

// StatePart selects what Save and Restore cover.
type StatePart uint32

const (
	// Whole is the keys and values of full attention, followed by Volatile.
	Whole StatePart = iota
	// Volatile is what cannot be rolled back: sliding windows and recurrent state.
	Volatile
)

// StateSize is the length of what Save would append.
func (c *Context) StateSize(sequence int, part StatePart) int {
	return int(C.llama_state_seq_get_size_ext(c.context, C.int32_t(sequence), C.uint32_t(part))) - len(c.stateHeader)
}

// Save appends a sequence's state to data.
func (c *Context) Save(data []byte, sequence int, part StatePart) []byte {
	size, start := c.StateSize(sequence, part)+len(c.stateHeader), len(data)
	data = slices.Grow(data, size)[:start+size]
	written := C.llama_state_seq_get_data_ext(c.context, (*C.uint8_t)(&data[start]), C.size_t(size), C.int32_t(sequence), C.uint32_t(part))
	return slices.Delete(data[:start+int(written)], start, start+min(int(written), len(c.stateHeader)))
}

// Restore replaces that part of a sequence with what Save gave, in cells of its own.
func (c *Context) Restore(data []byte, sequence int, part StatePart) error {
	if len(data) == 0 {
		return errors.New("the saved state is empty")
	}
	if c.stateHeader != nil {
		c.joined = append(append(c.joined[:0], c.stateHeader...), data...)
		data = c.joined
	}
	if C.llama_state_seq_set_data_ext(c.context, (*C.uint8_t)(&data[0]), C.size_t(len(data)), C.int32_t(sequence), C.uint32_t(part)) == 0 {
		return complaint()
	}
	return nil
}

// ExpSum sets weights[i] to exp(logits[i] - top), with vector instructions, and returns their sum.
func ExpSum(weights, logits []float32, top float32) float64 {
	return float64(C.sluice_exp_sum(C.int(len(logits)), (*C.float)(&weights[:len(logits)][0]), (*C.float)(&logits[0]), C.float(top)))
}
