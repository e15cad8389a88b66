package openai

import (
	"cmp"
	"net/http"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// generation is the part of a request that the chat and completion routes share.
type generation struct {
	infer.Options
	Model               string `json:"model"`
	N                   *int   `json:"n"`
	MaxTokens           *int   `json:"max_tokens"`
	MaxCompletionTokens *int   `json:"max_completion_tokens"`
	ResponseFormat      struct {
		Format
		Nested *Format `json:"json_schema"`
	} `json:"response_format"`
	Stream        bool `json:"stream"`
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	ReturnProgress bool `json:"return_progress"`
}

// Format says what form the answer must take.
type Format struct {
	Type   string   `json:"type"`
	Name   string   `json:"name"`
	Schema wire.Raw `json:"schema"`
	Strict bool     `json:"strict"`
}

// Translate checks the format, which the client sent as param.
func (f Format) Translate(param string) (infer.Format, error) {
	switch {
	case f.Type == "" || f.Type == "text":
		return infer.Format{}, nil
	case f.Type != "json_object" && f.Type != "json_schema":
		return infer.Format{}, wire.Invalid(param, "the type must be text, json_object or json_schema, not %q", f.Type)
	case f.Schema != nil:
		return infer.Format{Schema: f.Schema.JSON(), Strict: f.Strict}, nil
	case f.Type == "json_schema":
		return infer.Format{}, wire.Invalid(param, "the type json_schema needs a schema")
	}
	return infer.AnyObject, nil
}

func (g *generation) request() (infer.Request, error) {
	format := g.ResponseFormat.Format
	if nested := g.ResponseFormat.Nested; nested != nil {
		format.Schema, format.Strict = nested.Schema, nested.Strict
	}
	schema, formatErr := format.Translate("response_format")
	n, nErr := infer.Count("n", g.N)
	limit, limitErr := infer.TokenLimit("max_tokens", cmp.Or(g.MaxCompletionTokens, g.MaxTokens))
	req := infer.Request{Model: g.Model, Options: g.Options, N: n, MaxTokens: limit, Format: schema}
	return req, cmp.Or(formatErr, nErr, limitErr)
}

// envelope is a whole reply, or one chunk of it, with choices of type C.
type envelope[C any] struct {
	ID       string                `json:"id"`
	Object   string                `json:"object"`
	Created  int64                 `json:"created"`
	Model    string                `json:"model"`
	Choices  []C                   `json:"choices"`
	Usage    *Usage                `json:"usage,omitempty"`
	Stats    *engine.Stats         `json:"stats,omitempty"`
	Progress *infer.PromptProgress `json:"prompt_progress,omitempty"`
}

// shape is what differs between the replies of the chat and completion routes.
type shape[C any] struct {
	idPrefix, object, chunkObject string
	// whole is a finished choice.
	whole func(*infer.Choice) C
	// piece is an event's choice in a chunk, if the event is worth one.
	piece func(infer.Event) (C, bool)
}

// answer sends a run's reply, streamed or not.
func answer[C any](w http.ResponseWriter, g *generation, run *infer.Run, s shape[C]) error {
	reply := &envelope[C]{ID: wire.NewID(s.idPrefix), Object: s.object, Created: run.Started.Unix(), Model: run.Model.Name}
	if g.Stream {
		reply.Object = s.chunkObject
		out := wire.OpenEvents(w)
		chunks := chunker[C]{out: out, asked: g, run: run, chunk: reply, piece: s.piece}
		return run.Stream(out, chunks.emit, func(e *wire.Error) { out.Data(ErrorBody(e)) })
	}
	if err := run.Wait(); err != nil {
		return err
	}
	for _, choice := range run.Choices {
		reply.Choices = append(reply.Choices, s.whole(choice))
	}
	reply.Usage, reply.Stats = usageOf(run), &run.Stats
	return wire.Reply(w, reply)
}

func usageOf(run *infer.Run) *Usage {
	usage := NewUsage(run.Stats)
	usage.CompletionDetails.ReasoningTokens = run.ReasoningTokens()
	return usage
}

// chunker turns events into chunks, reusing one envelope.
type chunker[C any] struct {
	out   *wire.Stream
	asked *generation
	run   *infer.Run
	chunk *envelope[C]
	piece func(infer.Event) (C, bool)
}

func (c *chunker[C]) emit(event infer.Event) {
	switch {
	case event.Step == infer.KeepAlive:
		c.out.Literal(": keep-alive\n\n")
		return
	case event.Step == infer.Progress && !c.asked.ReturnProgress:
		return
	case event.Step == infer.Progress:
		// Many clients read choices[0] of every chunk, so this one has an empty piece.
		c.chunk.Progress = &c.run.Progress
		event.Choice = c.run.Choices[0]
	case event.Last && !c.asked.StreamOptions.IncludeUsage:
		c.chunk.Stats = &c.run.Stats
	}
	if piece, ok := c.piece(event); ok {
		c.chunk.Choices = append(c.chunk.Choices[:0], piece)
		c.out.Data(c.chunk)
	}
	c.chunk.Progress = nil
	if event.Last {
		c.end()
	}
}

func (c *chunker[C]) end() {
	if c.asked.StreamOptions.IncludeUsage {
		c.chunk.Choices, c.chunk.Usage, c.chunk.Stats = []C{}, usageOf(c.run), &c.run.Stats
		c.out.Data(c.chunk)
	}
	c.out.Literal("data: [DONE]\n\n")
}

func finishReason(event infer.Event) *string {
	if event.Step != infer.Finish {
		return nil
	}
	return new(event.Choice.Reason())
}
