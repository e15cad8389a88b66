package anthropic

import (
	"encoding/json"
	"slices"
	"strings"

	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

type tool struct {
	Type        string   `json:"type"`
	Name        string   `json:"name"`
	Description string   `json:"description"`
	InputSchema wire.Raw `json:"input_schema"`
	Strict      bool     `json:"strict"`
	Deferred    bool     `json:"defer_loading"`
}

// hosted says that Anthropic runs or defines the tool.
func (t tool) hosted() bool { return t.Type != "" && t.Type != "custom" }

// toolbox tracks which deferred tools a conversation has loaded. Each is defined where a result first
// refers to it, so loading one leaves the prompt before that as it was.
type toolbox struct {
	declared map[string]tool
	loaded   map[string]bool
	// defers is false if deferred tools are listed like the others.
	defers bool
}

func newToolbox(tools []tool) toolbox {
	box := toolbox{declared: map[string]tool{}, loaded: map[string]bool{}, defers: canSearch(tools)}
	for _, t := range tools {
		if !t.hosted() {
			box.declared[t.Name] = t
		}
	}
	return box
}

// result returns the text of a tool's result.
func (box toolbox) result(content wire.Raw, param string) (string, error) {
	var parts wire.StringOr[[]struct {
		wire.Part
		ToolName string `json:"tool_name"`
	}]
	if len(content) > 0 && json.Unmarshal(content, &parts) != nil {
		return "", wire.Invalid(param, "expected a string or an array of text parts")
	}
	var text wire.Content
	text.String, text.IsString = parts.String, parts.IsString
	for _, part := range parts.Value {
		if part.Type == "tool_reference" {
			part.Part = wire.Part{Type: "text", Text: box.load(part.ToolName)}
		}
		text.Value = append(text.Value, part.Part)
	}
	return text.Text(param)
}

func (box toolbox) load(name string) string {
	t, declared := box.declared[name]
	switch {
	case !declared:
		return "The tool " + name + " is no longer available."
	case box.loaded[name], !t.Deferred, !box.defers:
		return "The tool " + name + " is defined above."
	}
	box.loaded[name] = true
	// The schema came from JSON, so it encodes. The tags are those that Claude Code tells the model to expect.
	definition, _ := wire.Marshal(wire.Object{"name": name, "description": t.Description, "parameters": t.InputSchema})
	return "<functions>\n<function>" + string(definition) + "</function>\n</functions>"
}

// canSearch reports whether the model has a way to load a deferred tool. Anthropic's own search is not one.
func canSearch(tools []tool) bool {
	return slices.ContainsFunc(tools, func(t tool) bool { return !t.hosted() && !t.Deferred }) &&
		!slices.ContainsFunc(tools, func(t tool) bool { return strings.HasPrefix(t.Type, "tool_search_tool") })
}

// chooseTools skips hosted tools, unless the request cannot do without one.
func (r *request) chooseTools(c *chat.Conversation, box toolbox) error {
	for _, t := range r.Tools {
		named, deferred := r.ToolChoice.Type == "tool" && r.ToolChoice.Name == t.Name, t.Deferred && box.defers
		switch {
		case t.hosted() && named:
			return wire.Hosted(t.Type)
		case t.hosted(), deferred && !named && !box.loaded[t.Name]:
		default:
			c.Tools = append(c.Tools, chat.Tool{
				Name: t.Name, Description: t.Description, Parameters: t.InputSchema.JSON(), Strict: t.Strict, Unlisted: deferred && box.loaded[t.Name],
			})
		}
	}
	c.ToolChoice = chat.ToolChoice{Mode: r.ToolChoice.Type, Single: r.ToolChoice.Single}
	switch r.ToolChoice.Type {
	case "", "auto", "none":
	case "any", "tool":
		if len(c.Tools) == 0 && len(r.Tools) > 0 {
			return wire.Hosted(r.Tools[0].Type)
		}
		c.ToolChoice.Mode, c.ToolChoice.Name = "required", r.ToolChoice.Name
	default:
		return wire.Invalid("tool_choice.type", "must be auto, any, tool or none, not %q", r.ToolChoice.Type)
	}
	return nil
}
