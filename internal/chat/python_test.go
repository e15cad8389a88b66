package chat

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"

	"sluice/internal/chat/sandbox"
	"sluice/internal/grammar/ordered"
)

// recording is the output of testdata/python.py.
type recording struct {
	Snippets []string
	// Prompts maps a template and a conversation to a hash. It lacks those on which Python fails.
	Prompts map[string]map[string]string
}

func readJSON[T any](t *testing.T, name string) (value T) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func hash(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

func TestSnippetsRenderAsInPython(t *testing.T) {
	data, err := os.ReadFile("testdata/snippets.jinja")
	if err != nil {
		t.Fatal(err)
	}
	want := readJSON[recording](t, "python.json").Snippets
	for i, source := range strings.Split(string(data), "\n====\n") {
		template := compile(t, source)
		if got, err := template.program.Render(t.Context(), template.input(nil, nil, true)); got != want[i] || err != nil {
			t.Errorf("%s\n got %q (%v)\nwant %q", source, got, err, want[i])
		}
	}
}

func TestTemplatesRenderAsInPython(t *testing.T) {
	conversations := readJSON[map[string]json.RawMessage](t, "conversations.json")
	for file, hashes := range readJSON[recording](t, "python.json").Prompts {
		t.Run(file, func(t *testing.T) {
			template := compile(t, realSource(t, file))
			for name, want := range hashes {
				tree, _ := ordered.Parse(conversations[name])
				in := template.input(nil, nil, true)
				for key, value := range sandbox.FromJSON(tree, strings.Clone).AsDict().Data {
					in.Variables[key] = value
				}
				if got, err := template.program.Render(t.Context(), in); hash(got) != want {
					t.Errorf("%s differs (%v):\n%s", name, err, got)
				}
				// Where nothing needs adapting, the whole of Render must agree too.
				c := conversationOf(t, conversations[name])
				if name == "call" && !template.writesCalls || name == "calls" && !template.writesSeveral ||
					c.Tools != nil && !template.writesTools {
					continue
				}
				if got := render(t, template, c).Text(); hash(got) != want {
					t.Errorf("%s differs through Render:\n%s", name, got)
				}
			}
		})
	}
}

func conversationOf(t *testing.T, data []byte) Conversation {
	var wire struct {
		Messages []struct {
			Message
			ID    string `json:"tool_call_id"`
			Calls []struct {
				ID       string
				Function struct {
					Name      string
					Arguments json.RawMessage
				}
			} `json:"tool_calls"`
		}
		Tools    []struct{ Function Tool }
		Generate *bool `json:"add_generation_prompt"`
	}
	if err := json.Unmarshal(data, &wire); err != nil {
		t.Fatal(err)
	}
	c := Conversation{NoGenerationPrompt: wire.Generate != nil}
	for _, m := range wire.Messages {
		for _, call := range m.Calls {
			m.ToolCalls = append(m.ToolCalls, ToolCall{call.ID, call.Function.Name, string(call.Function.Arguments)})
		}
		m.ToolCallID = m.ID
		c.Messages = append(c.Messages, m.Message)
	}
	for _, tool := range wire.Tools {
		c.Tools = append(c.Tools, tool.Function)
	}
	tree, _ := ordered.Parse(data)
	keywords := jinja.NewDict()
	for key, value := range sandbox.FromJSON(tree, strings.Clone).AsDict().Data {
		if key == "enable_thinking" || key == "reasoning_effort" {
			keywords.AsDict().Set(key, value)
		}
	}
	c.Kwargs = json.RawMessage(sandbox.ToJSON(keywords))
	return c
}

func TestFormatDetection(t *testing.T) {
	for file, want := range map[string]string{
		"Qwen3-VL-30B-A3B-Instruct-Q8_0": "qwen3", "rnj-1-instruct-Q6_K": "qwen3", "Qwen3.5-35B-A3B-Q8_0": "qwen3-xml",
		"NVIDIA-Nemotron-3-Super": "qwen3-xml", "GLM-5.2": "generic", "Ministral-3-14B-Instruct-2512-Q4_0": "generic",
		"granite-3.1-1b-a400m-instruct": "granite", "SmolLM2-135M-Instruct": "generic",
	} {
		t.Run(file, func(t *testing.T) {
			if got := compile(t, realSource(t, file)).Format(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}
