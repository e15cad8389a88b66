package engine

import (
	"os"
	"time"

	"sluice/internal/bytesize"
	"sluice/internal/llama"
	"sluice/internal/machine"
)

// budget tracks what the context and batches have taken from the memory that experts would otherwise have.
type budget struct {
	// peakCells is the most that were ever in use. llama.cpp fills the lowest free cell first, so no
	// later one has been touched.
	peakCells int
	// The largest batch since scratch memory was last given back.
	tokens, outputs int
	// peakOutputs rows of llama.cpp's logits stay in memory for good.
	peakOutputs int
	// withheld is kept from the pool because the process or the machine is short of memory.
	withheld int64
	checked  time.Time
}

const (
	// resizeStep is the least by which the pool grows, and what it gives up beyond need when it shrinks.
	resizeStep = 8 * bytesize.MiB
	// checkEvery is how often the real use of memory is looked at.
	checkEvery = 500 * time.Millisecond
	// ceilingMargin is left for what the process may take between two looks.
	ceilingMargin = 16 * bytesize.MiB
	// machineMargin is the available memory below which the pool gives way to the rest of the machine.
	machineMargin = 192 * bytesize.MiB
	// rewarmStep is how much the pool must get back at once to be filled again while idle.
	rewarmStep = 64 * bytesize.MiB
)

// correct replaces the plan's estimates with what llama.cpp really made.
func (p *Plan) correct(context *llama.Context) {
	if p.hostShare == 1 {
		p.Runtime += context.FixedBytes - p.fixedState
		p.tokenBytes, p.fixedState = context.TokenBytes, context.FixedBytes
	}
	switch {
	case !context.Volatile:
		p.checkpointBudget = 0
	case p.checkpointBudget == 0:
		p.checkpointBudget = checkpointsKept * max(p.fixedState/int64(p.sequences), p.tokenBytes*int64(context.Window))
	}
}

// fitPool makes room for a batch of this size, and gives the pool whatever that leaves.
func (e *Engine) fitPool(tokens, outputs int) error {
	b, x := &e.budget, e.experts
	b.peakCells, b.peakOutputs = max(b.peakCells, e.tree.Usage().Used+tokens), max(b.peakOutputs, outputs)
	if x == nil || x.onDevice {
		return nil
	}
	if tokens <= e.plan.config.Parallel && b.tokens > e.plan.config.Parallel && x.budget < e.plan.Experts && !e.prefilling() {
		e.context.ReleaseScratch()
		b.tokens, b.outputs = 0, 0
	}
	b.tokens, b.outputs = max(b.tokens, tokens), max(b.outputs, outputs)
	taken := e.plan.stateBytes(b.peakCells, e.tree.Usage().CheckpointBytes) + e.plan.scratchBytes(b.tokens, b.peakCells, b.outputs) +
		int64(max(0, b.peakOutputs-b.outputs))*int64(e.vocab.Size())*4
	if e.plan.config.ProcessMemory > 0 && time.Since(b.checked) > checkEvery {
		before := b.withheld
		b.withheld, b.checked = e.shortfall(e.plan.poolBytes(taken)), time.Now()
		if before-b.withheld > rewarmStep {
			x.pool.Preload(x.pool.Heat())
		}
	}
	allowed := e.plan.poolBytes(taken)
	if e.plan.config.ExpertSlots == 0 {
		allowed = max(allowed-b.withheld, e.plan.shape.layerBytes())
	}
	switch {
	case allowed < x.budget:
		return x.resize(max(allowed-resizeStep, e.plan.shape.layerBytes()))
	case allowed >= x.budget+2*resizeStep || x.budget == 0 || allowed == e.plan.Experts:
		return x.resize(allowed)
	}
	return nil
}

// shortfall is by how much a pool of this size would overrun the process's ceiling or the machine's memory.
func (e *Engine) shortfall(pool int64) int64 {
	growth := pool - e.experts.store.usedBytes()
	var short int64
	if process, err := machine.Process(os.Getpid()); err == nil {
		short = max(short, process.Resident+growth+ceilingMargin-e.plan.config.ProcessMemory)
	}
	if _, available, err := e.plan.config.machineMemory(); err == nil {
		short = max(short, growth+machineMargin-available)
	}
	return short
}

// trimIdle keeps old prefixes from crowding out experts, which cost more to lose: a prefix comes back
// from disk in one sequential read. Memory that the context has touched already is free to use.
func (e *Engine) trimIdle(tokens int) {
	if e.experts == nil || e.disk == nil || e.experts.budget >= e.plan.Experts || e.plan.onHost(e.plan.tokenBytes) == 0 {
		return
	}
	const share, spared = 8, 4
	e.tree.Trim(max(e.budget.peakCells, int(e.plan.Pool/share/e.plan.onHost(e.plan.tokenBytes)))-tokens, spared)
}
