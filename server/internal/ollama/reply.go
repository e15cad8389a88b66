package ollama

import (
	"time"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// line is a whole reply, or one line of a stream.
type line struct {
	Model      string          `json:"model"`
	CreatedAt  time.Time       `json:"created_at"`
	Message    *message        `json:"message,omitempty"`
	Response   *string         `json:"response,omitempty"`
	Thinking   string          `json:"thinking,omitempty"`
	Logprobs   []infer.Logprob `json:"logprobs,omitempty"`
	Done       bool            `json:"done"`
	DoneReason string          `json:"done_reason,omitempty"`
	*totals
}

type totals struct {
	TotalDuration      time.Duration `json:"total_duration"`
	LoadDuration       time.Duration `json:"load_duration"`
	PromptEvalCount    int           `json:"prompt_eval_count"`
	PromptEvalDuration time.Duration `json:"prompt_eval_duration"`
	EvalCount          int           `json:"eval_count"`
	EvalDuration       time.Duration `json:"eval_duration"`
	Stats              engine.Stats  `json:"stats"`
}

type message struct {
	Role      string        `json:"role"`
	Content   string        `json:"content"`
	Thinking  string        `json:"thinking,omitempty"`
	ToolCalls []wire.Object `json:"tool_calls,omitempty"`
}

// addCall adds the block if it is a whole tool call. Arguments are an object here, so half a call cannot be sent.
func (m *message) addCall(block *infer.Block) bool {
	if block.Kind != infer.ToolCall || !wire.IsObject(block.Text()) {
		return false
	}
	m.ToolCalls = append(m.ToolCalls, wire.Object{"id": "call_" + block.ID, "function": wire.Object{
		"index": block.CallIndex, "name": block.Name, "arguments": wire.Raw(block.Text()),
	}})
	return true
}

type replier struct {
	run  *infer.Run
	put  func(*line, message)
	held []infer.Logprob // of a tool call that is not whole yet
}

func (r *replier) line(m message, logprobs []infer.Logprob) *line {
	l := &line{Model: r.run.Model.Name, CreatedAt: time.Now().UTC(), Logprobs: logprobs}
	m.Role = "assistant"
	r.put(l, m)
	return l
}

func (r *replier) finish(l *line) *line {
	stats := r.run.Stats
	l.Done, l.DoneReason = true, "stop"
	if r.run.Choices[0].Finish == engine.FinishLength {
		l.DoneReason = "length"
	}
	l.totals = &totals{
		TotalDuration: time.Since(r.run.Started), LoadDuration: r.run.LoadTime,
		PromptEvalCount: stats.PromptTokens, PromptEvalDuration: milliseconds(stats.PrefillMS),
		EvalCount: stats.CompletionTokens, EvalDuration: milliseconds(stats.DecodeMS), Stats: stats,
	}
	return l
}

func milliseconds(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

func (r *replier) whole() *line {
	choice := r.run.Choices[0]
	m := message{Content: choice.Text(infer.Content), Thinking: choice.Text(infer.Reasoning)}
	for _, block := range choice.Blocks {
		m.addCall(block)
	}
	return r.finish(r.line(m, choice.Logprobs))
}

func (r *replier) emit(out *wire.Stream, event infer.Event) {
	r.held = append(r.held, event.Logprobs...)
	var m message
	switch {
	case event.Step == infer.Delta && event.Block.Kind == infer.Content:
		m.Content = event.Text
	case event.Step == infer.Delta && event.Block.Kind == infer.Reasoning:
		m.Thinking = event.Text
	case event.Step == infer.Close && m.addCall(event.Block):
	case event.Step == infer.KeepAlive || event.Step == infer.Finish:
	default:
		return
	}
	l := r.line(m, r.held)
	if event.Last {
		r.finish(l)
	}
	out.Line(l)
	r.held = r.held[:0]
}
