package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
)

// A recording is a header and then zstd frames, which hold each token's choices as little-endian int16.
// Every frame has whole tokens and a checksum, so a crash costs only the frame being filled.
const (
	magic   = "SLUICETR"
	version = 1
	// frameTokens is short enough to lose, and long enough to compress.
	frameTokens = 64
	window      = 1 << 20
)

type header struct {
	Magic                          [len(magic)]byte
	Version, Layers, Experts, Used uint32
}

// Writer records a trace. It is not safe for concurrent use.
type Writer struct {
	shape   *Trace
	file    *os.File
	encoder *zstd.Encoder
	pending []byte // tokens that are not yet in the file
	frame   []byte
	err     error // a failed write may have left half a frame, so nothing can follow it
}

// Create starts a recording at path, replacing any file there.
func Create(path string, layers, experts, used int) (*Writer, error) {
	shape, err := New(layers, experts, used)
	if err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window),
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithSingleSegment(false))
	if err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	h := header{[len(magic)]byte([]byte(magic)), version, uint32(layers), uint32(experts), uint32(used)}
	if err := binary.Write(file, le, h); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Writer{shape: shape, file: file, encoder: encoder}, nil
}

// Append records one token's choices, layer after layer. It refuses choices that Read would refuse,
// and the recording can go on after that.
func (w *Writer) Append(token []int16) error {
	if w.err != nil {
		return w.err
	}
	if err := w.shape.check(token); err != nil {
		return fmt.Errorf("recording routing: %w", err)
	}
	for _, expert := range token {
		w.pending = le.AppendUint16(w.pending, uint16(expert))
	}
	if len(w.pending) >= frameTokens*2*len(token) {
		w.flush()
	}
	return w.err
}

func (w *Writer) flush() {
	if w.err == nil && len(w.pending) > 0 {
		w.frame = w.encoder.EncodeAll(w.pending, w.frame[:0])
		w.pending = w.pending[:0]
		_, w.err = w.file.Write(w.frame)
	}
}

// Close writes the last tokens and closes the file.
func (w *Writer) Close() error {
	w.flush()
	err := errors.Join(w.err, w.file.Close())
	w.err = os.ErrClosed
	return err
}

func decodeRecording(r io.Reader) (*Trace, error) {
	var h header
	if err := binary.Read(r, le, &h); err != nil {
		return nil, fmt.Errorf("the trace ends inside its header; record it again: %w", err)
	}
	if h.Version != version {
		return nil, fmt.Errorf("the trace has version %d, and this build reads version %d; upgrade Sluice", h.Version, version)
	}
	t, err := New(int(h.Layers), int(h.Experts), int(h.Used))
	if err != nil {
		return nil, err
	}
	frames, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return nil, err
	}
	defer frames.Close()
	token := make([]int16, t.Layers*t.Used)
	for {
		switch err := binary.Read(frames, le, token); {
		case errors.Is(err, io.EOF):
			return t, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			t.Truncated = true
			return t, nil
		case err != nil:
			return nil, fmt.Errorf("the trace is damaged near token %d; record it again: %w", t.Tokens(), err)
		}
		if err := t.Append(token); err != nil {
			return nil, err
		}
	}
}
