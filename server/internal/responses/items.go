package responses

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

const idPrefix = "resp_"

// wireItem is an input item of any type. Fields whose shape depends on the type stay raw.
type wireItem struct {
	Type      string   `json:"type"`
	ID        string   `json:"id"`
	Role      string   `json:"role"`
	Content   wire.Raw `json:"content"`
	Summary   wire.Raw `json:"summary"`
	CallID    string   `json:"call_id"`
	Name      string   `json:"name"`
	Namespace string   `json:"namespace"`
	Arguments wire.Raw `json:"arguments"`
	Input     wire.Raw `json:"input"`
	Output    wire.Raw `json:"output"`
	Tools     []tool   `json:"tools"`
}

// item is one piece of a conversation. An assistant's holds only text, only reasoning or only one call.
type item struct {
	chat.Message
	id string // set on Sluice's own output, for item_reference
	// tools are declared in mid-conversation. An item that has them has no message.
	tools []tool
}

func (it item) bytes() int {
	total := len(it.Role) + len(it.Content) + len(it.Reasoning) + len(it.ToolCallID)
	for _, call := range it.ToolCalls {
		total += len(call.ID) + len(call.Name) + len(call.Arguments)
	}
	for _, t := range it.tools {
		total += 2*len(t.raw) + itemOverhead*(1+len(t.Members)) // as sent, and parsed
	}
	return total
}

// itemID holds the response's id, so that a reference to the item needs no index.
func itemID(kind, responseID string, index int) string {
	return kind + "_" + strings.TrimPrefix(responseID, idPrefix) + "_" + strconv.Itoa(index)
}

func (s *shelf) item(id string) (item, bool) {
	if parts := strings.Split(id, "_"); len(parts) == 3 {
		if response, ok := s.get(idPrefix + parts[1]); ok {
			for _, it := range slices.Backward(response.items) {
				if it.id == id {
					return it, true
				}
			}
		}
	}
	return item{}, false
}

// translate returns the item, or none if it means nothing to the model.
func (in wireItem) translate(index int, shelf *shelf) ([]item, error) {
	param := fmt.Sprintf("input[%d]", index)
	m := chat.Message{Role: "assistant"}
	var err error
	switch {
	case in.Type == "item_reference" || in.Type == "" && in.Role == "" && in.ID != "":
		it, ok := shelf.item(in.ID)
		if !ok {
			return nil, wire.Invalid(param, "the item %q is not stored; send the item itself", in.ID)
		}
		return []item{it}, nil
	case in.Type == "additional_tools":
		return []item{{tools: append([]tool{}, in.Tools...)}}, nil
	case in.Type == "message" || in.Type == "":
		m.Role = in.Role
		m.Content, err = in.Content.Content(param + ".content")
	case in.Type == "reasoning":
		content, contentErr := in.Content.Content(param + ".content")
		summary, summaryErr := in.Summary.Content(param + ".summary")
		if m.Reasoning, err = cmp.Or(content, summary), cmp.Or(contentErr, summaryErr); m.Reasoning == "" {
			return nil, err
		}
	case in.Type == "function_call":
		m.ToolCalls = []chat.ToolCall{{ID: in.CallID, Name: flatName(in.Namespace, in.Name), Arguments: in.Arguments.Text()}}
	case in.Type == "custom_tool_call":
		m.ToolCalls = []chat.ToolCall{{ID: in.CallID, Name: flatName(in.Namespace, in.Name), Arguments: wrapInput(in.Input.Text())}}
	case in.Type == "function_call_output" || in.Type == "custom_tool_call_output":
		m.Role, m.ToolCallID = "tool", in.CallID
		m.Content, err = in.Output.Content(param + ".output")
	case strings.HasSuffix(in.Type, "_call") || strings.HasSuffix(in.Type, "_output") || strings.HasPrefix(in.Type, "mcp_"):
		return nil, nil // a hosted tool's work, from an earlier turn at OpenAI
	default:
		return nil, wire.Unsupported(param+".type", "items of type %q are not supported; Sluice takes text, reasoning and tool calls", in.Type)
	}
	return []item{{Message: m}}, err
}

// messages joins each assistant turn's reasoning, text and calls, which are separate items, into one message.
func messages(instructions string, items []item) []chat.Message {
	var out []chat.Message
	if instructions != "" {
		out = append(out, chat.Message{Role: "system", Content: instructions})
	}
	for _, it := range items {
		switch last := len(out) - 1; {
		case it.tools != nil:
		case last >= 0 && sameTurn(out[last], it.Message):
			out[last].Content += it.Content
			out[last].ToolCalls = append(out[last].ToolCalls, it.ToolCalls...)
		default:
			it.ToolCalls = slices.Clip(it.ToolCalls) // so that appending copies what a stored item may share
			out = append(out, it.Message)
		}
	}
	return out
}

func sameTurn(turn, next chat.Message) bool {
	return turn.Role == "assistant" && next.Role == "assistant" && next.Reasoning == "" && (turn.Content == "" || next.Content == "")
}
