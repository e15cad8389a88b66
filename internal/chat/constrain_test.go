package chat

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"sluice/internal/grammar"
)

// habits is how each format's models write reasoning, the start of an answer, and a call of write.
var habits = map[string]struct{ thought, answer, call string }{
	"qwen3":     {"<think>\nA {plan}.\n</think>\n\n", "", "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"mode\": 7, \"text\": \"é\\n<\"}}\n</tool_call>"},
	"generic":   {"", "", "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"mode\": 7, \"text\": \"é\\n<\"}}\n</tool_call>"},
	"qwen3-xml": {"A {plan}.\n</think>\n\n", "", xmlWrite + "<parameter=mode>\n7\n</parameter>\n<parameter=text>\né\n<\n</parameter>\n" + xmlEnd},
	"gemma4":    {"<|channel>thought\nA {plan}.\n<channel|>", "", "<|tool_call>call:write{mode:7,text:<|\"|>é\n<<|\"|>}<tool_call|>"},
	"llama3":    {"", "", `{"name": "write", "parameters": {"mode": 7, "text": "é\n<"}}`},
	"granite":   {"", "", `<|tool_call|>[{"name": "write", "arguments": {"mode": 7, "text": "é\n<"}}]`},
	"harmony": {"<|channel|>analysis<|message|>A {plan}." + harmonyNext, "<|channel|>final<|message|>",
		` to=functions.write<|channel|>commentary json<|message|>{"mode":7,"text":"é\n<"}`},
}

// allows applies a prompt's grammar as the engine does.
func allows(r *Rendered, output string) error {
	if r.GrammarAfter != "" {
		_, output, _ = strings.Cut(output, r.GrammarAfter)
	}
	return grammar.Match(r.Grammar, output)
}

func expect(t *testing.T, r *Rendered, verdicts map[string]bool) {
	t.Helper()
	for output, want := range verdicts {
		if err := allows(r, output); (err == nil) != want {
			t.Errorf("%q: %v, want allowed to be %v", output, err, want)
		}
	}
}

func thinking(c Conversation) Conversation {
	c.Messages, c.ReasoningEffort = []Message{user("go")}, "medium"
	return c
}

func TestToolChoice(t *testing.T) {
	eachFormat(t, func(t *testing.T, template *Template) {
		h := habits[template.Format()]
		call, words := h.thought+h.call, h.thought+h.answer+"Just words."
		mistyped := strings.Replace(call, "7", "true", 1)
		choose := func(choice ToolChoice, tools ...Tool) *Rendered {
			return render(t, template, thinking(Conversation{Tools: tools, ToolChoice: choice}))
		}
		if r := choose(ToolChoice{}, testTools...); r.Grammar != "" {
			t.Error("auto has a grammar")
		}
		expect(t, choose(ToolChoice{Mode: "required"}, testTools...), map[string]bool{call: true, words: false, mistyped: false, "": false})
		expect(t, choose(ToolChoice{Name: "write"}, testTools...), map[string]bool{call: true})
		expect(t, choose(ToolChoice{Name: "now"}, testTools...), map[string]bool{call: false})

		strict := testTools[0]
		strict.Strict = true
		expect(t, choose(ToolChoice{}, strict, testTools[1]), map[string]bool{call: true, words: true, mistyped: false})

		// A tool that is not strict may have a schema of no use, without loosening the others.
		broken := Tool{Name: "broken", Parameters: json.RawMessage(`{"$ref":"elsewhere"}`)}
		expect(t, choose(ToolChoice{Mode: "required"}, broken, testTools[0]), map[string]bool{call: true, mistyped: false})
	})
}

func TestParallelCalls(t *testing.T) {
	for format, between := range map[string]string{"qwen3": "\n", "qwen3-xml": "\n", "gemma4": ""} {
		h := habits[format]
		for _, single := range []bool{false, true} {
			r := render(t, templateFor(t, format), thinking(Conversation{Tools: testTools, ToolChoice: ToolChoice{Mode: "required", Single: single}}))
			expect(t, r, map[string]bool{h.thought + h.call + between + h.call: !single})
		}
	}
}

func TestSchemasBindTheAnswerAndNotTheReasoning(t *testing.T) {
	eachFormat(t, func(t *testing.T, template *Template) {
		h := habits[template.Format()]
		head := h.thought + h.answer
		for _, c := range []Conversation{{Schema: anyObject}, {Schema: anyObject, Tools: testTools}, {Grammar: `root ::= "{" [^}]* "}"`}} {
			r := render(t, template, thinking(c))
			expect(t, r, map[string]bool{head + `{"a": 1}`: true, head + "Words.": false})
			if got := parse(t, r, head+`{"a": 1}`); got.Content != `{"a": 1}` || (got.Reasoning == "A {plan}.") != (h.thought != "") {
				t.Errorf("got %q", got)
			}
			if c.Tools != nil {
				expect(t, r, map[string]bool{h.thought + h.call: true})
			}
		}
	})
	r := render(t, templateFor(t, "qwen3"), Conversation{Messages: []Message{user("go")}, Schema: anyObject, ReasoningEffort: "none"})
	expect(t, r, map[string]bool{"{}": true, "<think></think>{}": false})
}

func TestAGeneratedCallStaysCached(t *testing.T) {
	eachFormat(t, func(t *testing.T, template *Template) {
		h := habits[template.Format()]
		c := thinking(Conversation{Tools: testTools})
		first := render(t, template, c)
		reply := parse(t, first, h.thought+h.call)
		var arguments map[string]any
		if err := json.Unmarshal([]byte(reply.ToolCalls[0].Arguments), &arguments); err != nil || fmt.Sprint(arguments) != "map[mode:7 text:é\n<]" {
			t.Fatalf("the arguments are %v (%v)", arguments, err)
		}
		c.Messages = append(c.Messages, reply, result("", "done"))
		if second := render(t, template, c).Text(); !strings.HasPrefix(second, first.Text()+h.thought+h.call) {
			t.Errorf("after\n%s%s%s\ncame\n%s", first.Text(), h.thought, h.call, second)
		}
	})
}

func TestSixtyTools(t *testing.T) {
	eachFormat(t, func(t *testing.T, template *Template) {
		c := thinking(Conversation{ToolChoice: ToolChoice{Mode: "required"}, Tools: testTools[:1:1]})
		for i := range 60 {
			c.Tools = append(c.Tools, Tool{Name: fmt.Sprint("tool", i), Strict: true, Parameters: fmt.Appendf(nil, `{"properties":{
				"text":{"type":"string","maxLength":%d},"when":{"format":"date-time"},"n":{"type":"integer","minimum":1,"maximum":%[1]d},
				"options":{"type":"object","properties":{}}}}`, 1000*i+1)})
		}
		h := habits[template.Format()]
		expect(t, render(t, template, c), map[string]bool{h.thought + h.call: true})
	})
}

func TestManyExplodingToolsCostAFewGrammars(t *testing.T) {
	var unions []string
	for i := range 40 {
		unions = append(unions, fmt.Sprintf(`{"anyOf":[{"minLength":%d},{"maxLength":%d}]}`, i, 100+i))
	}
	exploding := Tool{Name: "f", Parameters: []byte(`{"properties":{"p":{"allOf":[` + strings.Join(unions, ",") + `]}}}`)}
	k := constraint{Conversation: &Conversation{Tools: slices.Repeat([]Tool{exploding}, 100)}, format: templateFor(t, "qwen3").format, forced: true}
	if _, err := k.compile(); err != nil || k.spent < 1 || k.spent > 2*maxSpent {
		t.Errorf("%v, after the work of %.1f grammars", err, k.spent)
	}
}

func BenchmarkGrammar(b *testing.B) {
	c := agentSession(60, 0)
	for i := range c.Tools {
		c.Tools[i].Parameters = fmt.Appendf(nil, `{"properties":{"path%d":{"type":"string"},"line":{"type":"integer","minimum":1},
			"mode":{"enum":["r","w"]},"tags":{"items":{"type":"string"}}}}`, i)
	}
	template, round := templateFor(b, "qwen3"), 0
	for b.Loop() {
		round++
		c.Tools[0].Name, c.ToolChoice.Mode = fmt.Sprint("uncached", round), "required"
		render(b, template, c)
	}
}
