// Package enginetest_test runs prompts and grammars through llama.cpp. It stands apart so that
// the chat and grammar packages can be raced and fuzzed without compiling it.
package enginetest_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/internal/grammar"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

// Every value is bounded, so that random weights finish too.
const booking = `{"type":"object","properties":{
	"city":{"type":"string","minLength":2,"maxLength":12},
	"code":{"type":"string","pattern":"^[A-Z]{2}\\d{2}$"},
	"day":{"type":"string","format":"date"},
	"nights":{"type":"integer","minimum":1,"maximum":14},
	"rooms":{"type":"array","maxItems":2,"items":{"$ref":"#/$defs/room"}}},
	"required":["city","nights"],"additionalProperties":false,
	"$defs":{"room":{"anyOf":[{"enum":["single","double"]},{"type":"object","properties":{"beds":{"const":3}},"required":["beds"]}]}}}`

var (
	request = []chat.Message{{Role: "user", Content: "Book two nights in Oslo."}}
	tools   = []chat.Tool{{Name: "book", Description: "Book a hotel", Parameters: []byte(booking), Strict: true}}
)

type model struct {
	*engine.Engine
	t *testing.T
	// bias steers random weights out of text that no grammar bounds.
	bias map[engine.Token]float32
}

func open(t *testing.T, path string) model {
	e, err := engine.Open(engine.Config{Path: path, Context: 8192})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return model{Engine: e, t: t}
}

func (m model) render(source, format string, c chat.Conversation) *chat.Rendered {
	template, err := chat.New(chat.Options{Source: source, Format: format, Controls: m.Vocab().Controls()})
	if err != nil {
		m.t.Fatal(err)
	}
	r, err := template.Render(m.t.Context(), c)
	if err != nil {
		m.t.Fatal(err)
	}
	return r
}

func (m model) tokenize(parts ...chat.Part) (all []engine.Token) {
	for _, part := range parts {
		tokens, err := m.Vocab().Tokenize(part.Text, part.Control)
		if err != nil {
			m.t.Fatal(err)
		}
		all = append(all, tokens...)
	}
	return all
}

type reply struct{ content, name, arguments string }

// sample returns the replies that the model ended itself, of which there must be some.
func (m model) sample(r *chat.Rendered, prompt []engine.Token, n int) (finished []reply) {
	seed := int64(1)
	stream, err := m.Generate(m.t.Context(), engine.Request{Prompts: []engine.Prompt{{Tokens: prompt}}, N: n, MaxTokens: 350,
		Sampling: engine.Sampling{Temperature: 1, Seed: &seed, LogitBias: m.bias},
		Grammar:  r.Grammar, GrammarAfter: r.GrammarAfter, KeepControl: r.KeepControl, Stop: r.Stop})
	if err != nil {
		m.t.Fatal(err)
	}
	texts := make([]string, n)
	for done := false; !done; {
		<-stream.Ready()
		var events []engine.Event
		events, done = stream.Take()
		for _, e := range events {
			if texts[e.Choice] += e.Text; e.Finish == engine.FinishEnd || e.Finish == engine.FinishStop {
				finished = append(finished, parse(r, texts[e.Choice]))
			}
		}
	}
	if _, err := stream.Result(); err != nil || finished == nil {
		m.t.Fatalf("nothing finished (%v): %q", err, texts)
	}
	m.t.Logf("%q", texts[0])
	return finished
}

func parse(r *chat.Rendered, text string) (out reply) {
	p := r.NewParser()
	for _, d := range append(p.Feed(text), p.Finish()...) {
		if out.content += d.Content; d.Call != nil {
			out.name, out.arguments = out.name+d.Call.Name, out.arguments+d.Call.Arguments
		}
	}
	return out
}

func checkBooking(t *testing.T, text string) {
	t.Helper()
	var schema, value any
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	_ = json.Unmarshal([]byte(booking), &schema)
	_ = c.AddResource("urn:booking", schema)
	err := json.Unmarshal([]byte(text), &value)
	if err == nil {
		err = c.MustCompile("urn:booking").Validate(value)
	}
	if err != nil {
		t.Errorf("%q: %v", text, err)
	}
}

// checkConstraints forces a call and then a schema. The grammars do not depend on the prompt, which short replaces if set.
func (m model) checkConstraints(source, format string, short []engine.Token, n int) {
	for _, c := range []chat.Conversation{
		{Tools: tools, ToolChoice: chat.ToolChoice{Name: "book"}},
		{Schema: []byte(booking), StrictSchema: true},
	} {
		c.Messages, c.ReasoningEffort = request, "none"
		r, prompt := m.render(source, format, c), short
		if prompt == nil {
			prompt = m.tokenize(r.Parts...)
		}
		for _, got := range m.sample(r, prompt, n) {
			if (got.name == "book") != (c.Tools != nil) {
				m.t.Errorf("got %q", got)
			}
			checkBooking(m.t, got.content+got.arguments)
		}
	}
}

func (m model) checkTokens() {
	source := m.Info().ChatTemplate
	r := m.render(source, "", chat.Conversation{Tools: tools, Messages: []chat.Message{
		{Role: "user", Content: "\n a < b, 世界 <"},
		{Role: "assistant", Content: "Wait.", ToolCalls: []chat.ToolCall{{ID: "1", Name: "book", Arguments: `{"city": "Oslo"}`}}},
		{Role: "tool", ToolCallID: "1", Content: "  done\n\n"},
	}})
	if !slices.Equal(m.tokenize(r.Parts...), m.tokenize(chat.Part{Text: r.Text(), Control: true})) {
		m.t.Errorf("the parts tokenize differently from the whole: %+v", r.Parts)
	}
	controls := m.Vocab().Controls()
	count := func(text string) int {
		r := m.render(source, "", chat.Conversation{Messages: []chat.Message{{Role: "user", Content: text}}})
		return len(slices.DeleteFunc(m.tokenize(r.Parts...), func(t engine.Token) bool { return !slices.Contains(controls, m.Vocab().Piece(t)) }))
	}
	if got, want := count(strings.Join(controls, "")), count("text"); got != want || want == 0 {
		m.t.Errorf("%d control tokens, where a harmless message has %d", got, want)
	}
}

func TestRandomWeightsObeyEveryFormat(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/ardanlabs/jinja").Output()
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"qwen3-xml": "Qwen3.6-35B-A3B-UD-Q4_K_M", "harmony": "gpt-oss-20b-Q8_0", "gemma4": "gemma-4-26B-A4B-it-UD-Q8_K_XL"}
	m := open(t, synthtest.Path(t, synth.Qwen3MoE))
	m.checkTokens()
	// Token b is the byte b. Keep out of harmony's "analysis", and away from overlong UTF-8,
	// which llama.cpp counts as one character.
	bias := map[engine.Token]float32{'a': -50, 0xc0: -50, 0xc1: -50, 0xe0: -50, 0xf0: -50}
	for _, format := range chat.Formats() {
		t.Run(format, func(t *testing.T) {
			source := []byte(m.Info().ChatTemplate)
			if name := files[format]; name != "" {
				if source, err = os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "testdata/templates", name+".jinja")); err != nil {
					t.Fatal(err)
				}
			}
			m := model{m.Engine, t, bias}
			m.checkConstraints(string(source), format, m.tokenize(chat.Part{Text: "go"}), 4)
		})
	}
}

func TestAGrammarWaitsForTheReasoning(t *testing.T) {
	m := open(t, synthtest.Path(t, synth.Qwen3MoE))
	m.bias = map[engine.Token]float32{m.tokenize(chat.Part{Text: "</think>"})[0]: 6}
	for _, generation := range []string{"<think>", "{# </think> #}"} {
		r := m.render("{{ messages[0].content }}"+generation, "", chat.Conversation{Messages: request, Grammar: `root ::= "yes" | "no" |`})
		for _, got := range m.sample(r, m.tokenize(r.Parts...), 4) {
			if !slices.Contains([]string{"yes", "no", ""}, got.content) {
				t.Errorf("got %q", got)
			}
		}
	}
}

func TestGrammarsAtTheLimitsRun(t *testing.T) {
	var deep, wide strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&deep, "n%d ::= n%d\n", i, i+1)
		fmt.Fprintf(&wide, `"a%d" | "b%[1]d" | "c%[1]d" | `, i)
	}
	m := open(t, synthtest.Path(t, synth.Qwen3MoE))
	for _, gbnf := range []string{
		"root ::= n0\n" + deep.String() + `n1000 ::= "a"`,
		"root ::= " + wide.String() + `"d"`,
		"root ::= " + strings.Repeat("(", 64) + `"a" "b"{0,2000}` + strings.Repeat(")", 64),
	} {
		r := m.render("", "", chat.Conversation{Messages: request, Grammar: gbnf})
		for _, got := range m.sample(r, m.tokenize(r.Parts...), 1) {
			if err := grammar.Match(gbnf, got.content); err != nil {
				t.Errorf("%q: %v", got.content, err)
			}
		}
	}
}

func TestRealWeights(t *testing.T) {
	path := os.Getenv("SLUICE_TEST_MODEL")
	if path == "" {
		t.Skip("SLUICE_TEST_MODEL names no chat model")
	}
	m := open(t, path)
	m.checkTokens()
	m.checkConstraints(m.Info().ChatTemplate, "", nil, 2)
}
