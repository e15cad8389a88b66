package engine

import (
	"cmp"
	"runtime"
	"slices"
	"time"

	"sluice/internal/pages"
	"sluice/kvcache"
)

// run is the engine's one goroutine.
func (e *Engine) run(warmed chan<- struct{}) {
	defer close(e.stopped)
	// OpenMP and CUDA keep threads and streams for each thread that calls them.
	runtime.LockOSThread()
	e.mu.Lock()
	defer e.mu.Unlock()
	for more := e.plan.config.Preload; more; {
		more = e.warm()
	}
	e.publish()
	close(warmed)
	for lastBusy := time.Now(); e.receive(); e.publish() {
		e.reap()
		e.admit()
		if batch := e.schedule(); len(batch) > 0 {
			e.step(batch)
			lastBusy = time.Now()
		} else if len(e.waiting) == 0 {
			e.idle(time.Since(lastBusy))
		}
	}
	e.shutDown()
}

// receive queues new jobs, and reports whether the engine is still open.
func (e *Engine) receive() bool {
	jobs, closed := e.inbox.take()
	for _, j := range jobs {
		j.open = len(j.roots)
		e.waiting = append(e.waiting, j.roots...)
	}
	e.releasePins()
	return !closed
}

// reap removes the branches of jobs that were cancelled or have failed. What they computed stays cached.
func (e *Engine) reap() {
	dead := func(b *branch) bool {
		if b.job.err = cmp.Or(b.job.err, b.job.ctx.Err()); b.job.err != nil {
			e.end(b)
		}
		return b.job.err != nil
	}
	e.running, e.waiting = slices.DeleteFunc(e.running, dead), slices.DeleteFunc(e.waiting, dead)
}

// release gives a branch's sequence back to the tree.
func (e *Engine) release(b *branch) {
	if b.sequence == nil {
		return
	}
	e.checkpoint(b, len(b.sequence.Tokens))
	e.tree.Release(b.sequence, b.keep)
	b.sequence = nil
}

// end closes a branch, and with its last one the job. The caller takes it off its list.
func (e *Engine) end(b *branch) {
	e.release(b)
	j := b.job
	if j.open--; j.open > 0 {
		return
	}
	if j.meter.admitted.IsZero() {
		e.inbox.dequeue()
	}
	j.cleanUp()
	unfinished.finish(j.stream, j.meter.finish(), j.err)
}

// spawn queues branches that continue one which is running. They go first, while their prefix is cached.
func (e *Engine) spawn(children ...*branch) {
	for _, child := range children {
		child.job.open++
	}
	e.waiting = slices.Insert(e.waiting, 0, children...)
}

func (e *Engine) checkpoint(b *branch, position int) {
	if e.state.volatile() && !b.job.NoCache && (b.keep == kvcache.Warm || slices.Contains(b.marks, position)) {
		e.tree.Checkpoint(b.sequence, position, func() []byte { return e.state.checkpoint(b.sequence.ID, position) })
	}
}

// persistAfter is how long the engine must have been idle before it writes to disk.
const persistAfter = time.Second

// idle does one small piece of background work, or sleeps until there may be some.
func (e *Engine) idle(quiet time.Duration) {
	if e.warm() {
		return
	}
	if quiet >= persistAfter {
		if slices.ContainsFunc(e.cached(), e.persistStep) {
			return
		}
		e.saveHotSet()
	}
	e.mu.Unlock()
	defer e.mu.Lock()
	select {
	case <-e.inbox.wake:
	case <-time.After(persistAfter):
	}
}

// warm fills the pool a little, and reports whether there is more to do.
func (e *Engine) warm() bool {
	x := e.experts
	if x == nil || e.fitPool(1, 1) != nil {
		return false
	}
	e.mu.Unlock()
	populating := !x.onDevice && x.store.populate(x.budget, pages.Populate)
	bytes, reading := x.pool.Warm()
	e.mu.Lock()
	e.totals.WarmBytes += bytes
	return populating || reading
}

// cached lists the sequences that should outlive the process, the most valuable first.
func (e *Engine) cached() []*kvcache.Sequence {
	var list []*kvcache.Sequence
	for _, p := range e.pins {
		list = append(list, p.sequence)
	}
	return append(list, e.tree.Idle()...)
}

func (e *Engine) shutDown() {
	for _, b := range slices.Concat(e.running, e.waiting) {
		b.job.err = cmp.Or(b.job.err, ErrClosed)
	}
	e.reap()
	// The size limit keeps what was written last.
	for _, s := range slices.Backward(e.cached()) {
		e.persist(s)
	}
	e.saveHotSet()
	e.publish()
}
