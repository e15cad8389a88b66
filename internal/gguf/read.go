package gguf

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

// Magic is the first four bytes of every GGUF file.
const Magic = "GGUF"

const (
	version          = 3
	defaultAlignment = 32

	// The largest real headers have about 16 MiB, a hundred keys and a few thousand tensors.
	maxHeader    = 128 << 20
	maxKeys      = 1 << 14
	maxTensors   = 1 << 16
	maxKeyLength = 1<<16 - 1
	maxAlignment = 1 << 24
)

// Read's errors wrap one of these when the way out is not simply a fresh copy of the file.
var (
	ErrNotGGUF     = errors.New("not a GGUF file")
	ErrTruncated   = errors.New("the file ends inside its header")
	ErrVersion     = errors.New("unsupported GGUF version")
	ErrUnknownType = errors.New("the unknown quantization type")
)

// Header is everything in a file before the tensors' data.
type Header struct {
	// Keys lists the keys of Meta in the file's order.
	Keys    []string
	Meta    map[string]Value
	Tensors []Tensor
	// Length is the size of the header itself, without the padding after it.
	Length int64
}

// Read parses a header. It reads at most 64 KiB past the header's end, and its memory use follows
// the bytes that r delivers, not the sizes that they claim. In a header that it accepts, names are
// unique and the tensors follow each other, aligned, with neither gap nor overlap.
// With an error it returns the metadata before the fault, which may help to explain it, and no tensors.
func Read(r io.Reader) (*Header, error) {
	h := &Header{Meta: map[string]Value{}}
	err := h.read(newDecoder(r))
	if err != nil {
		h.Tensors = nil
	}
	return h, err
}

func (h *Header) read(d *decoder) error {
	tensors, keys, err := readPreamble(d)
	if err != nil {
		return err
	}
	for range keys {
		if err := h.readKey(d); err != nil {
			return err
		}
	}
	for range tensors {
		if err := h.readTensor(d); err != nil {
			return err
		}
	}
	h.Length = d.offset
	return h.placeTensors()
}

func readPreamble(d *decoder) (tensors, keys uint64, err error) {
	if magic := d.take(len(Magic)); d.err == nil && string(magic) != Magic {
		return 0, 0, ErrNotGGUF
	}
	found := d.uint32()
	tensors, keys = d.uint64(), d.uint64()
	switch {
	case d.err != nil:
		err = d.err
	case found != 0 && found&0xffff == 0:
		err = fmt.Errorf("%w: it is big-endian", ErrVersion)
	case found < 2 || found > version:
		err = fmt.Errorf("%w %d", ErrVersion, found)
	case tensors > maxTensors:
		err = fmt.Errorf("the header claims %d tensors, more than %d", tensors, maxTensors)
	case keys > maxKeys:
		err = fmt.Errorf("the header claims %d metadata keys, more than %d", keys, maxKeys)
	}
	return tensors, keys, err
}

func (h *Header) readKey(d *decoder) error {
	key := d.text(maxKeyLength)
	if d.err != nil {
		return d.err
	}
	if key == "" || strings.ContainsRune(key, 0) {
		return fmt.Errorf("metadata key %d has the invalid name %.80q", len(h.Keys), key)
	}
	if _, seen := h.Meta[key]; seen {
		return fmt.Errorf("the metadata key %.80q appears twice", key)
	}
	value := d.value()
	if d.err != nil {
		return fmt.Errorf("metadata key %.80q: %w", key, d.err)
	}
	h.Keys, h.Meta[key] = append(h.Keys, key), value
	return nil
}

func (h *Header) readTensor(d *decoder) error {
	t := Tensor{Name: d.text(maxTensorName)}
	dimensions := d.uint32()
	if dimensions > maxDimensions {
		return fmt.Errorf("tensor %q has %d dimensions, more than %d", t.Name, dimensions, maxDimensions)
	}
	for range dimensions {
		t.Shape = append(t.Shape, int64(d.uint64()))
	}
	t.Type, t.Offset = Type(d.uint32()), int64(d.uint64())
	if d.err != nil {
		return fmt.Errorf("tensor %d: %w", len(h.Tensors), d.err)
	}
	h.Tensors = append(h.Tensors, t)
	return t.check()
}

// placeTensors checks the offsets as ggml does, which allows only one layout, and makes them absolute.
func (h *Header) placeTensors() error {
	alignment, err := alignmentOf(h.Meta)
	if err != nil {
		return err
	}
	names := make(map[string]bool, len(h.Tensors))
	start, next := align(h.Length, alignment), int64(0)
	for i, t := range h.Tensors {
		switch {
		case names[t.Name]:
			return fmt.Errorf("tensor %q appears twice", t.Name)
		case t.Offset%alignment != 0:
			return fmt.Errorf("tensor %q is at offset %d, which is not aligned to %d", t.Name, uint64(t.Offset), alignment)
		case t.Offset >= 0 && t.Offset < next:
			return fmt.Errorf("tensor %q overlaps the tensors before it", t.Name)
		case t.Offset != next:
			return fmt.Errorf("tensor %q is at offset %d and should be at %d", t.Name, uint64(t.Offset), next)
		}
		names[t.Name] = true
		h.Tensors[i].Offset += start
		next += align(t.Size(), alignment)
	}
	return nil
}

func alignmentOf(meta map[string]Value) (int64, error) {
	value, set := meta["general.alignment"]
	if !set {
		return defaultAlignment, nil
	}
	n, _ := value.Uint(0)
	if value.Kind != Uint32 || value.Array || n == 0 || n&(n-1) != 0 || n > maxAlignment {
		return 0, fmt.Errorf("general.alignment must be a uint32 and a power of two up to %d", maxAlignment)
	}
	return int64(n), nil
}
