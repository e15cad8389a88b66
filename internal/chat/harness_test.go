package chat

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var moduleTemplates = sync.OnceValues(func() (string, error) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja").Output()
	return filepath.Join(strings.TrimSpace(string(dir)), "testdata", "templates"), err
})

// realSource reads a template from the jinja module or, failing that, from $SLUICE_TEST_TEMPLATES.
func realSource(t testing.TB, name string) string {
	t.Helper()
	module, err := moduleTemplates()
	if err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{module, os.Getenv("SLUICE_TEST_TEMPLATES")} {
		if source, err := os.ReadFile(filepath.Join(dir, name+".jinja")); err == nil {
			return string(source)
		}
	}
	t.Skipf("SLUICE_TEST_TEMPLATES has no %s.jinja", name)
	return ""
}

// graniteLike has the shape of Granite 3's template: it lists tools, but writes no calls.
const graniteLike = `{% if tools %}<|start_of_role|>tools<|end_of_role|>{{ tools | tojson }} Use <|tool_call|>.<|end_of_text|>
{% endif %}{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>{{ m.content }}<|end_of_text|>
{% endfor %}{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}`

var templateFiles = map[string]string{
	"qwen3":     "Qwen3-8B-Q8_0",
	"qwen3-xml": "Qwen3.6-35B-A3B-UD-Q4_K_M",
	"harmony":   "gpt-oss-20b-Q8_0",
	"gemma4":    "gemma-4-26B-A4B-it-UD-Q8_K_XL",
	"llama3":    "Llama-3.2-1B-Instruct-GGUF",
}

// controlsOf stands in for a vocabulary. Like llama.cpp, it does not count gpt-oss's header tokens as controls.
func controlsOf(source string) []string {
	controls := regexp.MustCompile(`<\|\w+\|>|<\|turn>|<turn\|>`).FindAllString(source+"<|python_tag|><|spare|>", -1)
	return append(slices.DeleteFunc(controls, func(c string) bool {
		return slices.Contains([]string{"<|start|>", "<|channel|>", "<|message|>"}, c)
	}), "<s>", "</s>")
}

func compile(t testing.TB, source string) *Template {
	t.Helper()
	all := source
	if source == "" {
		all = chatML
	}
	template, err := New(Options{Source: source, BOS: "<s>", EOS: "</s>", Controls: controlsOf(all)})
	if err != nil {
		t.Fatal(err)
	}
	template.now = func() time.Time { return time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC) }
	return template
}

var templates sync.Map

// templateFor returns a template that has the given format.
func templateFor(t testing.TB, format string) *Template {
	t.Helper()
	if known, ok := templates.Load(format); ok {
		return known.(*Template)
	}
	source := map[string]string{"granite": graniteLike}[format]
	if name := templateFiles[format]; name != "" {
		source = realSource(t, name)
	}
	template := compile(t, source)
	if template.Format() != format {
		t.Fatalf("detected %s in a template for %s", template.Format(), format)
	}
	templates.Store(format, template)
	return template
}

func eachFormat(t *testing.T, test func(t *testing.T, template *Template)) {
	for _, format := range Formats() {
		t.Run(format, func(t *testing.T) { test(t, templateFor(t, format)) })
	}
}

func render(t testing.TB, template *Template, c Conversation) *Rendered {
	t.Helper()
	r, err := template.Render(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func user(text string) Message      { return Message{Role: "user", Content: text} }
func system(text string) Message    { return Message{Role: "system", Content: text} }
func assistant(text string) Message { return Message{Role: "assistant", Content: text} }
func result(id, text string) Message {
	return Message{Role: "tool", ToolCallID: id, Content: text}
}
func calling(calls ...ToolCall) Message { return Message{Role: "assistant", ToolCalls: calls} }

var testTools = []Tool{
	{Name: "write", Description: "Write a file", Parameters: json.RawMessage(`{"type":"object","properties":{
		"mode":{"type":"integer"},"note":{"type":["string","null"]},"sync":{"type":"boolean"},
		"tags":{"type":"array","items":{"type":"string"}},"text":{"type":"string"}},"required":["text"]}`)},
	{Name: "now", Description: "The time"},
}

// inOrder fails unless the prompt holds the texts in that order.
func inOrder(t *testing.T, prompt string, texts ...string) {
	t.Helper()
	rest, found := prompt, false
	for _, text := range texts {
		if _, rest, found = strings.Cut(rest, text); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", text, prompt)
		}
	}
}

// parse feeds the pieces to a parser and adds up its deltas, checking their form.
func parse(t testing.TB, r *Rendered, pieces ...string) Message {
	t.Helper()
	p := r.NewParser()
	var deltas []Delta
	for _, piece := range pieces {
		deltas = append(deltas, p.Feed(piece)...)
	}
	var content, reasoning strings.Builder
	var arguments []*strings.Builder
	reply := Message{Role: "assistant"}
	for _, d := range append(deltas, p.Finish()...) {
		content.WriteString(d.Content)
		reasoning.WriteString(d.Reasoning)
		if d.Call == nil {
			continue
		}
		if d.Call.Name != "" {
			reply.ToolCalls, arguments = append(reply.ToolCalls, ToolCall{Name: d.Call.Name}), append(arguments, &strings.Builder{})
		}
		if d.Call.Index != len(arguments)-1 {
			t.Fatalf("a delta of call %d follows the name of call %d", d.Call.Index, len(arguments)-1)
		}
		arguments[d.Call.Index].WriteString(d.Call.Arguments)
	}
	for i := range arguments {
		reply.ToolCalls[i].Arguments = arguments[i].String()
	}
	reply.Content, reply.Reasoning = content.String(), reasoning.String()
	return reply
}
