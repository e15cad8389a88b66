package chat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/chat/sandbox"
	"sluice/internal/grammar"
)

// Rendered is a prompt, with what the engine needs to generate from it and a parser needs to read the result.
type Rendered struct {
	Parts []Part
	// Grammar, GrammarAfter, KeepControl and Stop are for the engine's request.
	Grammar, GrammarAfter string
	KeepControl           bool
	Stop                  []string

	template *Template
	// tools are those that the reply may call.
	tools  []Tool
	single bool
	start  position
}

// position is where the prompt leaves the reply.
type position int

const (
	beforeReasoning position = iota // the model chooses whether to reason
	inReasoning
	beforeAnswer
	inAnswer
)

// Text is the whole prompt, with control tokens spelled out.
func (r *Rendered) Text() string {
	var b strings.Builder
	for _, p := range r.Parts {
		b.WriteString(p.Text)
	}
	return b.String()
}

// Render builds the prompt for a conversation. Faults of the client's are of type *InvalidError.
func (t *Template) Render(ctx context.Context, c Conversation) (*Rendered, error) {
	if err := t.validate(&c); err != nil {
		return nil, err
	}
	if c.ToolChoice.Mode == "none" {
		c.Tools = nil // a model that sees tools calls them
	}
	prompt, err := t.prompt(ctx, &c)
	if err != nil {
		return nil, err
	}
	r := &Rendered{Parts: t.split(prompt), Stop: slices.Clone(t.stop), template: t, tools: c.Tools,
		single: c.ToolChoice.Single, start: t.position(prompt, &c)}
	r.KeepControl = r.reading().keepControl
	if len(c.Tools) > 0 && !t.writesResults {
		r.Stop = append(r.Stop, "<tool_response>") // or the model goes on to make up the result
	}
	if err := t.constrain(r, &c); err != nil {
		return nil, err
	}
	return r, nil
}

func (t *Template) validate(c *Conversation) error {
	choice := c.ToolChoice
	named := func(tool Tool) bool { return tool.Name == choice.Name }
	usesTools := len(c.Tools) > 0 || slices.ContainsFunc(c.Messages, func(m Message) bool { return len(m.ToolCalls) > 0 })
	spellable := t.format.syntax == grammar.SpacedJSON
	switch {
	case len(c.Messages) == 0:
		return invalid("messages", "send at least one message")
	case !slices.Contains([]string{"", "auto", "none", "required"}, choice.Mode):
		return invalid("tool_choice", "%.40q is not auto, none, required or a tool's name", choice.Mode)
	case choice.Name != "" && !slices.ContainsFunc(c.Tools, named):
		return invalid("tool_choice", "there is no tool named %.80q in tools", choice.Name)
	case choice.Mode == "required" && len(c.Tools) == 0:
		return invalid("tool_choice", "a call is required, but tools is empty")
	case c.Grammar != "" && !absent(c.Schema):
		return invalid("grammar", "send either a grammar or a response format, not both")
	case usesTools && t.works && !spellable && (!t.writesTools || !t.writesCalls):
		return invalid("tools", "this model's template does not write the %s format; start the server with another tool format", t.format.name)
	}
	if last := c.Messages[len(c.Messages)-1]; c.Continue && (last.Role != "assistant" || len(last.ToolCalls) > 0) {
		return invalid("messages", "only an assistant's message without tool calls can be continued")
	}
	return nil
}

// prompt runs the template. The result still carries the marks that protect the client's text.
func (t *Template) prompt(ctx context.Context, c *Conversation) (string, error) {
	tools, instructions, err := t.offer(c.Tools)
	if err != nil {
		return "", err
	}
	turns, err := t.turns(c.Messages)
	if err != nil {
		return "", err
	}
	if c.Continue {
		turns[len(turns)-1].content += endMark
	}
	in := t.input(t.adapt(turns, instructions), tools, !c.Continue && !c.NoGenerationPrompt)
	in.Decoded = func(text string) string { return t.protect(unprotect(text)) }
	if err := t.setKeywords(in.Variables, c); err != nil {
		return "", err
	}
	prompt, err := t.program.Render(ctx, in)
	if err != nil {
		return "", t.blame(ctx, err)
	}
	if c.Continue {
		end := strings.LastIndex(prompt, endMark)
		if end < 0 {
			return "", invalid("messages", "this model's template drops the last message, so it cannot be continued")
		}
		prompt = strings.ReplaceAll(prompt[:end], endMark, "")
	}
	return prompt, nil
}

// blame holds the client to account for a failure only if the template is known to work otherwise.
func (t *Template) blame(ctx context.Context, err error) error {
	var raised *sandbox.RaisedError
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &raised) || t.works && !errors.Is(err, sandbox.ErrLimit):
		return invalid("messages", "the model's chat template refuses this conversation: %.500s", unprotect(err.Error()))
	}
	return fmt.Errorf("the model's chat template failed: %w", err)
}

func (t *Template) position(prompt string, c *Conversation) position {
	if c.Continue {
		text := c.Messages[len(c.Messages)-1].Content
		if t.format.markers == nil && strings.LastIndex(text, t.think.open) > strings.LastIndex(text, t.think.close) {
			return inReasoning
		}
		return inAnswer
	}
	switch end := strings.TrimRight(prompt, " \n"); {
	case t.format == harmony:
	case strings.HasSuffix(end, t.think.open):
		return inReasoning
	case strings.HasSuffix(end, t.think.close):
		return beforeAnswer
	}
	return beforeReasoning
}
