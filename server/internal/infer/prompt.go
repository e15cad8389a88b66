package infer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

// Text past both of these bounds cannot fit the context, and is refused without the cost of tokenizing it.
const (
	alwaysCountedBytes = 1 << 20
	maxBytesPerToken   = 32
)

// Input is text, or tokens that the client made itself.
type Input = wire.StringOr[[]engine.Token]

// Inputs is one Input or an array of them.
type Inputs []Input

// UnmarshalJSON implements json.Unmarshaler.
func (in *Inputs) UnmarshalJSON(data []byte) error {
	rest, isArray := bytes.CutPrefix(data, []byte("["))
	if string(data) == "null" || isArray && strings.IndexByte(`"[]`, bytes.TrimSpace(rest)[0]) >= 0 {
		return json.Unmarshal(data, (*[]Input)(in))
	}
	*in = make(Inputs, 1)
	return json.Unmarshal(data, &(*in)[0])
}

// Text makes an Input of a string.
func Text(s string) Input { return Input{String: s, IsString: true} }

// Tokens tokenizes raw input, in which control-token text means the control token.
func (m *Model) Tokens(param string, in Input) ([]engine.Token, error) {
	if !in.IsString {
		return in.Value, m.checkTokens(param, in.Value)
	}
	return m.Tokenize(in.String, true)
}

// Prompt is Tokens for the start of a sequence: text gets the BOS token if the model wants one.
func (m *Model) Prompt(param string, in Input) (engine.Prompt, error) {
	tokens, err := m.Tokens(param, in)
	if in.IsString {
		tokens = m.WithBOS(tokens)
	}
	return engine.Prompt{Tokens: tokens}, err
}

// WithBOS puts the BOS token first if the model wants it and it is not there yet.
func (m *Model) WithBOS(tokens []engine.Token) []engine.Token {
	if bos, wanted := m.Vocab().BOS(); wanted && (len(tokens) == 0 || tokens[0] != bos) {
		return slices.Insert(tokens, 0, bos)
	}
	return tokens
}

// Tokenize is the vocabulary's, for text of a size that the model could read.
func (m *Model) Tokenize(text string, control bool) ([]engine.Token, error) {
	if err := m.checkSize(len(text)); err != nil || text == "" {
		return nil, err
	}
	return m.Vocab().Tokenize(text, control)
}

// Spell returns the text of an Input.
func (m *Model) Spell(in Input) string {
	var text strings.Builder
	text.WriteString(in.String)
	for _, token := range in.Value {
		text.WriteString(m.Vocab().Piece(token))
	}
	return text.String()
}

func (m *Model) checkSize(textBytes int) error {
	if context := m.Info().Context; textBytes > max(alwaysCountedBytes, maxBytesPerToken*context) {
		return wire.Errorf(http.StatusBadRequest, codeContext,
			"the prompt has %d bytes of text, but the context holds %d tokens; shorten it or raise --ctx", textBytes, context)
	}
	return nil
}

func (m *Model) checkTokens(param string, tokens []engine.Token) error {
	size := m.Vocab().Size()
	for _, token := range tokens {
		if token < 0 || int(token) >= size {
			return wire.Invalid(param, "token %d is not in the vocabulary, which has %d", token, size)
		}
	}
	return nil
}

// Render puts a conversation through the model's template and tokenizes the result.
func (m *Model) Render(ctx context.Context, c chat.Conversation) (*chat.Rendered, engine.Prompt, error) {
	if err := cmp.Or(
		wire.Limit("messages", len(c.Messages), wire.MaxMessages, "messages"),
		wire.Limit("tools", len(c.Tools), wire.MaxTools, "tools"),
	); err != nil {
		return nil, engine.Prompt{}, err
	}
	// Templates drop most reasoning, so it need not fit the context. References to stored items can repeat it.
	var size, reasoning int
	for _, message := range c.Messages {
		size, reasoning = size+len(message.Content), reasoning+len(message.Reasoning)
		for _, call := range message.ToolCalls {
			size += len(call.Name) + len(call.Arguments)
		}
	}
	if err := cmp.Or(m.checkSize(size), wire.Limit("messages", reasoning, wire.MaxBodyBytes, "bytes of reasoning")); err != nil {
		return nil, engine.Prompt{}, err
	}
	template, err := m.template()
	if err != nil {
		return nil, engine.Prompt{}, err
	}
	rendered, err := template.Render(ctx, c)
	if err != nil {
		return nil, engine.Prompt{}, err
	}
	prompt, err := m.tokenizeParts(ctx, rendered.Parts)
	return rendered, prompt, err
}

func (m *Model) tokenizeParts(ctx context.Context, parts []chat.Part) (engine.Prompt, error) {
	size := 0
	for _, part := range parts {
		size += len(part.Text)
	}
	if err := m.checkSize(size); err != nil {
		return engine.Prompt{}, err
	}
	var p engine.Prompt
	for _, part := range parts {
		tokens, err := m.Tokenize(part.Text, part.Control)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return p, err
		}
		if len(p.Tokens) == 0 && len(tokens) > 0 {
			tokens = m.WithBOS(tokens)
		}
		if part.Boundary && len(p.Tokens) > 0 {
			p.Boundaries = append(p.Boundaries, len(p.Tokens))
		}
		p.Tokens = append(p.Tokens, tokens...)
	}
	p.Boundaries = slices.Compact(p.Boundaries)
	return p, nil
}
