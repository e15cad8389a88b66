package engine

import (
	"fmt"
	"math"
	"strings"

	"sluice/internal/bytesize"
	"sluice/internal/llama"
	"sluice/internal/pages"
	"sluice/kvcache"
	"sluice/loader"
)

// Plan is how a memory ceiling divides. There is one budget: whatever the context and a batch are not
// using at the moment serves as expert slots.
type Plan struct {
	Ceiling int64 `json:"ceiling_bytes"`
	// Weights are those that stay in memory, and Runtime is everything else of a fixed size.
	Weights int64 `json:"weights_bytes"`
	Runtime int64 `json:"runtime_bytes"`
	// State is what Context tokens take, and Scratch what a full batch does.
	Context int   `json:"context"`
	State   int64 `json:"state_bytes"`
	Scratch int64 `json:"scratch_bytes"`
	// Pool holds experts while the context is empty. All of them would take Experts.
	Pool    int64 `json:"pool_bytes"`
	Experts int64 `json:"experts_bytes"`
	// Slots is the mean number per layer with an empty context, and SlotsWhenFull with a full one.
	Slots           float64 `json:"slots_per_layer"`
	SlotsWhenFull   float64 `json:"slots_per_layer_when_full"`
	ExpertsPerLayer int     `json:"experts_per_layer"`
	ExpertsPerToken int     `json:"experts_per_token"`
	ExpertLayers    int     `json:"expert_layers"`
	// DenseReadBytes is what a token reads of the weights that stay in memory.
	DenseReadBytes int64 `json:"dense_read_bytes"`
	// Least is the smallest ceiling that works with this context, and Most the largest that is of use.
	Least int64 `json:"least_bytes"`
	Most  int64 `json:"most_bytes"`

	config           Config
	shape            shape
	cells, sequences int
	tokenBytes       int64
	fixedState       int64
	checkpointBudget int64
}

// CeilingError reports a memory ceiling that is too small.
type CeilingError struct {
	Ceiling, Least int64
	Context        int
}

func (e *CeilingError) Error() string {
	return fmt.Sprintf("a ceiling of %s is too small for this model with a context of %d tokens; the smallest that works is --memory %dMiB",
		bytesize.Format(e.Ceiling), e.Context, e.Least/bytesize.MiB)
}

// smallestDefaultContext is as far as the context shrinks by itself to fit.
const smallestDefaultContext = 2048

// NewPlan divides c.Memory for a model, from its header alone. If the ceiling is too small, it
// returns a *CeilingError beside the plan that did not fit.
func NewPlan(m *loader.Model, c Config) (Plan, error) {
	s := readShape(m)
	c, err := c.withDefaults(s)
	if err != nil {
		return Plan{}, err
	}
	context := c.Context
	if context == 0 {
		context = max(16, min(s.trained, defaultContext))
	}
	p := planFor(s, c, context)
	if c.Plain || c.ExpertSlots > 0 && len(s.layers) > 0 {
		return p, nil
	}
	for c.Context == 0 && p.Least > c.Memory && p.Context > smallestDefaultContext {
		p = planFor(s, c, max(p.Context/2, smallestDefaultContext))
	}
	if p.Least > c.Memory {
		return p, &CeilingError{c.Memory, p.Least, p.Context}
	}
	return p, nil
}

func planFor(s shape, c Config, context int) Plan {
	c.Context = context
	p := Plan{
		Ceiling: c.Memory, Weights: s.denseBytes, Context: context, DenseReadBytes: s.denseBytes - s.lookupBytes,
		ExpertsPerLayer: s.experts, ExpertsPerToken: s.used, ExpertLayers: len(s.layers),
		Experts: s.slotBytes() * int64(s.experts), config: c, shape: s,
	}
	p.sizeState()
	// Measured: the process with its libraries and a few requests, and the tokenizer. Then the policy's tables,
	// lookahead routers, logits, and buffers for the disk tier.
	p.Runtime = 72*bytesize.MiB + int64(s.vocabulary)*400 + int64(c.Threads)*2*bytesize.MiB + int64(p.cells)*64 +
		int64(len(s.classes)+2)*pages.Huge + int64(len(s.layers)*s.experts*(s.experts+s.width*34/32)) + int64(s.vocabulary)*4*int64(c.Parallel) + p.fixedState
	if c.CacheDir != "" {
		p.Runtime += diskBuffers * (kvcache.BlockTokens*p.tokenBytes + p.checkpointBudget/checkpointsKept)
	}
	p.State = p.stateBytes(context, p.checkpointBudget)
	p.Scratch = p.scratchBytes(c.Batch, context, maxOutputs)

	fixed := p.Weights + p.Runtime
	p.Least = (fixed + p.State + p.Scratch + s.layerBytes() + bytesize.MiB - 1) / bytesize.MiB * bytesize.MiB
	p.Most = max(p.Least, fixed+p.State+p.Scratch+p.Experts)
	p.Pool = p.poolBytes(p.stateBytes(0, 0) + p.scratchBytes(1, 0, 1))
	if len(s.layers) > 0 {
		p.Slots = float64(p.Pool) / float64(s.slotBytes())
		p.SlotsWhenFull = float64(p.poolBytes(p.State+p.scratchBytes(1, context, 1))) / float64(s.slotBytes())
	}
	return p
}

// checkpointsKept is the number that the budget holds: a few for each of a few chats.
const checkpointsKept = 16

func (p *Plan) sizeState() {
	s, c := p.shape, p.config
	valueBytes := 2.0
	if c.KVType == "q8_0" {
		valueBytes = 34.0 / 32
	}
	p.tokenBytes = int64(math.Ceil(float64(s.fullValues) * valueBytes))
	// A block on its way from disk needs cells of its own.
	p.cells, p.sequences = p.Context+kvcache.BlockTokens, llama.MaxSequences
	if s.costlySequences() {
		p.sequences = c.Parallel + 5
	} else if s.window > 0 {
		p.sequences = c.Parallel + 24
	}
	sequenceBytes := 4*s.recurrentValues + int64(float64(s.windowValues)*valueBytes)*int64(s.window)
	p.fixedState = sequenceBytes * int64(p.sequences)
	if s.window > 0 {
		// llama.cpp gives windows no more cells than the context, and they must never run out.
		p.cells = max(p.cells, s.window*p.sequences+c.Batch+512)
		p.fixedState += int64(float64(s.windowValues)*valueBytes) * int64(c.Batch+256)
	}
	if sequenceBytes > 0 {
		p.checkpointBudget = checkpointsKept * (sequenceBytes + 16*int64(s.window) + 4096)
	}
}

// stateBytes is what the context takes once it has held this many tokens. Checkpoints are on Go's
// heap, which keeps a third more than is live.
func (p *Plan) stateBytes(tokens int, checkpointBytes int64) int64 {
	return p.tokenBytes*int64(tokens+kvcache.BlockTokens) + checkpointBytes*4/3
}

// scratchBytes bounds what batches of this size touch, over this many cells.
func (p *Plan) scratchBytes(tokens, cells, outputs int) int64 {
	// Tensors lie where a full batch would have them, so small ones share fewer pages.
	rows := int64(min(p.config.Batch, 2*tokens+8))
	const maskBytes = 4 + 2 // once as F32, once as F16
	return rows*p.shape.activations*4 + int64(tokens)*int64(cells+256)*maskBytes + 2*int64(outputs)*int64(p.shape.vocabulary)*4
}

// poolBytes is the room for experts while state and scratch take this much.
func (p *Plan) poolBytes(taken int64) int64 {
	if slots := p.config.ExpertSlots; slots > 0 {
		return min(p.Experts, int64(slots)*p.shape.slotBytes())
	}
	return min(p.Experts, max(p.Ceiling-p.Weights-p.Runtime-taken, p.shape.layerBytes()))
}

// String describes the plan in a few lines.
func (p Plan) String() string {
	var b strings.Builder
	line := func(name string, bytes int64, format string, args ...any) {
		fmt.Fprintf(&b, "  %-13s %9s  %s\n", name, bytesize.Format(bytes), fmt.Sprintf(format, args...))
	}
	if p.config.Plain {
		return fmt.Sprintf("Memory plan: none, since the expert cache is off; the context holds %d tokens\n", p.Context)
	}
	fmt.Fprintf(&b, "Memory plan for a ceiling of %s:\n", bytesize.Format(p.Ceiling))
	line("dense weights", p.Weights, "always in memory")
	line("runtime", p.Runtime, "%d threads, %d requests at once", p.config.Threads, p.config.Parallel)
	if p.Experts > 0 {
		line("expert pool", p.Pool, "%.1f of %d experts per layer; %.1f with a full context", p.Slots, p.ExpertsPerLayer, p.SlotsWhenFull)
	}
	line("context", p.State, "at most, for %d tokens; taken as they are used", p.Context)
	line("batch", p.Scratch, "at most, for %d tokens; taken during prefill", p.config.Batch)
	return b.String()
}
