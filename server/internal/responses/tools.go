package responses

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"sluice/internal/chat"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

// customParameters makes a function of a custom tool, whose input is free text. Models know only functions.
const customParameters = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`

type tool struct {
	toolFields
	raw       wire.Raw // to echo in the response
	namespace string
}

type toolFields struct {
	openai.Function
	Type   string `json:"type"`
	Format struct {
		Syntax     string `json:"syntax"`
		Definition string `json:"definition"`
	} `json:"format"`
	// Members are a namespace's tools. They cannot nest.
	Members []toolFields `json:"tools"`
}

func (t *tool) UnmarshalJSON(data []byte) error {
	t.raw = slices.Clone(data)
	return json.Unmarshal(data, &t.toolFields)
}

func (t tool) MarshalJSON() ([]byte, error) { return t.raw, nil }

type toolChoice struct {
	Type      string       `json:"type"`
	Name      string       `json:"name,omitempty"`
	Namespace string       `json:"namespace,omitempty"`
	Mode      string       `json:"mode,omitempty"`
	Tools     []toolChoice `json:"tools,omitempty"`
}

// flatName is what the model calls a tool.
func flatName(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return strings.TrimRight(namespace, "_") + "__" + name
}

// expand replaces namespaces by their members, and leaves out hosted tools.
func expand(declared []tool) []tool {
	var tools []tool
	for _, t := range declared {
		tools = append(tools, t)
		if t.Type == "namespace" {
			for _, member := range t.Members {
				tools = append(tools, tool{toolFields: member, namespace: t.Name})
			}
		}
	}
	return slices.DeleteFunc(tools, func(t tool) bool { return t.Type != "function" && t.Type != "custom" })
}

func (t tool) translate() chat.Tool {
	out := t.Tool()
	out.Name = flatName(t.namespace, t.Name)
	if t.Type == "custom" {
		out.Parameters = json.RawMessage(customParameters)
		if t.Format.Definition != "" {
			out.Description += "\n\nThe input must match this " + t.Format.Syntax + " grammar:\n" + t.Format.Definition
		}
	}
	return out
}

func (t *turn) declareTools(c *chat.Conversation) error {
	all := slices.Clone(t.Tools)
	for _, it := range t.items {
		all = append(all, it.tools...)
	}
	count, namespace := len(all), 0
	for _, declared := range all {
		if count += len(declared.Members); len(declared.Members) > 0 {
			namespace = max(namespace, len(declared.Name))
		}
	}
	if err := cmp.Or(
		wire.Limit("tools", count, wire.MaxDeclared, "declarations of tools"),
		wire.Limit("tools", namespace, wire.MaxNamespace, "bytes in a namespace's name"),
	); err != nil {
		return err
	}
	t.tools = map[string]tool{}
	places := map[string]int{} // a tool that is declared again replaces the first, in its place
	for _, declared := range expand(all) {
		function := declared.translate()
		if place, again := places[function.Name]; again {
			c.Tools[place] = function
		} else {
			places[function.Name], c.Tools = len(c.Tools), append(c.Tools, function)
		}
		t.tools[function.Name] = declared
	}
	return nil
}

func (t *turn) chooseTools(c *chat.Conversation) error {
	c.ToolChoice = chat.ToolChoice{Mode: t.ToolChoice.String, Single: !t.parallel()}
	switch choice := t.ToolChoice.Value; choice.Type {
	case "":
	case "function", "custom":
		c.ToolChoice.Mode, c.ToolChoice.Name = "required", flatName(choice.Namespace, choice.Name)
	case "allowed_tools":
		allowed := map[string]bool{}
		for _, named := range choice.Tools {
			allowed[flatName(named.Namespace, named.Name)] = true
		}
		c.ToolChoice.Mode = choice.Mode
		c.Tools = slices.DeleteFunc(c.Tools, func(f chat.Tool) bool { return !allowed[f.Name] })
	default:
		return wire.Hosted(choice.Type)
	}
	if c.ToolChoice.Mode == "required" && len(t.tools) == 0 && len(t.Tools) > 0 {
		return wire.Hosted(t.Tools[0].Type)
	}
	return nil
}

type customArguments struct {
	Input *string `json:"input"`
}

// wrapInput writes a custom tool's input as the model wrote it: without HTML escapes.
func wrapInput(input string) string {
	arguments, _ := wire.Marshal(customArguments{&input}) // strings always encode
	return string(arguments)
}

// unwrapInput passes on arguments of any other shape whole, so that the tool can say what is wrong with them.
func unwrapInput(arguments string) string {
	var parsed customArguments
	if json.Unmarshal([]byte(arguments), &parsed) != nil || parsed.Input == nil {
		return arguments
	}
	return *parsed.Input
}
