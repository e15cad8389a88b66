package chat

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"sluice/internal/chat/sandbox"
	"sluice/internal/grammar/ordered"
)

// record builds a dict for a template.
type record struct{ jinja.Value }

func newRecord() record { return record{jinja.NewDict()} }

func (r record) with(key string, value jinja.Value) record {
	r.AsDict().Set(key, value)
	return r
}

// text leaves out an empty string, since templates test for a key's presence.
func (r record) text(key, text string) record {
	if text == "" {
		return r
	}
	return r.with(key, jinja.NewString(text))
}

// input holds the variables that transformers passes to a template.
func (t *Template) input(turns []turn, tools []jinja.Value, generate bool) sandbox.Input {
	// A template that prints the time of day would give every request a prefix of its own.
	year, month, day := t.now().Date()
	in := sandbox.Input{
		Now:      time.Date(year, month, day, 0, 0, 0, 0, time.UTC),
		Spelling: map[*jinja.Dict]string{},
		Variables: map[string]jinja.Value{"bos_token": jinja.NewString(t.bos), "eos_token": jinja.NewString(t.eos),
			"add_generation_prompt": jinja.NewBool(generate), "tools": jinja.None(), "documents": jinja.None()},
	}
	if tools != nil {
		in.Variables["tools"] = jinja.NewList(tools)
	}
	messages := make([]jinja.Value, len(turns))
	for i, m := range turns {
		message := newRecord().text("role", m.role).with("content", jinja.NewString(m.content)).
			text("reasoning_content", m.reasoning).text("reasoning", m.reasoning).text("thinking", m.reasoning).
			text("name", m.name).text("tool_call_id", m.callID)
		var calls []jinja.Value
		for _, c := range m.calls {
			in.Spelling[c.arguments.AsDict()] = c.text
			function := newRecord().with("name", jinja.NewString(c.name)).with("arguments", c.arguments)
			calls = append(calls, newRecord().text("id", c.id).text("type", "function").with("function", function.Value).Value)
		}
		if calls != nil {
			message.with("tool_calls", jinja.NewList(calls))
		}
		messages[i] = message.Value
	}
	in.Variables["messages"] = jinja.NewList(messages)
	return in
}

func absent(raw []byte) bool {
	raw = bytes.TrimSpace(raw)
	return len(raw) == 0 || string(raw) == "null"
}

func parseObject(raw []byte) (*ordered.Object, error) {
	if absent(raw) {
		return nil, nil
	}
	tree, err := ordered.Parse(raw)
	object, ok := tree.(*ordered.Object)
	if err == nil && !ok {
		err = errors.New("it must be a JSON object")
	}
	return object, err
}

func toolValue(tool Tool, protect func(string) string) (jinja.Value, error) {
	function := newRecord().text("name", protect(tool.Name)).text("description", protect(tool.Description))
	parameters, err := parseObject(tool.Parameters)
	if parameters != nil {
		function.with("parameters", sandbox.FromJSON(parameters, protect))
	}
	return newRecord().text("type", "function").with("function", function.Value).Value, err
}

// offer returns the tools as values for the template or, if it would not write them, as instructions.
func (t *Template) offer(tools []Tool) (values []jinja.Value, instructions string, err error) {
	var lines []string
	for i, tool := range tools {
		if tool.Name == "" {
			return nil, "", invalid(fmt.Sprintf("tools[%d].name", i), "every tool needs a name")
		}
		value, err := toolValue(tool, t.protect)
		if err != nil {
			return nil, "", invalid(fmt.Sprintf("tools[%d].parameters", i), "%v (in the tool %q)", err, tool.Name)
		}
		if tool.Unlisted {
			continue
		}
		if values = append(values, value); !t.writesTools {
			lines = append(lines, sandbox.ToJSON(value.AsDict().Data["function"]))
		}
	}
	if lines != nil {
		return nil, t.format.instructions(lines), nil
	}
	return values, "", nil
}

var (
	efforts          = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}
	reservedKeywords = []string{"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}
)

// setKeywords adds the reasoning effort and then the client's own variables, which win.
func (t *Template) setKeywords(variables map[string]jinja.Value, c *Conversation) error {
	keywords, err := parseObject(c.Kwargs)
	if err != nil {
		return invalid("chat_template_kwargs", "%v", err)
	}
	effort := c.ReasoningEffort
	if effort == "" && t.format == harmony && keywords.Get("enable_thinking") == false {
		effort = "none"
	}
	if effort != "" {
		level := slices.Index(efforts, effort)
		if level < 0 {
			return invalid("reasoning_effort", "%.40q is not one of %s", effort, strings.Join(efforts, ", "))
		}
		if t.format == harmony { // it always reasons, at one of three levels
			effort = efforts[min(max(level, slices.Index(efforts, "low")), slices.Index(efforts, "high"))]
		}
		variables["reasoning_effort"], variables["enable_thinking"] = jinja.NewString(effort), jinja.NewBool(level > 0)
	}
	for _, name := range keywords.Keys() {
		if slices.Contains(reservedKeywords, name) {
			return invalid("chat_template_kwargs", "%s comes from the request and the model; remove it", name)
		}
		variables[name] = sandbox.FromJSON(keywords.Get(name), t.protect)
	}
	return nil
}
