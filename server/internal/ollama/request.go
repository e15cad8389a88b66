package ollama

import (
	"cmp"
	"fmt"
	"strings"

	"sluice/internal/chat"
	"sluice/server/internal/infer"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

// generation is the part of a request that /api/chat and /api/generate share.
type generation struct {
	Model   string `json:"model"`
	Options struct {
		infer.Options
		NumPredict int `json:"num_predict"`
		// ToolChoice is not part of Ollama's API. It is an option because clients pass those through.
		ToolChoice string `json:"tool_choice"`
	} `json:"options"`
	Format      wire.Raw             `json:"format"`
	Think       wire.StringOr[*bool] `json:"think"`
	Stream      *bool                `json:"stream"`
	Logprobs    bool                 `json:"logprobs"`
	TopLogprobs int                  `json:"top_logprobs"`
	CachePrompt *bool                `json:"cache_prompt"`
	KeepAlive   any                  `json:"keep_alive"`
	Kwargs      wire.Raw             `json:"chat_template_kwargs"`
}

func (g *generation) request() (infer.Request, error) {
	req := infer.Request{
		Model: modelName(g.Model), Options: g.Options.Options, MaxTokens: max(g.Options.NumPredict, 0),
		Logprobs: g.Logprobs || g.TopLogprobs > 0, TopLogprobs: g.TopLogprobs,
	}
	req.CachePrompt = cmp.Or(g.CachePrompt, req.CachePrompt)
	switch format := g.Format.Text(); {
	case format == "":
	case format == "json":
		req.Format = infer.AnyObject
	case wire.IsObject(format):
		req.Format.Schema = []byte(format)
	default:
		return req, wire.Invalid("format", `must be "json" or a JSON Schema object`)
	}
	return req, nil
}

func (g *generation) conversation() *chat.Conversation {
	c := &chat.Conversation{Kwargs: g.Kwargs.JSON(), ReasoningEffort: g.Think.String}
	if think := g.Think.Value; think != nil {
		c.ReasoningEffort = "none"
		if *think {
			c.ReasoningEffort = "medium"
		}
	}
	return c
}

// modelName drops the tag that Ollama's clients add to a name that has none.
func modelName(name string) string { return strings.TrimSuffix(name, ":latest") }

type chatRequest struct {
	generation
	Messages []struct {
		Role       string            `json:"role"`
		Content    wire.Content      `json:"content"`
		Thinking   string            `json:"thinking"`
		Images     []wire.Raw        `json:"images"`
		ToolCalls  []openai.PastCall `json:"tool_calls"`
		ToolName   string            `json:"tool_name"`
		ToolCallID string            `json:"tool_call_id"`
	} `json:"messages"`
	Tools []openai.Tool `json:"tools"`
}

func (c *chatRequest) empty() bool { return len(c.Messages) == 0 }

func (c *chatRequest) translate() (infer.Request, error) {
	req, err := c.request()
	if err != nil {
		return req, err
	}
	req.Chat = c.conversation()
	for i, m := range c.Messages {
		if len(m.Images) > 0 {
			return req, wire.NotText(fmt.Sprintf("messages[%d].images", i), "image")
		}
		text, err := m.Content.Text(fmt.Sprintf("messages[%d].content", i))
		if err != nil {
			return req, err
		}
		req.Chat.Messages = append(req.Chat.Messages, chat.Message{
			Role: strings.ToLower(m.Role), Content: text, Reasoning: m.Thinking,
			Name: m.ToolName, ToolCallID: m.ToolCallID, ToolCalls: openai.PastCalls(m.ToolCalls),
		})
	}
	req.Chat.Continue = infer.EndsInReply(req.Chat.Messages)
	req.Chat.ToolChoice.Mode = c.Options.ToolChoice
	req.Chat.Tools, err = openai.Tools(c.Tools)
	return req, err
}

type generateRequest struct {
	generation
	Prompt   string     `json:"prompt"`
	System   string     `json:"system"`
	Raw      bool       `json:"raw"`
	Suffix   string     `json:"suffix"`
	Template string     `json:"template"`
	Context  []int      `json:"context"`
	Images   []wire.Raw `json:"images"`
}

func (g *generateRequest) empty() bool { return g.Prompt == "" && len(g.Images) == 0 }

func (g *generateRequest) translate() (infer.Request, error) {
	req, err := g.request()
	switch {
	case len(g.Images) > 0:
		return req, wire.NotText("images", "image")
	case g.Suffix != "":
		return req, wire.Unsupported("suffix", "is not supported; send a raw prompt with the model's fill-in-the-middle tokens")
	case g.Template != "":
		return req, wire.Unsupported("template", "is not supported; send a raw prompt")
	case len(g.Context) > 0:
		return req, wire.Unsupported("context", "is deprecated and not supported; send the history to /api/chat, which caches it")
	case g.Raw:
		req.Prompts = []infer.Input{infer.Text(g.Prompt)}
		return req, err
	}
	req.Chat = g.conversation()
	if g.System != "" {
		req.Chat.Messages = append(req.Chat.Messages, chat.Message{Role: "system", Content: g.System})
	}
	req.Chat.Messages = append(req.Chat.Messages, chat.Message{Role: "user", Content: g.Prompt})
	return req, err
}
