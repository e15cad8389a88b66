package synth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"sluice/internal/gguf"
)

const (
	// chunkSize is about how much is generated between writes.
	chunkSize = 1 << 20
	// A larger model is flushed, or a measurement that follows would share the disk with its write-back.
	syncAbove = 1 << 30
)

// Model is the recipe for a file. Weights are made row by row as it is saved, so it takes little memory.
type Model struct {
	arch    string
	meta    []gguf.KV
	tensors []tensor
}

type tensor struct {
	gguf.Tensor
	fill filler
}

// A filler gives a zeroed row its weights.
type filler func(row)

// row is one row of a tensor, counted across all its other dimensions.
type row struct {
	typ   gguf.Type
	index int
	bytes []byte
	rng   *generator
}

type dimensions struct {
	layers, context, width, denseWidth int
	heads, kvHeads, headSize           int
	ropeBase                           float32
}

func newModel(arch string, fileType int, d dimensions) *Model {
	m := &Model{arch: arch}
	m.set("general.architecture", arch)
	m.set("general.file_type", fileType)
	m.param("block_count", d.layers)
	m.param("context_length", d.context)
	m.param("embedding_length", d.width)
	m.param("feed_forward_length", d.denseWidth)
	m.param("attention.head_count", d.heads)
	m.param("attention.head_count_kv", d.kvHeads)
	m.param("attention.key_length", d.headSize)
	m.param("attention.value_length", d.headSize)
	m.param("attention.layer_norm_rms_epsilon", float32(1e-6))
	m.param("rope.freq_base", d.ropeBase)
	return m
}

func (m *Model) routing(experts, used, expertWidth int) {
	m.param("expert_count", experts)
	m.param("expert_used_count", used)
	m.param("expert_feed_forward_length", expertWidth)
}

func (m *Model) set(key string, value any) { m.meta = append(m.meta, gguf.KV{Key: key, Value: value}) }

// param sets a key of the architecture.
func (m *Model) param(key string, value any) { m.set(m.arch+"."+key, value) }

func (m *Model) add(name string, typ gguf.Type, fill filler, shape ...int) {
	t := gguf.Tensor{Name: name, Type: typ}
	for _, length := range shape {
		t.Shape = append(t.Shape, int64(length))
	}
	m.tensors = append(m.tensors, tensor{t, fill})
}

func (m *Model) start(w io.Writer) (*gguf.Writer, error) {
	list := make([]gguf.Tensor, len(m.tensors))
	for i, t := range m.tensors {
		list[i] = t.Tensor
	}
	return gguf.NewWriter(w, m.meta, list)
}

// Size is the length of the file that Save writes.
func (m *Model) Size() (int64, error) {
	w, err := m.start(io.Discard)
	if err != nil {
		return 0, err
	}
	return w.Size(), nil
}

// Save writes the model beside path and then renames it, so path never holds part of a model.
// It tells progress, unless that is nil, how many bytes of weights it has written.
func (m *Model) Save(ctx context.Context, path string, progress func(done int64)) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if progress == nil {
		progress = func(int64) {}
	}
	if err := errors.Join(m.writeTo(ctx, file, progress), file.Chmod(0o644), file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return os.Rename(file.Name(), path)
}

func (m *Model) writeTo(ctx context.Context, file *os.File, progress func(int64)) error {
	w, err := m.start(file)
	if err != nil {
		return err
	}
	done := int64(0)
	buffer := make([]byte, chunkSize)
	for _, t := range m.tensors {
		r := row{typ: t.Type, rng: newGenerator(t.Name)}
		rowSize := int(t.Type.RowSize(t.Shape[0]))
		for left := int(t.Size()); left > 0; {
			if err := ctx.Err(); err != nil {
				return err
			}
			chunk := buffer[:min(left, chunkSize/rowSize*rowSize)]
			clear(chunk)
			for at := 0; at < len(chunk); at, r.index = at+rowSize, r.index+1 {
				r.bytes = chunk[at : at+rowSize]
				t.fill(r)
			}
			if _, err := w.Write(chunk); err != nil {
				return err
			}
			left, done = left-len(chunk), done+int64(len(chunk))
			progress(done)
		}
	}
	if done > syncAbove {
		return errors.Join(w.Close(), file.Sync())
	}
	return w.Close()
}
