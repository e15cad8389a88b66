// Package chat turns a conversation into a model's prompt, through the model's own Jinja template,
// and turns the model's output back into content, reasoning and tool calls.
package chat

import (
	"encoding/json"
	"fmt"
)

// Conversation is everything that a client says about one turn.
type Conversation struct {
	Messages   []Message
	Tools      []Tool
	ToolChoice ToolChoice
	// Kwargs is a JSON object of extra template variables, such as enable_thinking.
	Kwargs json.RawMessage
	// ReasoningEffort is "", "none", "minimal", "low", "medium", "high" or a level above.
	ReasoningEffort string
	// Schema is a JSON Schema that the answer must match; {"type":"object"} asks for any object.
	Schema json.RawMessage
	// StrictSchema refuses a Schema with keywords that cannot be enforced.
	StrictSchema bool
	// Grammar is GBNF that the answer must match.
	Grammar string
	// Continue extends the last message, an assistant's, instead of opening a new one.
	Continue bool
	// NoGenerationPrompt ends the prompt after the last message.
	NoGenerationPrompt bool
}

// Message is one turn. Role is system, developer, user, assistant or tool.
type Message struct {
	Role, Content, Reasoning, Name, ToolCallID string

	ToolCalls []ToolCall
}

// ToolCall is a call that the assistant made earlier.
type ToolCall struct {
	ID, Name string
	// Arguments is JSON text, which may have been cut off.
	Arguments string
}

// Tool is a function that the model may call.
type Tool struct {
	Name, Description string
	// Parameters is the JSON Schema of the arguments.
	Parameters json.RawMessage
	// Strict holds every call of the tool to Parameters.
	Strict bool
	// Unlisted keeps it out of the prompt's list of tools, because a message defines it.
	Unlisted bool
}

// ToolChoice says whether the model must call a tool.
type ToolChoice struct {
	// Mode is "auto" (or ""), "none" or "required".
	Mode string
	// Name, if set, requires one call of that tool.
	Name string
	// Single forbids parallel calls.
	Single bool
}

// Delta is a piece of a reply. Exactly one field is set.
type Delta struct {
	Content, Reasoning string

	Call *CallDelta
}

// CallDelta is a piece of the reply's Index-th tool call.
type CallDelta struct {
	Index int
	// Name is set on a call's first delta only.
	Name string
	// Arguments is the next fragment of the call's JSON arguments.
	Arguments string
}

// InvalidError reports a conversation that the client has to change.
type InvalidError struct{ Param, Reason string }

func (e *InvalidError) Error() string { return e.Param + ": " + e.Reason }

func invalid(param, format string, args ...any) error {
	return &InvalidError{Param: param, Reason: fmt.Sprintf(format, args...)}
}
