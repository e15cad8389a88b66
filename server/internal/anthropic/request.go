package anthropic

import (
	"cmp"
	"fmt"
	"strings"

	"sluice/internal/chat"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

type request struct {
	infer.Options
	Model         string       `json:"model"`
	System        wire.Content `json:"system"`
	Messages      []message    `json:"messages"`
	MaxTokens     *int         `json:"max_tokens"`
	StopSequences []string     `json:"stop_sequences"`
	Stream        bool         `json:"stream"`
	Tools         []tool       `json:"tools"`
	ToolChoice    struct {
		Type   string `json:"type"`
		Name   string `json:"name"`
		Single bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	Thinking struct {
		Type string `json:"type"`
	} `json:"thinking"`
	OutputConfig struct {
		Effort string `json:"effort"`
		Format format `json:"format"`
	} `json:"output_config"`
	OutputFormat format   `json:"output_format"`
	Kwargs       wire.Raw `json:"chat_template_kwargs"`
}

type format struct {
	Schema wire.Raw `json:"schema"`
}

type message struct {
	Role    string                 `json:"role"`
	Content wire.StringOr[[]block] `json:"content"`
}

type block struct {
	Type      string   `json:"type"`
	Text      string   `json:"text"`
	Thinking  string   `json:"thinking"`
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	Input     wire.Raw `json:"input"`
	ToolUseID string   `json:"tool_use_id"`
	// Content stays raw because the results of hosted tools put other shapes here.
	Content wire.Raw `json:"content"`
}

func (r *request) translate() (infer.Request, error) {
	limit, limitErr := infer.TokenLimit("max_tokens", r.MaxTokens)
	conversation, err := r.conversation()
	req := infer.Request{Model: r.Model, Chat: conversation, Options: r.Options, MaxTokens: limit}
	req.Stop.Value = append(req.Stop.Value, r.StopSequences...)
	if req.Format.Schema = r.OutputConfig.Format.Schema.JSON(); req.Format.Schema == nil {
		req.Format.Schema = r.OutputFormat.Schema.JSON()
	}
	return req, cmp.Or(err, limitErr)
}

func (r *request) conversation() (*chat.Conversation, error) {
	if len(r.Messages) == 0 {
		return nil, wire.Invalid("messages", "send at least one message")
	}
	c := &chat.Conversation{Kwargs: r.Kwargs.JSON(), ReasoningEffort: r.effort()}
	system, err := r.System.Text("system")
	if err != nil {
		return nil, err
	}
	if system != "" {
		c.Messages = append(c.Messages, chat.Message{Role: "system", Content: system})
	}
	box := newToolbox(r.Tools)
	for i, m := range r.Messages {
		turns, err := m.translate(box, fmt.Sprintf("messages[%d].content", i))
		if err != nil {
			return nil, err
		}
		c.Messages = append(c.Messages, turns...)
	}
	c.Continue = infer.EndsInReply(c.Messages)
	return c, r.chooseTools(c, box)
}

func (r *request) effort() string {
	switch r.Thinking.Type {
	case "":
		return r.OutputConfig.Effort
	case "disabled":
		return "none"
	default:
		return cmp.Or(r.OutputConfig.Effort, "medium")
	}
}

// translate returns at least one message: each tool result is one, ahead of the rest of the turn.
func (m message) translate(box toolbox, param string) ([]chat.Message, error) {
	turn := chat.Message{Role: m.Role, Content: m.Content.String}
	var results []chat.Message
	var texts, thoughts []string
	for _, b := range m.Content.Value {
		switch {
		case b.Type == "text":
			texts = append(texts, b.Text)
		case b.Type == "thinking":
			thoughts = append(thoughts, b.Thinking)
		case b.Type == "tool_use":
			turn.ToolCalls = append(turn.ToolCalls, chat.ToolCall{ID: b.ID, Name: b.Name, Arguments: b.Input.Text()})
		case b.Type == "tool_result":
			text, err := box.result(b.Content, param)
			if err != nil {
				return nil, err
			}
			results = append(results, chat.Message{Role: "tool", ToolCallID: b.ToolUseID, Content: text})
		case b.Type == "redacted_thinking" || b.Type == "server_tool_use" || strings.HasSuffix(b.Type, "_tool_result"):
			// Left in the history by Anthropic's own servers, and of no use to another model.
		default:
			return nil, wire.NotText(param, b.Type)
		}
	}
	if results != nil && texts == nil && turn.ToolCalls == nil {
		return results, nil
	}
	turn.Content += strings.Join(texts, "\n")
	turn.Reasoning = strings.Join(thoughts, "\n")
	return append(results, turn), nil
}
