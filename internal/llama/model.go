package llama

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"errors"
	"runtime/cgo"
	"strings"
	"unsafe"
)

// ModelOptions says how to load a model.
type ModelOptions struct {
	// Plain leaves everything to llama.cpp, over mmap.
	Plain bool
	// Kernels uses Sluice's own kernels where there are any.
	Kernels bool
	// ExpertTensors names, layer by layer, the tensors that are not loaded but come from an ExpertSource.
	ExpertTensors [][]string
	// Shares take the model's last layers, in turn. The others stay on the CPU.
	Shares []Share
	// OnCPU is a pattern of tensors that stay on the CPU, wherever their layer is.
	OnCPU string
}

// Share is a run of layers on a device. The output counts as a model's last layer.
type Share struct {
	Device *Device
	Layers int
}

// Model is a loaded model. It has at most one Context.
type Model struct {
	runtime *C.sluice_runtime
	model   *C.struct_llama_model
	handle  cgo.Handle
	experts ExpertSource
	ready   []ReadyExpert
	batch   C.struct_llama_batch
	// attends says that Sluice's kernels compute attention.
	attends bool

	Vocab *Vocab
	// Width is the length of an embedding.
	Width int
	// Window is the sliding window of some layers, or 0.
	Window int
	// Recurrent says that some layers keep one state for a whole sequence.
	Recurrent bool
}

// Load reads a model, which the caller has checked, from its shards.
func Load(paths []string, options ModelOptions) (*Model, error) {
	if err := initialize(); err != nil {
		return nil, err
	}
	m := &Model{attends: options.Kernels && len(options.Shares) == 0}
	m.handle = cgo.NewHandle(m)
	m.runtime = C.sluice_new(C.uintptr_t(m.handle), C.bool(options.Plain), C.bool(options.Kernels))
	for layer, names := range options.ExpertTensors {
		if len(names) > MaxParts {
			m.Close()
			return nil, errors.New("a layer has both fused and separate gate and up experts")
		}
		for part, name := range names {
			text := C.CString(name)
			C.sluice_add_expert_tensor(m.runtime, text, C.int(layer), C.int(part))
			C.free(unsafe.Pointer(text))
		}
	}
	texts := make([]*C.char, len(paths))
	for i, path := range paths {
		texts[i] = C.CString(path)
		defer C.free(unsafe.Pointer(texts[i]))
	}
	placement := options.placement()
	defer C.free(unsafe.Pointer(placement.pooled))
	defer C.free(unsafe.Pointer(placement.on_cpu))
	_ = complaint()
	m.model = C.sluice_load(m.runtime, &texts[0], C.size_t(len(texts)), placement)
	if m.model == nil {
		m.Close()
		return nil, complaint()
	}
	if C.llama_model_has_encoder(m.model) || C.llama_model_is_diffusion(m.model) {
		m.Close()
		return nil, errors.New("it is an encoder or a diffusion model, and Sluice runs only models that generate a token at a time")
	}
	m.Vocab = newVocab(C.llama_model_get_vocab(m.model))
	m.Width, m.Window = int(C.llama_model_n_embd(m.model)), int(C.llama_model_n_swa(m.model))
	m.Recurrent = bool(C.llama_model_is_recurrent(m.model) || C.llama_model_is_hybrid(m.model))
	return m, nil
}

// ExpertPattern matches the start of the name of each weight and bias of these layers' experts.
func ExpertPattern(tensors [][]string) string {
	var layers []string
	for _, names := range tensors {
		layers = append(layers, strings.Split(names[0], ".")[1])
	}
	return `^blk\.(` + strings.Join(layers, "|") + `)\.ffn_(gate|up|down|gate_up)_exps\.`
}

// MaxShares is the most devices that a model can be split over.
const MaxShares = C.SLUICE_MAX_DEVICES

func (o ModelOptions) placement() (p C.struct_sluice_placement) {
	for i, share := range o.Shares {
		p.devices[i], p.shares[i] = share.Device.handle, C.float(share.Layers)
		p.layers += C.int(share.Layers)
	}
	if last := len(o.Shares) - 1; last > 0 {
		// Boundaries half-way between layers are safe from rounding.
		p.shares[0] -= 0.5
		p.shares[last] += 0.5
	}
	if len(o.ExpertTensors) > 0 {
		p.pooled = C.CString(ExpertPattern(o.ExpertTensors) + `weight$`)
	}
	if o.OnCPU != "" {
		p.on_cpu = C.CString(o.OnCPU)
	}
	return p
}

// SetLookahead gives a layer the next one's router, row by row, to run on its own input.
// It reports false if the router's shape rules that out.
func (m *Model) SetLookahead(layer int, router []float32, width int) bool {
	return bool(C.sluice_set_lookahead(m.runtime, C.int(layer), (*C.float)(&router[0]), C.int64_t(len(router)/width), C.int64_t(width)))
}

// Close frees the model and its context. The Vocab then refuses to tokenize.
func (m *Model) Close() {
	if m.Vocab != nil {
		m.Vocab.close()
	}
	C.llama_batch_free(m.batch)
	C.sluice_free(m.runtime)
	m.handle.Delete()
}
