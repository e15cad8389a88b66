package openai

import (
	"net/http"
	"slices"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

type chatRequest struct {
	generation
	Chat
	Logprobs    bool     `json:"logprobs"`
	TopLogprobs int      `json:"top_logprobs"`
	Modalities  []string `json:"modalities"`
}

func (c *chatRequest) translate() (infer.Request, error) {
	req, err := c.request()
	if err != nil {
		return req, err
	}
	if slices.Contains(c.Modalities, "audio") {
		return req, wire.NotText("modalities", "audio")
	}
	req.Logprobs, req.TopLogprobs = c.Logprobs || c.TopLogprobs > 0, c.TopLogprobs
	req.Chat, err = c.Conversation()
	return req, err
}

// ChatCompletions serves POST /v1/chat/completions.
func (a API) ChatCompletions(w http.ResponseWriter, r *http.Request) error {
	var body chatRequest
	run, err := a.Begin(r, &body, body.translate)
	if err != nil {
		return err
	}
	defer run.Close()
	return answer(w, &body.generation, run, shape[chatChoice]{
		idPrefix: "chatcmpl-", object: "chat.completion", chunkObject: "chat.completion.chunk",
		whole: wholeChatChoice, piece: make(greeted, len(run.Choices)).piece,
	})
}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *chatMessage  `json:"message,omitempty"`
	Delta        *chatDelta    `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type chatMessage struct {
	chatDelta
	// Content is null beside tool calls, where a delta would leave it out.
	Content *string `json:"content"`
}

type chatDelta struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content,omitempty"`
	// Clients disagree on the name of this field, so both are sent.
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	Reasoning        string     `json:"reasoning,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type chatLogprobs struct {
	Content []infer.Logprob `json:"content"`
}

func newToolCall(block *infer.Block) toolCall {
	call := toolCall{ID: "call_" + block.ID, Type: "function"}
	call.Function.Name, call.Function.Arguments = block.Name, block.Text()
	return call
}

func newChatLogprobs(logprobs []infer.Logprob) *chatLogprobs {
	if len(logprobs) == 0 {
		return nil
	}
	return &chatLogprobs{logprobs}
}

func wholeChatChoice(choice *infer.Choice) chatChoice {
	reasoning := choice.Text(infer.Reasoning)
	message := &chatMessage{chatDelta: chatDelta{Role: "assistant", ReasoningContent: reasoning, Reasoning: reasoning}}
	for _, block := range choice.Blocks {
		if block.Kind == infer.ToolCall {
			message.ToolCalls = append(message.ToolCalls, newToolCall(block))
		}
	}
	if content := choice.Text(infer.Content); content != "" || message.ToolCalls == nil {
		message.Content = &content
	}
	return chatChoice{
		Index: choice.Index, Message: message,
		Logprobs: newChatLogprobs(choice.Logprobs), FinishReason: new(choice.Reason()),
	}
}

// greeted says which choices have had their first delta, the one with the role.
type greeted []bool

func (g greeted) piece(event infer.Event) (chatChoice, bool) {
	if event.Step == infer.Close || event.Step == infer.Open && event.Block.Kind != infer.ToolCall {
		return chatChoice{}, false
	}
	index, delta := event.Choice.Index, newChatDelta(event)
	if !g[index] {
		g[index], delta.Role = true, "assistant"
	}
	return chatChoice{Index: index, Delta: delta, Logprobs: newChatLogprobs(event.Logprobs), FinishReason: finishReason(event)}, true
}

func newChatDelta(event infer.Event) *chatDelta {
	switch block := event.Block; {
	case block == nil || block.Kind == infer.Content:
		return &chatDelta{Content: event.Text}
	case block.Kind == infer.Reasoning:
		return &chatDelta{ReasoningContent: event.Text, Reasoning: event.Text}
	default:
		var call toolCall
		if event.Step == infer.Open {
			call = newToolCall(block)
		}
		call.Index, call.Function.Arguments = &block.CallIndex, event.Text
		return &chatDelta{ToolCalls: []toolCall{call}}
	}
}
