package engine

import (
	"context"
	"sync"
	"time"

	"sluice/kvcache"
)

// A job is one request. The loop owns it from submission until its stream is done.
type job struct {
	Scope
	ctx    context.Context
	stream *Stream
	meter  meter
	// roots are its first branches; open counts those that are waiting or running.
	roots []*branch
	open  int
	err   error
	// cleanUp runs when the job ends, however that happens.
	cleanUp func()
}

// A branch is a sequence of tokens to compute. While it is waiting it holds nothing, and it finds its
// prefix in the tree when admitted: forking, resuming and reusing are all that one step.
type branch struct {
	job    *job
	tokens []Token
	// wanted is the first position whose output has yet to be seen, or len(tokens) if none will be.
	wanted int
	// marks are positions for checkpoints.
	marks []int
	// inherited is the number of tokens that the request's counts cover already.
	inherited int
	keep      kvcache.Keep
	embed     bool
	// forks says that branches will go on from its end, and that it leaves them a checkpoint there.
	forks bool
	// generator is set if the branch samples.
	generator *generator

	// onOutput receives logits, or an embedding, and may add a token. onComplete runs once every token
	// has been computed, and may take the sequence. Either may be nil.
	onOutput   func(b *branch, position int, values []float32)
	onComplete func(b *branch)

	sequence *kvcache.Sequence // nil while waiting
}

func (b *branch) remaining() int { return len(b.tokens) - len(b.sequence.Tokens) }

func (b *branch) decoding() bool {
	return b.generator != nil && b.generator.count > 0 && b.remaining() == 1
}

// promptMarks chooses where a prompt is worth a checkpoint: after its system prompt, before its last
// message for an edit, and before the reply for another try or the next turn.
func promptMarks(p Prompt) []int {
	n := len(p.Boundaries)
	if n < 2 {
		return []int{len(p.Tokens) - 1}
	}
	return []int{p.Boundaries[1], p.Boundaries[n-2], p.Boundaries[n-1]}
}

// inbox hands jobs to the loop without ever making either side wait for the other's work.
type inbox struct {
	mu     sync.Mutex
	jobs   []*job
	queued int // jobs of which no branch has been admitted
	closed bool
	wake   chan struct{}
}

func (e *Engine) newJob(ctx context.Context, scope Scope) *job {
	return &job{
		Scope: scope, ctx: ctx, stream: &Stream{ready: make(chan struct{}, 1)},
		meter: meter{arrived: time.Now(), tokenBytes: e.plan.tokenBytes}, cleanUp: func() {},
	}
}

func (e *Engine) submit(j *job) error {
	in := &e.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed || in.queued >= e.plan.config.MaxQueue {
		j.cleanUp()
		if in.closed {
			return ErrClosed
		}
		return ErrBusy
	}
	if err := unfinished.add(j.stream); err != nil {
		j.cleanUp()
		return err
	}
	j.stream.total = j.meter.stats.PromptTokens
	in.jobs = append(in.jobs, j)
	in.queued++
	notify(in.wake)
	return nil
}

// await submits a job and waits for its end, which comes within a batch of a cancellation.
func (e *Engine) await(j *job) (Stats, error) {
	if err := e.submit(j); err != nil {
		return Stats{}, err
	}
	for done := false; !done; _, done = j.stream.Take() {
		<-j.stream.Ready()
	}
	return j.stream.Result()
}

func (in *inbox) take() (jobs []*job, closed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	jobs, in.jobs = in.jobs, nil
	return jobs, in.closed
}

// dequeue records that a job has been admitted, or has ended without that.
func (in *inbox) dequeue() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.queued--
}

func (in *inbox) state() (queued int, closed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.queued, in.closed
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
	notify(in.wake)
}

func notify(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
