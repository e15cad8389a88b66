// Package trace reads and writes recorded expert routing.
package trace

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	maxLayers  = 1024
	maxExperts = 1 << 15
	maxUsed    = 512
	// maxChoices bounds a trace's memory at 512 MiB: 699,050 tokens of a model that uses 8 experts in 48 layers.
	maxChoices = 1 << 28
)

var le = binary.LittleEndian

// Trace is the experts that each token chose in each layer. Every choice is below Experts,
// and a token's choices in one layer are distinct.
type Trace struct {
	Layers, Experts, Used int
	// Truncated says that the file ended early, as after a crash. The tokens before the cut are here.
	Truncated bool

	choices []int16 // [token][layer][used]
}

// New returns a trace without tokens.
func New(layers, experts, used int) (*Trace, error) {
	if layers < 1 || layers > maxLayers || experts > maxExperts || used < 1 || used > min(experts, maxUsed) {
		return nil, fmt.Errorf("a trace cannot have %d layers that use %d of %d experts", layers, used, experts)
	}
	return &Trace{Layers: layers, Experts: experts, Used: used}, nil
}

// Tokens is the trace's length.
func (t *Trace) Tokens() int { return len(t.choices) / (t.Layers * t.Used) }

// At returns the experts that a token chose in a layer. The caller must not change them.
func (t *Trace) At(token, layer int) []int16 {
	start := (token*t.Layers + layer) * t.Used
	return t.choices[start : start+t.Used : start+t.Used]
}

// Append copies one token's choices, layer after layer.
func (t *Trace) Append(token []int16) error {
	if len(t.choices)+len(token) > maxChoices {
		return fmt.Errorf("the trace is longer than the limit of %d tokens; record a shorter one", t.Tokens())
	}
	if err := t.check(token); err != nil {
		return fmt.Errorf("token %d: %w", t.Tokens(), err)
	}
	t.choices = append(t.choices, token...)
	return nil
}

func (t *Trace) check(token []int16) error {
	if len(token) != t.Layers*t.Used {
		return fmt.Errorf("there are %d choices, not %d for each of %d layers", len(token), t.Used, t.Layers)
	}
	for layer := range t.Layers {
		chosen := token[layer*t.Used:][:t.Used]
		for i, expert := range chosen {
			if expert < 0 || int(expert) >= t.Experts {
				return fmt.Errorf("layer %d chooses expert %d, but there are %d", layer, expert, t.Experts)
			}
			if slices.Contains(chosen[:i], expert) {
				return fmt.Errorf("layer %d chooses expert %d twice", layer, expert)
			}
		}
	}
	return nil
}

// Read reads a trace that has at least one token. It tells the format by the content: Sluice's own,
// a NumPy .npz archive, or JSON lines.
func Read(path string) (*Trace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	t, err := decode(io.NewSectionReader(file, 0, info.Size()))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

func decode(file *io.SectionReader) (t *Trace, err error) {
	r := bufio.NewReader(file)
	start, err := r.Peek(64)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case bytes.HasPrefix(start, []byte(magic)):
		t, err = decodeRecording(r)
	case bytes.HasPrefix(start, []byte("PK")):
		t, err = decodeNPZ(file)
	case bytes.HasPrefix(bytes.TrimLeft(start, blank), []byte("{")):
		t, err = decodeLines(r)
	default:
		err = errors.New("not a routing trace; give a file from 'sluice serve --record-routing', an .npz or JSON lines")
	}
	if err != nil {
		return nil, err
	}
	if t.Tokens() == 0 {
		return nil, errors.New("the trace has no tokens; send the server a request while it records")
	}
	return t, nil
}
