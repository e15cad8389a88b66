// Package bench measures Sluice and its peers in the same way. Each lane fills in a result.
package bench

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"sluice/internal/bench/result"
	"sluice/internal/machine"
	"sluice/loader"
)

// Options are common to the lanes that talk to a server.
type Options struct {
	// Self is the path of the sluice program, which serves models and holds back RAM.
	Self string
	// Model is the GGUF under test. The serve lane can do without it.
	Model *loader.Model
	// ServeFlags go to every 'sluice serve' that a lane starts.
	ServeFlags []string
	Runs       int
	// Seed makes the salts; 0 draws one.
	Seed uint32
	// Timeout bounds a server's start, and each request.
	Timeout  time.Duration
	Progress io.Writer
}

// begin starts a result with a description of the machine and the model.
func (o Options) begin(lane string) (*result.Result, error) {
	if o.Runs < 1 || o.Timeout <= 0 {
		return nil, errors.New("--runs and --timeout must be above 0")
	}
	total, _, err := machine.Memory()
	if err != nil {
		return nil, err
	}
	r := result.New(lane)
	if r.Seed = o.Seed; r.Seed == 0 {
		r.Seed = rand.Uint32()
	}
	r.Machine = &result.Machine{
		System:          runtime.GOOS + "/" + runtime.GOARCH,
		CPU:             machine.CPUName(),
		Vector:          strings.Join(machine.VectorFeatures(), " "),
		Cores:           machine.Cores(),
		Memory:          total,
		MemoryBandwidth: float64(int64(machine.MemoryBandwidth(machine.Cores()))),
	}
	if o.Model != nil {
		r.Model = describe(o.Model)
		bandwidth, err := machine.ReadBandwidth(o.Model.Paths[0])
		if r.Machine.ReadBandwidth = float64(int64(bandwidth)); err != nil {
			r.Note("Storage bandwidth was not measured: " + strings.ReplaceAll(err.Error(), o.Model.Paths[0], r.Model.File) + ".")
		}
	}
	return r, nil
}

func describe(m *loader.Model) *result.Model {
	model := &result.Model{File: filepath.Base(m.Paths[0]), Architecture: m.Arch, Quantization: m.Quantization()}
	var embedding int64
	tied := true
	for _, tensor := range m.Tensors {
		model.Bytes += tensor.Size
		switch tensor.Name {
		case "token_embd.weight":
			embedding = tensor.Size
		case "output.weight":
			tied = false
		}
	}
	// A token reads one row of the embeddings, unless they are the output matrix too.
	if model.TokenBytes = model.Bytes; !tied {
		model.TokenBytes -= embedding
	}
	used, _ := m.Uint(m.Arch + ".expert_used_count")
	for _, layer := range m.ExpertLayers() {
		for _, tensor := range layer.Tensors {
			model.TokenBytes -= tensor.Size - tensor.Size/int64(layer.Experts)*int64(used)
		}
	}
	return model
}

// progress writes numbered lines, which suit a log as well as a terminal: one step can take minutes.
type progress struct {
	out         io.Writer
	done, total int
	start       time.Time
}

func newProgress(out io.Writer, total int) *progress {
	return &progress{out: out, total: total, start: time.Now()}
}

// step reports a row's latest run, by the metrics named or by its error.
func (p *progress) step(row *result.Row, err error, metrics ...string) {
	p.done++
	var outcome strings.Builder
	if err != nil {
		outcome.WriteString(" " + err.Error())
		metrics = nil
	}
	for _, metric := range metrics {
		if raw := row.Raw(metric); len(raw) > 0 {
			fmt.Fprintf(&outcome, " %s=%s", metric, result.Number(raw[len(raw)-1]))
		}
	}
	fmt.Fprintf(p.out, "[%d/%d %s] %s:%s\n", p.done, p.total, time.Since(p.start).Round(time.Second), row.Case, &outcome)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
