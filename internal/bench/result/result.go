// Package result is the stored form of a benchmark, and its tables.
package result

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"
)

const (
	format  = "sluice-bench"
	version = 1
)

// The lanes.
const (
	Serve      = "serve"
	Experts    = "experts"
	Prefix     = "prefix"
	Perplexity = "perplexity"
	Cache      = "cache"
)

// Result is one run of one lane.
type Result struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Lane    string    `json:"lane"`
	Created time.Time `json:"created"`
	// Sluice is the version of the program that measured, and Command its arguments.
	Sluice  string   `json:"sluice"`
	Command string   `json:"command"`
	Machine *Machine `json:"machine,omitempty"`
	Model   *Model   `json:"model,omitempty"`
	// Prompts is a hash of the prompts before they were salted, and Seed makes the salts.
	Prompts string   `json:"prompts,omitempty"`
	Seed    uint32   `json:"seed,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Rows    []*Row   `json:"rows,omitempty"`
}

// Machine is the hardware that the client ran on. Bandwidths are measured, in bytes a second.
type Machine struct {
	System          string  `json:"system"`
	CPU             string  `json:"cpu"`
	Vector          string  `json:"vector"`
	Cores           int     `json:"cores"`
	Memory          int64   `json:"memory"`
	MemoryBandwidth float64 `json:"memory_bandwidth"`
	ReadBandwidth   float64 `json:"read_bandwidth,omitempty"`
}

// Model describes the GGUF under test. TokenBytes of its weights are read to decode one token.
type Model struct {
	File         string `json:"file"`
	Architecture string `json:"architecture"`
	Quantization string `json:"quantization"`
	Bytes        int64  `json:"bytes"`
	TokenBytes   int64  `json:"token_bytes"`
}

// Case is what sets one row apart from the others. Each lane uses some of the fields.
type Case struct {
	Name string `json:"name"`
	// RAM is what the server was left, page cache included; 0 is all of it.
	RAM       int64  `json:"ram,omitempty"`
	Memory    int64  `json:"memory,omitempty"`
	Slots     int    `json:"slots,omitempty"`
	Policy    string `json:"policy,omitempty"`
	Predictor string `json:"predictor,omitempty"`
	Reader    string `json:"reader,omitempty"`
	Kernels   string `json:"kernels,omitempty"`
	Workload  string `json:"workload,omitempty"`
	Streams   int    `json:"streams,omitempty"`
	// Context is --ctx in the experts lane, and the length of the prefix in the prefix lane.
	Context    int `json:"context,omitempty"`
	Questions  int `json:"questions,omitempty"`
	Candidates int `json:"candidates,omitempty"`
}

// Row is the measurements of one case.
type Row struct {
	Case
	// Command started the server, and Build is the version that it gave.
	Command string `json:"command,omitempty"`
	Build   string `json:"build,omitempty"`
	// Skipped says why nothing could be measured.
	Skipped string `json:"skipped,omitempty"`
	// Figures holds each metric's median. Runs holds those that were measured more than once.
	Figures map[string]float64 `json:"figures,omitempty"`
	Runs    map[string]Summary `json:"runs,omitempty"`
	// Texts holds a hash of each run's output, or "" for a run that failed.
	Texts    []string       `json:"texts,omitempty"`
	Stops    map[string]int `json:"stops,omitempty"`
	Failures []string       `json:"failures,omitempty"`
}

// New starts a result.
func New(lane string) *Result {
	return &Result{Format: format, Version: version, Lane: lane, Created: time.Now().UTC().Truncate(time.Second)}
}

// Add appends a row.
func (r *Result) Add(c Case) *Row {
	row := &Row{Case: c}
	r.Rows = append(r.Rows, row)
	return row
}

// Note adds a remark that readers of the figures need, once.
func (r *Result) Note(text string) {
	if !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

// Fail records a run that gave no figures. A row stays skipped until it has some.
func (r *Row) Fail(err error) {
	r.Failures = append(r.Failures, err.Error())
	if len(r.Figures) == 0 {
		r.Skipped = err.Error()
	}
}

// Encode returns JSON with one line to a row, which keeps files small and their diffs readable.
func (r *Result) Encode() ([]byte, error) {
	header := *r
	header.Rows = nil
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(header); err != nil {
		return nil, err
	}
	out.Truncate(out.Len() - len("\n}\n"))
	out.WriteString(",\n  \"rows\": [")
	encoder.SetIndent("", "")
	for i, row := range r.Rows {
		if i > 0 {
			out.WriteByte(',')
		}
		out.WriteString("\n    ")
		if err := encoder.Encode(row); err != nil {
			return nil, err
		}
		out.Truncate(out.Len() - len("\n"))
	}
	out.WriteString("\n  ]\n}\n")
	return out.Bytes(), nil
}

// Read opens a stored result.
func Read(path string) (*Result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var r Result
	err = json.Unmarshal(data, &r)
	switch {
	case r.Format == format && r.Version != version:
		return nil, fmt.Errorf("%s has result version %d, and this Sluice reads version %d; use the Sluice that wrote it", path, r.Version, version)
	case err != nil:
		return nil, fmt.Errorf("%s is not a whole benchmark result: %w", path, err)
	case r.Format != format || layouts[r.Lane] == nil || slices.Contains(r.Rows, nil):
		return nil, fmt.Errorf("%s is not a benchmark result; 'sluice bench LANE --out FILE' writes one", path)
	}
	return &r, nil
}
