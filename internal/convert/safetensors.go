package convert

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/x448/float16"
)

const (
	singleFile = "model.safetensors"
	indexFile  = "model.safetensors.index.json"
)

// dtype is a safetensors element type.
type dtype struct {
	width  int64
	decode func(to []float32, from []byte)
}

var dtypes = map[string]*dtype{
	"F32": {4, func(to []float32, from []byte) {
		for i := range to {
			to[i] = math.Float32frombits(binary.LittleEndian.Uint32(from[4*i:]))
		}
	}},
	"F16": {2, func(to []float32, from []byte) {
		for i := range to {
			to[i] = float16.Frombits(binary.LittleEndian.Uint16(from[2*i:])).Float32()
		}
	}},
	"BF16": {2, func(to []float32, from []byte) {
		for i := range to {
			to[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(from[2*i:])) << 16)
		}
	}},
}

// span is a run of consecutive weights in a safetensors file.
type span struct {
	file    string
	dtype   *dtype
	offset  int64
	weights int64
}

// part returns the i-th of n equal parts.
func (s span) part(i, n int64) span {
	s.weights /= n
	s.offset += i * s.weights * s.dtype.width
	return s
}

// stored is a tensor of the checkpoint. Its shape is in PyTorch's order: the length of a row comes last.
type stored struct {
	span
	shape []int64
}

// readTensors reads the header of each of the checkpoint's safetensors files.
func readTensors(source Source) (map[string]stored, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := optional(source.readJSON(indexFile, &index)); err != nil {
		return nil, err
	}
	files := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(files) == 0 {
		files = []string{singleFile}
	}
	tensors := map[string]stored{}
	for _, name := range files {
		if !filepath.IsLocal(name) || name != filepath.Base(name) {
			return nil, fmt.Errorf("%s lists a file with the unsafe name %q", indexFile, name)
		}
		file, err := source(name)
		if err != nil {
			return nil, err
		}
		if err := readHeader(name, file, tensors); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return tensors, nil
}

type headerEntry struct {
	Dtype   string
	Shape   []int64
	Offsets [2]int64 `json:"data_offsets"`
}

func readHeader(name string, file *io.SectionReader, tensors map[string]stored) error {
	var length int64
	if err := binary.Read(file, binary.LittleEndian, &length); err != nil {
		return fmt.Errorf("cannot read its header: %w", err)
	}
	if length < 2 || length > min(maxTextBytes, file.Size()-8) {
		return errors.New("not a safetensors file, or one that is cut short")
	}
	var entries map[string]json.RawMessage
	if err := json.NewDecoder(io.LimitReader(file, length)).Decode(&entries); err != nil {
		return fmt.Errorf("cannot read its header: %w", err)
	}
	delete(entries, "__metadata__")
	for key, raw := range entries {
		var entry headerEntry
		if err := json.Unmarshal(raw, &entry); err != nil {
			return fmt.Errorf("tensor %q: %w", key, err)
		}
		weights, err := entry.check(file.Size() - 8 - length)
		if err != nil {
			return fmt.Errorf("tensor %q %w", key, err)
		}
		tensors[key] = stored{span{name, dtypes[entry.Dtype], 8 + length + entry.Offsets[0], weights}, entry.Shape}
	}
	return nil
}

func (e headerEntry) check(dataBytes int64) (weights int64, err error) {
	dtype, start, end := dtypes[e.Dtype], e.Offsets[0], e.Offsets[1]
	if dtype == nil {
		return 0, fmt.Errorf("has the type %q; only BF16, F16 and F32 are converted", e.Dtype)
	}
	if start < 0 || start > end || end > dataBytes {
		return 0, errors.New("lies outside the file, which may be cut short")
	}
	weights = 1
	for _, length := range e.Shape {
		if length < 1 || length > dataBytes/weights {
			return 0, fmt.Errorf("has the impossible shape %v", e.Shape)
		}
		weights *= length
	}
	if weights*dtype.width != end-start {
		return 0, fmt.Errorf("has %d bytes, which do not fit the shape %v", end-start, e.Shape)
	}
	return weights, nil
}
