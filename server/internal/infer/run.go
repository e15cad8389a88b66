package infer

import (
	"context"
	"slices"
	"time"

	"sluice/engine"
	"sluice/server/internal/wire"
)

// Step says what an Event reports.
type Step int

// Each block of a choice gets one Open, any number of Deltas and one Close; blocks never overlap.
// Finish follows the last of them.
const (
	Open Step = iota
	Delta
	Close
	Finish
	Progress  // more of the prompt is done; see Run.Progress
	KeepAlive // nothing was sent for a while
)

// Event is one step of a reply.
type Event struct {
	Step   Step
	Choice *Choice
	Block  *Block
	// Text is what a Delta adds to its Block.
	Text string
	// Logprobs are those of the choice's tokens since its previous Delta, on a Delta or Finish.
	Logprobs []Logprob
	// Last marks the Finish that ends the reply. Run.Stats is complete from then on.
	Last bool
}

// PromptProgress says how far prefill has come, in tokens.
type PromptProgress struct {
	Total     int `json:"total"`
	Cached    int `json:"cache"`
	Processed int `json:"processed"`
}

// Run is a request in flight, and what it has generated so far.
type Run struct {
	Model   *Model
	Started time.Time
	// LoadTime is how long the request waited for its model.
	LoadTime     time.Duration
	PromptTokens int
	Progress     PromptProgress
	Choices      []*Choice
	// Stats is valid once the reply has ended.
	Stats engine.Stats

	ctx      context.Context
	cancel   context.CancelFunc
	stream   *engine.Stream
	logprobs bool
	stops    []string
	open     int     // choices that have not finished
	last     *Choice // the one that finished last; its Finish waits for Stats
	done     bool
	err      error
}

// Wait returns once the whole reply is in Choices.
func (r *Run) Wait() error {
	for !r.done {
		<-r.stream.Ready()
		r.take(func(Event) {})
	}
	return r.err
}

// Stream hands each event to emit, which writes to out, and flushes out once per batch of tokens.
// The status is sent by now, so if the reply fails, fail has to say so within the stream.
func (r *Run) Stream(out *wire.Stream, emit func(Event), fail func(*wire.Error)) error {
	tick := time.NewTicker(r.Model.service.KeepAlive)
	defer tick.Stop()
	for !r.done {
		if out.Flush() != nil {
			return wire.Errorf(StatusHangUp, "cancelled", "the client stopped reading")
		}
		select {
		case <-r.stream.Ready():
			r.take(emit)
		case <-tick.C:
			if out.Quiet() {
				emit(Event{Step: KeepAlive})
			}
		}
	}
	if r.err != nil {
		fail(Explain(r.ctx, r.err))
	}
	_ = out.Flush() // the work is done, whether or not the client is still there
	return r.err
}

// Close stops what is still running and gives the model back.
func (r *Run) Close() {
	r.cancel()
	_ = r.Wait() // for the stats of an abandoned reply; the engine ends it within a batch
	r.Model.Release()
}

func (r *Run) take(emit func(Event)) {
	tokens, done := r.stream.Take()
	var progress PromptProgress
	progress.Processed, progress.Cached, progress.Total = r.stream.Progress()
	if progress != r.Progress {
		r.Progress = progress
		emit(Event{Step: Progress})
	}
	for _, token := range tokens {
		r.add(token, emit)
	}
	if !done {
		return
	}
	r.done = true
	r.Stats, r.err = r.stream.Result()
	call := CallOf(r.ctx)
	call.Stats = &r.Stats
	if r.err == nil && r.last != nil {
		call.Finish = r.last.Reason()
		emit(Event{Step: Finish, Choice: r.last, Logprobs: r.last.unsentLogprobs(), Last: true})
	}
}

func (r *Run) add(token engine.Event, emit func(Event)) {
	choice := r.Choices[token.Choice]
	if r.logprobs {
		choice.Logprobs = append(choice.Logprobs, newLogprob(r.Model.Vocab(), token))
	}
	choice.feed(token.Text, emit)
	if token.Finish == "" {
		return
	}
	if !slices.Contains(r.stops, token.Stop) {
		token.Stop = "" // the template's own, which the client knows nothing of
	}
	choice.finish(token, emit)
	if r.open--; r.open == 0 {
		r.last = choice
		return
	}
	emit(Event{Step: Finish, Choice: choice, Logprobs: choice.unsentLogprobs()})
}

// ReasoningTokens counts the generated tokens that were reasoning, over all choices.
func (r *Run) ReasoningTokens() (count int) {
	for _, choice := range r.Choices {
		count += choice.reasoningTokens
	}
	return count
}

// CachedTokens is how many of a request's prompt tokens were not computed for it.
func CachedTokens(s engine.Stats) int { return min(s.KV.CachedTokens, s.PromptTokens) }
