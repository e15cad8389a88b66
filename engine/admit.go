package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/kvcache"
)

const (
	// minTrunk is the shortest shared prefix that is worth waiting a batch for, and minRestored a read from disk.
	minTrunk    = 16
	minRestored = 16
	// headroom is the number of cells left for each running branch to grow into when another is admitted.
	headroom = 32
	// spareSequences are never held, so that a fork can evict one besides its source.
	spareSequences = 2
)

type verdict int

const (
	admitted verdict = iota
	// passed leaves a branch waiting while later ones go ahead; blocked holds those up too.
	passed
	blocked
)

// admit starts waiting branches, in order, for as long as there is room.
func (e *Engine) admit() {
	limit := min(e.tree.Sequences-len(e.pins)-spareSequences, maxOutputs)
	for i := 0; i < len(e.waiting) && len(e.running) < limit; {
		b := e.waiting[i]
		switch e.consider(b) {
		case passed:
			i++
		case blocked:
			return
		case admitted:
			e.waiting = slices.Delete(e.waiting, i, i+1)
			switch {
			case b.job.err != nil:
				e.end(b)
			case b.remaining() == 0:
				e.complete(b)
				i = 0
			default:
				e.running = append(e.running, b)
			}
		}
	}
}

func (e *Engine) consider(b *branch) verdict {
	generating, forking, promised := 0, 0, 0
	for _, r := range e.running {
		promised += r.remaining() + headroom
		generating, forking = generating+rank(r.generator != nil), forking+rank(r.forks)
	}
	// Any more would push out each other's checkpoints and sequences before their branches could start.
	if b.forks && e.state.volatile() && forking >= min(checkpointsKept/2, max(1, e.tree.Sequences/4)) {
		return passed
	}
	if b.generator != nil && generating >= e.plan.config.Parallel {
		return passed
	}
	match := kvcache.Private()
	if !b.job.NoCache {
		match = e.tree.Match(b.job.Tenant, b.tokens[:b.wanted])
		if e.awaitsTrunk(b, match.Length) {
			return passed
		}
	}
	if held := e.tree.Usage().Held; held+promised+len(b.tokens)-match.Held > e.tree.Cells {
		if len(e.running) > 0 {
			return blocked
		}
		b.job.err = &InvalidError{"prompt", fmt.Sprintf("its %d tokens do not fit in the context of %d beside the %d that are pinned; release a prefix or raise --ctx",
			len(b.tokens), e.tree.Cells, held)}
		return admitted
	}
	e.start(b, match)
	return admitted
}

// awaitsTrunk reports whether a running branch is about to compute more of b's tokens than are cached.
func (e *Engine) awaitsTrunk(b *branch, cached int) bool {
	if b.wanted < cached+minTrunk {
		return false
	}
	for _, r := range e.running {
		if r.job.NoCache || r.job.Tenant != b.job.Tenant || r.decoding() {
			continue
		}
		if common := kvcache.Common(b.tokens[:b.wanted], r.tokens); common >= cached+minTrunk && common > len(r.sequence.Tokens) {
			if !slices.Contains(r.marks, common) {
				r.marks = append(r.marks, common)
			}
			return true
		}
	}
	return false
}

// start gives a branch a sequence with as much of its prefix as memory and the disk have.
func (e *Engine) start(b *branch, match kvcache.Match) {
	j := b.job
	if j.meter.admitted.IsZero() {
		j.meter.admitted = time.Now()
		e.inbox.dequeue()
	}
	for {
		b.sequence = e.tree.Fork(match)
		err := e.resume(b, match)
		if err == nil {
			break
		}
		// The file at fault is gone now, so the next try gets further or does without.
		e.log.Warn("a cached prefix could not be used", "cause", err)
		e.tree.Drop(b.sequence)
		if match = e.tree.Match(j.Tenant, b.tokens[:b.wanted]); errors.Is(err, errCheckpoint) {
			match = e.tree.Match(j.Tenant, nil)
		}
	}
	// Where prompts have parted once they will again.
	if match.Common >= len(b.sequence.Tokens)+minTrunk {
		b.marks = append(b.marks, match.Common)
	}
	kv, have := &j.meter.stats.KV, len(b.sequence.Tokens)
	kv.CachedTokens += max(0, have-b.inherited)
	kv.RestoredTokens += max(0, have-max(match.Length, b.inherited))
	b.inherited = max(b.inherited, b.wanted+1)
	j.stream.advance(*kv)
}

var errCheckpoint = errors.New("llama.cpp did not take a checkpoint back")

// resume brings a forked sequence to the furthest point that it can go on from.
func (e *Engine) resume(b *branch, match kvcache.Match) error {
	if e.disk != nil && !b.job.NoCache && b.wanted >= match.Length+minRestored {
		if chain, length := e.onDisk(b.job.Tenant, b.tokens[:b.wanted]); length >= match.Length+minRestored {
			e.trimIdle(length - match.Length)
			if e.tree.Reserve(length - match.Length) {
				e.budget.peakCells = max(e.budget.peakCells, e.tree.Usage().Used+length-match.Length)
				if e.fitPool(0, 0) == nil {
					return e.restore(b.sequence, chain, b.tokens[:length])
				}
			}
		}
	}
	if match.Checkpoint != nil && e.state.resume(b.sequence.ID, match.Checkpoint.State) != nil {
		return errCheckpoint
	}
	return nil
}

// complete ends a branch whose tokens have all been computed.
func (e *Engine) complete(b *branch) {
	if b.onComplete != nil {
		b.onComplete(b)
	}
	e.end(b)
}
