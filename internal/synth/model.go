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

// chunkSize is about how much is generated between writes.
const chunkSize = 1 << 20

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
// Every byte also goes to progress, unless that is nil.
func (m *Model) Save(ctx context.Context, path string, progress io.Writer) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	var out io.Writer = file
	if progress != nil {
		out = io.MultiWriter(file, progress)
	}
	if err := errors.Join(m.writeTo(ctx, out), file.Chmod(0o644), file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return os.Rename(file.Name(), path)
}

func (m *Model) writeTo(ctx context.Context, out io.Writer) error {
	w, err := m.start(out)
	if err != nil {
		return err
	}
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
			left -= len(chunk)
		}
	}
	return w.Close()
}
