package openai

import (
	"cmp"
	"fmt"
	"slices"

	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

// Chat is the part of a chat request that decides its prompt.
type Chat struct {
	Messages            []message                 `json:"messages"`
	Tools               []Tool                    `json:"tools"`
	ToolChoice          wire.StringOr[toolChoice] `json:"tool_choice"`
	ParallelToolCalls   *bool                     `json:"parallel_tool_calls"`
	Kwargs              wire.Raw                  `json:"chat_template_kwargs"`
	ReasoningEffort     string                    `json:"reasoning_effort"`
	Continue            bool                      `json:"continue_final_message"`
	AddGenerationPrompt *bool                     `json:"add_generation_prompt"`
	Functions           []wire.Raw                `json:"functions"`
}

type message struct {
	Role             string       `json:"role"`
	Content          wire.Content `json:"content"`
	ReasoningContent string       `json:"reasoning_content"`
	Reasoning        string       `json:"reasoning"`
	Name             string       `json:"name"`
	ToolCallID       string       `json:"tool_call_id"`
	ToolCalls        []PastCall   `json:"tool_calls"`
}

// PastCall is a tool call in a conversation's history. Ollama's has the same shape.
type PastCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string   `json:"name"`
		Arguments wire.Raw `json:"arguments"`
	} `json:"function"`
}

// Tool is a tool as the chat route declares it. Ollama's has the same shape.
type Tool struct {
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Function describes a function tool.
type Function struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Parameters  wire.Raw `json:"parameters"`
	Strict      bool     `json:"strict"`
}

type toolChoice struct {
	Tool
	Allowed struct {
		Mode  string `json:"mode"`
		Tools []Tool `json:"tools"`
	} `json:"allowed_tools"`
}

// Conversation translates the request.
func (c *Chat) Conversation() (*chat.Conversation, error) {
	if len(c.Messages) == 0 {
		return nil, wire.Invalid("messages", "send at least one message")
	}
	if len(c.Functions) > 0 {
		return nil, wire.Unsupported("functions", "is deprecated and not supported; send tools")
	}
	tools, err := Tools(c.Tools)
	if err != nil {
		return nil, err
	}
	out := &chat.Conversation{
		Tools: tools, Kwargs: c.Kwargs.JSON(), ReasoningEffort: c.ReasoningEffort,
		Continue: c.Continue, NoGenerationPrompt: isFalse(c.AddGenerationPrompt) && !c.Continue,
	}
	for i, m := range c.Messages {
		text, err := m.Content.Text(fmt.Sprintf("messages[%d].content", i))
		if err != nil {
			return nil, err
		}
		out.Messages = append(out.Messages, chat.Message{
			Role: m.Role, Content: text, Reasoning: cmp.Or(m.ReasoningContent, m.Reasoning),
			Name: m.Name, ToolCallID: m.ToolCallID, ToolCalls: PastCalls(m.ToolCalls),
		})
	}
	return out, c.chooseTools(out)
}

func (c *Chat) chooseTools(out *chat.Conversation) error {
	out.ToolChoice = chat.ToolChoice{Mode: c.ToolChoice.String, Single: isFalse(c.ParallelToolCalls)}
	switch choice := c.ToolChoice.Value; choice.Type {
	case "":
	case "function":
		out.ToolChoice.Mode, out.ToolChoice.Name = "required", choice.Function.Name
	case "allowed_tools":
		allowed := map[string]bool{}
		for _, tool := range choice.Allowed.Tools {
			allowed[tool.Function.Name] = true
		}
		out.ToolChoice.Mode = choice.Allowed.Mode
		out.Tools = slices.DeleteFunc(out.Tools, func(t chat.Tool) bool { return !allowed[t.Name] })
	default:
		return wire.Hosted(choice.Type)
	}
	return nil
}

// Tools translates declared tools.
func Tools(tools []Tool) ([]chat.Tool, error) {
	var out []chat.Tool
	for i, tool := range tools {
		if tool.Type != "function" && tool.Type != "" {
			return nil, wire.Unsupported(fmt.Sprintf("tools[%d].type", i), "%q is not supported on this route; send functions", tool.Type)
		}
		out = append(out, tool.Function.Tool())
	}
	return out, nil
}

// Tool translates one function.
func (f Function) Tool() chat.Tool {
	return chat.Tool{Name: f.Name, Description: f.Description, Parameters: f.Parameters.JSON(), Strict: f.Strict}
}

// PastCalls translates the tool calls of one message.
func PastCalls(calls []PastCall) []chat.ToolCall {
	var out []chat.ToolCall
	for _, call := range calls {
		out = append(out, chat.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments.Text()})
	}
	return out
}

func isFalse(flag *bool) bool { return flag != nil && !*flag }
