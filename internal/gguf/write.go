package gguf

import (
	"errors"
	"fmt"
	"io"
)

// KV is one metadata entry to write. Value is anything that ValueOf takes.
type KV struct {
	Key   string
	Value any
}

// Writer streams the data of a file's tensors: all their bytes, in the order in which they were listed,
// in pieces of any size. It adds the padding between them, and buffers nothing.
type Writer struct {
	w         io.Writer
	alignment int64
	pending   []Tensor // the first has had written bytes
	written   int64
	size      int64
}

// NewWriter writes the header to w.
func NewWriter(w io.Writer, meta []KV, tensors []Tensor) (*Writer, error) {
	header := le.AppendUint32([]byte(Magic), version)
	header = le.AppendUint64(le.AppendUint64(header, uint64(len(tensors))), uint64(len(meta)))
	values := make(map[string]Value, len(meta))
	for _, kv := range meta {
		value, err := ValueOf(kv.Value)
		if err != nil {
			return nil, fmt.Errorf("metadata key %q: %w", kv.Key, err)
		}
		if _, seen := values[kv.Key]; seen {
			return nil, fmt.Errorf("the metadata key %q is given twice", kv.Key)
		}
		values[kv.Key] = value
		header = appendValue(appendText(header, kv.Key), value)
	}
	alignment, err := alignmentOf(values)
	if err != nil {
		return nil, err
	}
	offset := int64(0)
	for _, t := range tensors {
		if err := t.check(); err != nil {
			return nil, err
		}
		header = appendTensor(header, t, offset)
		offset += align(t.Size(), alignment)
	}
	header = append(header, padding(int64(len(header)), alignment)...)
	if _, err := w.Write(header); err != nil {
		return nil, err
	}
	return &Writer{w: w, alignment: alignment, pending: tensors, size: int64(len(header)) + offset}, nil
}

// Size is the length that the finished file will have.
func (w *Writer) Size() int64 { return w.size }

func (w *Writer) Write(data []byte) (int, error) {
	done := 0
	for done < len(data) {
		if len(w.pending) == 0 {
			return done, errors.New("there is more data than the tensors hold")
		}
		size := w.pending[0].Size()
		n, err := w.w.Write(data[done:][:min(int64(len(data)-done), size-w.written)])
		done, w.written = done+n, w.written+int64(n)
		if err == nil && w.written == size {
			w.pending, w.written = w.pending[1:], 0
			_, err = w.w.Write(padding(size, w.alignment))
		}
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// Close reports data that is still missing. It leaves the underlying writer open.
func (w *Writer) Close() error {
	if len(w.pending) > 0 {
		return fmt.Errorf("tensor %q got %d of its %d bytes", w.pending[0].Name, w.written, w.pending[0].Size())
	}
	return nil
}

func padding(after, alignment int64) []byte { return make([]byte, align(after, alignment)-after) }

func appendText(to []byte, text string) []byte {
	return append(le.AppendUint64(to, uint64(len(text))), text...)
}

func appendValue(to []byte, v Value) []byte {
	if v.Array {
		to = le.AppendUint32(to, uint32(array))
	}
	to = le.AppendUint32(to, uint32(v.Kind))
	if v.Array {
		to = le.AppendUint64(to, uint64(v.Len()))
	}
	if v.Kind != String {
		return append(to, v.data...)
	}
	for i := range v.Len() {
		text, _ := v.Text(i)
		to = appendText(to, text)
	}
	return to
}

func appendTensor(to []byte, t Tensor, offset int64) []byte {
	to = le.AppendUint32(appendText(to, t.Name), uint32(len(t.Shape)))
	for _, length := range t.Shape {
		to = le.AppendUint64(to, uint64(length))
	}
	return le.AppendUint64(le.AppendUint32(to, uint32(t.Type)), uint64(offset))
}
