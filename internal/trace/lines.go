package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
)

const (
	maxLine = 4 << 20
	// blank is what may come before a line's JSON: white space, or a byte-order mark.
	blank = "\ufeff \t\r\n"
)

// decodeLines reads a line {"meta": {"layers", "n_experts", "top_k"}}, and then
// a line {"routed": {"LAYER": [experts]}} for each token.
func decodeLines(r io.Reader) (*Trace, error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	var t *Trace
	for number := 1; lines.Scan(); number++ {
		line := bytes.TrimLeft(lines.Bytes(), blank)
		var err error
		switch {
		case len(line) == 0:
		case t == nil:
			t, err = decodeMeta(line)
		default:
			err = t.appendLine(line)
			if errors.Is(err, io.ErrUnexpectedEOF) && !lines.Scan() {
				t.Truncated = true
				return t, lines.Err()
			}
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("reading lines of up to %d MiB: %w", maxLine>>20, err)
	}
	return t, nil
}

func decodeMeta(line []byte) (*Trace, error) {
	var first struct {
		Meta *struct {
			Layers  int `json:"layers"`
			Experts int `json:"n_experts"`
			Used    int `json:"top_k"`
		} `json:"meta"`
	}
	if json.Unmarshal(line, &first) != nil || first.Meta == nil {
		return nil, errors.New(`a trace starts with a line like {"meta": {"layers": 24, "n_experts": 32, "top_k": 4}}`)
	}
	return New(first.Meta.Layers, first.Meta.Experts, first.Meta.Used)
}

func (t *Trace) appendLine(line []byte) error {
	var step struct {
		Routed map[int][]int16 `json:"routed"`
	}
	// A Decoder, unlike Unmarshal, tells a line that was cut from one that is wrong.
	if err := json.NewDecoder(bytes.NewReader(line)).Decode(&step); err != nil {
		return err
	}
	if len(step.Routed) != t.Layers {
		return fmt.Errorf(`"routed" has %d layers, not %d`, len(step.Routed), t.Layers)
	}
	var token []int16
	for _, layer := range slices.Sorted(maps.Keys(step.Routed)) {
		if len(step.Routed[layer]) != t.Used {
			return fmt.Errorf("layer %d has %d experts, not %d", layer, len(step.Routed[layer]), t.Used)
		}
		token = append(token, step.Routed[layer]...)
	}
	return t.Append(token)
}
