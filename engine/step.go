package engine

import (
	"cmp"
	"fmt"
	"slices"

	"sluice/internal/llama"
)

// work is one branch's share of a batch: its next tokens, of which the last outputs give logits.
type work struct {
	*branch
	tokens, outputs int
	decode          bool
	row             int
}

// sharedBatch is the most tokens in a batch that also decodes, so that a long prompt does not freeze other streams.
const sharedBatch = 256

// schedule chooses the next batch and makes room for it, pre-empting the newest branches if it must.
func (e *Engine) schedule() []work {
	for len(e.running) > 0 {
		e.batch = e.fill(e.batch[:0])
		tokens := 0
		for _, w := range e.batch {
			tokens += w.tokens
		}
		if e.trimIdle(tokens); e.tree.Reserve(tokens) {
			return e.batch
		}
		newest := e.running[len(e.running)-1]
		e.running = e.running[:len(e.running)-1]
		e.release(newest)
		e.waiting = slices.Insert(e.waiting, 0, newest)
		e.totals.Preemptions++
	}
	return nil
}

// fill takes a token from every decoding branch, then prompts, the shortest first.
func (e *Engine) fill(batch []work) []work {
	for _, b := range e.running {
		batch = append(batch, work{branch: b, decode: b.decoding()})
	}
	slices.SortStableFunc(batch, func(a, b work) int {
		return cmp.Or(cmp.Compare(rank(b.decode), rank(a.decode)), a.remaining()-b.remaining())
	})
	room, outputs := e.plan.config.Batch, maxOutputs
	if batch[0].decode {
		room = sharedBatch
	}
	if embedsEveryToken(batch) {
		room = maxOutputs
	}
	for i := range batch {
		w := &batch[i]
		have := len(w.sequence.Tokens)
		end := min(len(w.branch.tokens), have+room, w.wanted+outputs)
		if e.context.Recurrent && !w.job.NoCache {
			// Recurrent state exists only at a sequence's end, so a checkpoint needs the batch to stop there.
			for _, mark := range w.marks {
				if mark > have {
					end = min(end, mark)
				}
			}
		}
		w.tokens, w.outputs = end-have, max(0, end-w.wanted)
		room, outputs = room-w.tokens, outputs-w.outputs
	}
	return slices.DeleteFunc(batch, func(w work) bool { return w.tokens == 0 })
}

// embedsEveryToken says that llama.cpp will give every token of the batch logits, as later versions do for embeddings.
func embedsEveryToken(batch []work) bool {
	return !llama.Bundled && slices.ContainsFunc(batch, func(w work) bool { return w.embed })
}

func rank(b bool) int {
	if b {
		return 1
	}
	return 0
}

// step computes a batch and hands out its outputs.
func (e *Engine) step(batch []work) {
	if !e.context.Recurrent {
		e.compute(batch)
	} else {
		// llama.cpp computes together only recurrent sequences with consecutive ids and equal lengths.
		slices.SortFunc(batch, func(a, b work) int { return a.sequence.ID - b.sequence.ID })
		for len(batch) > 0 {
			n := 1
			for n < len(batch) && batch[n].sequence.ID == batch[0].sequence.ID+n && batch[n].tokens == batch[0].tokens && batch[n].decode == batch[0].decode {
				n++
			}
			e.compute(batch[:n])
			batch = batch[n:]
		}
	}
	e.running = slices.DeleteFunc(e.running, func(b *branch) bool {
		if b.job.err != nil || b.remaining() > 0 {
			return false
		}
		e.complete(b)
		return true
	})
}

func (e *Engine) compute(batch []work) {
	if err := e.decode(batch); err != nil {
		if _, closed := e.inbox.state(); closed {
			err = ErrClosed
		} else {
			e.log.Error("a batch failed", "cause", err)
		}
		for _, w := range batch {
			e.fail(w.branch, err)
		}
		return
	}
	for _, w := range batch {
		e.record(w)
	}
}

func (e *Engine) decode(batch []work) error {
	tokens, outputs, embed := 0, 0, false
	for _, w := range batch {
		tokens, outputs, embed = tokens+w.tokens, outputs+w.outputs, embed || w.embed
	}
	if embedsEveryToken(batch) {
		outputs = tokens
	}
	if err := cmp.Or(e.checkMapped(), e.fitPool(tokens, outputs)); err != nil {
		return err
	}
	for i, w := range batch {
		have := len(w.sequence.Tokens)
		batch[i].row = e.context.Add(w.sequence.ID, have, w.branch.tokens[have:have+w.tokens], w.outputs)
	}
	if e.experts != nil {
		e.experts.begin(batch)
	}
	e.publish()
	e.mu.Unlock()
	err := e.context.Decode(embed)
	e.mu.Lock()
	if e.experts == nil {
		return cmp.Or(err, e.checkMapped())
	}
	waits, err := e.experts.end(err)
	e.bill(batch, waits)
	return err
}

// checkMapped keeps llama.cpp from faulting on a file that was cut short, and voids what it computed from a changed one.
func (e *Engine) checkMapped() error {
	if e.mapped == nil {
		return nil
	}
	return e.mapped.Check()
}

// fail undoes a branch's part in a batch that failed. Its job ends at the next reap.
func (e *Engine) fail(b *branch, err error) {
	b.job.err = cmp.Or(b.job.err, err)
	e.state.Truncate(b.sequence.ID, len(b.sequence.Tokens))
	// The volatile state is void, so no checkpoint is taken; earlier ones stand.
	e.tree.Release(b.sequence, b.keep)
	b.sequence = nil
}

// record enters computed tokens in the tree, and passes on their outputs.
func (e *Engine) record(w work) {
	b := w.branch
	have := len(b.sequence.Tokens)
	end := have + w.tokens
	e.tree.Extend(b.sequence, b.tokens[have:end])
	if !w.decode {
		b.job.meter.stats.KV.ComputedTokens += w.tokens
		e.totals.ComputedTokens += int64(w.tokens)
		b.job.stream.advance(b.job.meter.stats.KV)
		for _, mark := range b.marks {
			if mark > have && mark <= end {
				e.checkpoint(b, mark)
			}
		}
	}
	for position := end - w.outputs; position < end && b.job.err == nil; position++ {
		output := e.context.Logits
		if b.embed {
			output = e.context.Embedding
		}
		values := output(w.row + position - have)
		if values == nil {
			b.job.err = fmt.Errorf("the model gave no output for position %d", position)
			return
		}
		b.wanted = position + 1
		b.onOutput(b, position, values)
	}
}

// prefilling reports whether a prompt is being computed or about to be.
func (e *Engine) prefilling() bool {
	return slices.ContainsFunc(e.running, func(b *branch) bool { return b.sequence != nil && b.remaining() > e.plan.config.Parallel })
}
