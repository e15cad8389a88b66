package engine

import (
	"cmp"
	"fmt"
	"math"

	"sluice/internal/bytesize"
	"sluice/internal/device"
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
	// Device is set if a GPU takes part, and Workers if other machines do.
	Device  *DevicePlan  `json:"device,omitempty"`
	Workers []WorkerPlan `json:"workers,omitempty"`

	placement placement
	// hostShare is the part of the context that is in the CPU's memory, and reserved what a device takes
	// of that memory for its context and batches.
	hostShare        float64
	reserved         int64
	config           Config
	shape            shape
	cells, sequences int
	tokenBytes       int64
	fixedState       int64
	checkpointBudget int64
	// banks are the pool on a device, unless bankError says why there can be none.
	banks     []device.Bank
	bankError error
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
func NewPlan(m *loader.Model, c Config) (p Plan, err error) {
	list, err := placements(m, c)
	for _, place := range list {
		if p, err = planOn(m, c, place); err == nil {
			break
		}
	}
	return p, err
}

func planOn(m *loader.Model, c Config, place placement) (Plan, error) {
	s := readShape(m, 0)
	c, err := c.withDefaults(s)
	if err != nil {
		return Plan{}, err
	}
	if remote := place.remoteLayers(); remote > 0 {
		s = readShape(m, remote)
	}
	place.pooled = place.pooled && !c.Plain && len(s.layers) > 0
	p := planFor(s, c, place, c.fullContext(s))
	if d := p.Device; c.Plain && d != nil && !c.CPUExperts && d.Least+s.expertBytes > d.Budget {
		return p, fmt.Errorf("without the expert cache this model needs %s on %s, which has %s; use --experts-on cpu or --device cpu; %s",
			bytesize.Format(d.Least+s.expertBytes), d.Name, bytesize.Format(d.Budget), llama.DevicesFound())
	}
	if c.Plain || c.ExpertSlots > 0 && len(s.layers) > 0 {
		return p, p.bankError
	}
	for c.Context == 0 && (p.check() != nil || p.contextCrowds()) && p.Context > smallestDefaultContext {
		p = planFor(s, c, place, max(p.Context/2, smallestDefaultContext))
	}
	return p, p.check()
}

func (c Config) fullContext(s shape) int {
	return cmp.Or(c.Context, max(16, min(s.trained, defaultContext)))
}

func (p *Plan) check() error {
	if err := p.checkDevice(); err != nil {
		return err
	}
	if p.Least > p.Ceiling {
		return &CeilingError{p.Ceiling, p.Least, p.Context}
	}
	return nil
}

func planFor(s shape, c Config, place placement, context int) Plan {
	c.Context = context
	p := Plan{
		Ceiling: c.Memory, Weights: s.denseBytes, Context: context, DenseReadBytes: s.denseBytes - s.lookupBytes,
		ExpertsPerLayer: s.experts, ExpertsPerToken: s.used, ExpertLayers: len(s.layers),
		Experts: s.slotBytes() * int64(s.experts), config: c, shape: s, placement: place,
	}
	for _, w := range place.workers {
		p.Workers = append(p.Workers, WorkerPlan{w.Device.Name, w.Layers})
	}
	if place.device == nil {
		p.hostShare = p.localShare()
	}
	p.sizeState()
	// Measured: the process with its libraries and a few requests, and the tokenizer. Then the policy's tables,
	// lookahead routers, logits, and buffers for the disk tier.
	p.Runtime = 72*bytesize.MiB + int64(s.vocabulary)*400 + int64(c.Threads)*2*bytesize.MiB + int64(p.cells)*64 +
		int64(len(s.classes)+2)*pages.Huge + int64(len(s.layers)*s.experts*(s.experts+s.width*34/32)) + int64(s.vocabulary)*4*int64(c.Parallel) + p.onHost(p.fixedState)
	if c.CacheDir != "" {
		p.Runtime += diskBuffers * (kvcache.BlockTokens*p.tokenBytes + p.checkpointBudget/checkpointsKept)
	}
	p.State = p.stateBytes(context, p.checkpointBudget)
	p.Scratch = p.scratchBytes(c.Batch, context, maxOutputs)

	if place.device != nil {
		p.addDevice()
	}
	if place.pooled {
		p.addBanks()
	} else {
		p.addPool()
	}
	if place.device != nil || len(place.workers) > 0 {
		// Their memory is not shared out between models, so this one must be alone.
		p.Most = max(p.Most, p.Ceiling)
	}
	return p
}

// addPool gives a pool on the CPU what the ceiling has left.
func (p *Plan) addPool() {
	s, context := p.shape, p.Context
	fixed := p.Weights + p.Runtime + p.reserved
	p.Least = wholeMiB(fixed + p.State + p.Scratch + s.layerBytes())
	p.Most = max(p.Least, fixed+p.State+p.Scratch+p.Experts)
	p.Pool = p.poolBytes(p.stateBytes(0, 0) + p.scratchBytes(1, 0, 1))
	if len(s.layers) > 0 {
		p.Slots = float64(p.Pool) / float64(s.slotBytes())
		p.SlotsWhenFull = float64(p.poolBytes(p.State+p.scratchBytes(1, context, 1))) / float64(s.slotBytes())
	}
}

func wholeMiB(bytes int64) int64 { return (bytes + bytesize.MiB - 1) / bytesize.MiB * bytesize.MiB }

func (p *Plan) onHost(stateBytes int64) int64 { return int64(float64(stateBytes) * p.hostShare) }

// holdsAll reports whether every expert has a slot.
func (p *Plan) holdsAll() bool { return p.Slots >= float64(p.ExpertsPerLayer) }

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
	if c.KVType == "q8_0" && !llama.Bundled {
		p.fixedState += 2 * bytesize.MiB // for rotating keys and values before they are rounded
	}
	if sequenceBytes > 0 {
		p.checkpointBudget = checkpointsKept * (sequenceBytes + 16*int64(s.window) + 4096)
	}
}

// stateBytes is what the context takes once it has held this many tokens. Checkpoints are on Go's
// heap, which keeps a third more than is live.
func (p *Plan) stateBytes(tokens int, checkpointBytes int64) int64 {
	return p.onHost(p.tokenBytes*int64(tokens+kvcache.BlockTokens)) + checkpointBytes*4/3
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
	return min(p.Experts, max(p.Ceiling-p.Weights-p.Runtime-p.reserved-taken, p.shape.layerBytes()))
}
