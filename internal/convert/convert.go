// Package convert turns a transformers checkpoint in safetensors into a GGUF file. The weights stream
// through a small buffer, so a model of any size converts in the memory that its tokenizer takes.
package convert

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"sluice/internal/gguf"
)

// DefaultQuant is the type of the matrices unless another is asked for.
const DefaultQuant = "Q8_0"

// chunkWeights is a whole number of blocks, and few enough to stay in the CPU's cache.
const chunkWeights = 1 << 16

// formats holds what can be written, with llama.cpp's general.file_type for each.
var formats = map[gguf.Type]struct {
	fileType int
	encode   func(to []byte, weights []float32) []byte
}{
	gguf.F32:  {0, gguf.AppendF32},
	gguf.F16:  {1, gguf.AppendF16},
	gguf.Q8_0: {7, gguf.AppendQ8_0},
}

// Plan is a conversion that has been checked from the checkpoint's JSON files and headers alone.
type Plan struct {
	// Header is the start of the GGUF file, up to the weights, and Size is the whole file's.
	Header []byte
	Size   int64

	source  Source
	meta    []gguf.KV
	outputs []output
}

// NewPlan prepares a conversion to Q8_0, F16 or F32. It opens every file that Write will need.
func NewPlan(source Source, name, quant string) (*Plan, error) {
	matrixType, err := parseQuant(quant)
	if err != nil {
		return nil, err
	}
	config, err := readConfig(source)
	if err != nil {
		return nil, err
	}
	tensors, err := readTensors(source)
	if err != nil {
		return nil, err
	}
	p := &Plan{source: source}
	if p.outputs, err = layOut(config, tensors, matrixType); err != nil {
		return nil, err
	}
	vocabulary, err := tokenizerMetadata(source, config.Vocabulary)
	if err != nil {
		return nil, err
	}
	p.meta = slices.Concat([]gguf.KV{
		{Key: "general.architecture", Value: config.architecture()},
		{Key: "general.name", Value: name},
		{Key: "general.file_type", Value: formats[matrixType].fileType},
		{Key: "general.quantization_version", Value: 2},
	}, config.metadata(), vocabulary)
	var header bytes.Buffer
	writer, err := p.start(&header)
	if err != nil {
		return nil, err
	}
	p.Header, p.Size = header.Bytes(), writer.Size()
	return p, nil
}

func parseQuant(quant string) (gguf.Type, error) {
	for matrixType := range formats {
		if strings.EqualFold(matrixType.String(), quant) {
			return matrixType, nil
		}
	}
	return 0, fmt.Errorf("safetensors convert to Q8_0, F16 or F32, and not to %s", quant)
}

func (p *Plan) start(w io.Writer) (*gguf.Writer, error) {
	tensors := make([]gguf.Tensor, len(p.outputs))
	for i, out := range p.outputs {
		tensors[i] = out.Tensor
	}
	return gguf.NewWriter(w, p.meta, tensors)
}

// Write writes the GGUF file, and tells progress how many bytes are done after each tensor.
func (p *Plan) Write(ctx context.Context, w io.Writer, progress func(written int64)) error {
	buffered := bufio.NewWriterSize(w, 1<<20)
	writer, err := p.start(buffered)
	if err != nil {
		return err
	}
	coder := &transcoder{source: p.source, to: writer, raw: make([]byte, 4*chunkWeights), weights: make([]float32, chunkWeights)}
	written := int64(len(p.Header))
	for _, out := range p.outputs {
		if err := coder.writeTensor(ctx, out); err != nil {
			return err
		}
		written += out.Size()
		progress(written)
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// transcoder owns the buffers that weights pass through.
type transcoder struct {
	source       Source
	to           io.Writer
	raw, encoded []byte
	weights      []float32
}

func (t *transcoder) writeTensor(ctx context.Context, out output) error {
	if out.values != nil {
		return t.write(out.Type, out.values)
	}
	for _, s := range out.spans {
		file, err := t.source(s.file)
		if err != nil {
			return err
		}
		for done := int64(0); done < s.weights && ctx.Err() == nil; done += chunkWeights {
			count := min(chunkWeights, s.weights-done)
			if _, err := file.ReadAt(t.raw[:count*s.dtype.width], s.offset+done*s.dtype.width); err != nil {
				return fmt.Errorf("%s: %w", s.file, err)
			}
			s.dtype.decode(t.weights[:count], t.raw)
			if err := t.write(out.Type, t.weights[:count]); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (t *transcoder) write(as gguf.Type, weights []float32) error {
	t.encoded = formats[as].encode(t.encoded[:0], weights)
	_, err := t.to.Write(t.encoded)
	return err
}
