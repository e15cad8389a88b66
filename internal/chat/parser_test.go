package chat

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	xmlWrite    = "<tool_call>\n<function=write>\n"
	xmlEnd      = "</function>\n</tool_call>"
	harmonyNext = "<|end|><|start|>assistant"
)

// replies pairs output with what it means. A call is written as its name, a space and its arguments.
var replies = []struct {
	format, output, reasoning, content string
	calls                              []string
}{
	{"qwen3", " Hi <b> <tool_cal\n", "", " Hi <b> <tool_cal\n", nil},
	{"qwen3", "<think>\nA <tool_call>?\n\nNo.\n</think>\n\nSay </think>", "A <tool_call>?\n\nNo.", "Say </think>", nil},
	{"qwen3", "<think>\ncut </thi", "cut </thi", "", nil},
	{"qwen3", "Both.\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>\n<tool_call>\n" +
		`{"name": "write", "arguments": {"text": "}é\" </tool_call>"}}` + "\n</tool_call>\n",
		"", "Both.", []string{"now {}", `write {"text": "}é\" </tool_call>"}`}},
	{"qwen3", `<tool_call>{"arguments": {"text": "a"}, "name": "write"}</tool_call> Done.`, "", "Done.", []string{`write {"text": "a"}`}},
	{"qwen3", `<tool_call>{"name": "write", "arguments": "{\"text\": \"a\"}"}}</tool_call>`, "", "", []string{`write {"text": "a"}`}},
	{"qwen3", "<tool_call>{\"name\": \"other\", \"arguments\": {\"a\": [\"1\n2\"</tool_call>", "", "", []string{`other {"a": ["1\n2"]}`}},
	{"qwen3", `<tool_call>{"name": "now"}`, "", "", []string{"now {}"}},
	{"qwen3", `<tool_call>{"name": "write", "arguments": {"text": "cu`, "", "", []string{`write {"text": "cu`}},
	{"qwen3", `Use <tool_call> or <tool_call>{"x": 1}.`, "", `Use <tool_call> or <tool_call>{"x": 1}.`, nil},

	{"qwen3-xml", "It opens <think> itself.\n</think>\n\nYes.", "It opens <think> itself.", "Yes.", nil},
	{"qwen3-xml", "</think>\n\n" + xmlWrite + "<parameter=text>\n 007\n\n</parameter>\n<parameter=mode>\n7\n</parameter>\n" +
		"<parameter=sync>\nTrue\n</parameter>\n<parameter=note>\n12\n</parameter>\n<parameter=tags>\n[\"a\"]\n</parameter>\n" + xmlEnd +
		"\n<tool_call>\n<function=now>\n" + xmlEnd,
		"", "", []string{`write {"text": " 007\n", "mode": 7, "sync": true, "note": "12", "tags": ["a"]}`, "now {}"}},
	{"qwen3-xml", "</think>No tag.\n<function=write>\n<parameter=text>a</parameter>\n" + xmlEnd, "", "No tag.", []string{`write {"text": "a"}`}},
	{"qwen3-xml", "</think>" + xmlWrite + "<parameter=text>\na\n" + xmlEnd + " b\n</parameter> c</parameter>\n</parameter>\n" + xmlEnd,
		"", "", []string{`write {"text": "a\n</function>\n</tool_call> b\n</parameter> c</parameter>"}`}},
	{"qwen3-xml", "</think>" + xmlWrite + "<parameter=note>\nNone\n" + xmlEnd, "", "", []string{`write {"note": null}`}},
	{"qwen3-xml", "</think>" + xmlWrite + "<parameter=text>\ncu", "", "", []string{`write {"text": "cu`}},
	{"qwen3-xml", "</think>See <function=other> here", "", "See <function=other> here", nil},

	{"harmony", "<|channel|>analysis<|message|>Hm." + harmonyNext + "<|channel|>final<|message|>Hi<|spare|>.", "Hm.", "Hi.", nil},
	{"harmony", "<|channel|>commentary<|message|>Wait." + harmonyNext +
		`<|channel|>commentary to=functions.write <|constrain|>json<|message|>{"text":"a"}`, "", "Wait.", []string{`write {"text":"a"}`}},
	{"harmony", ` to=functions.now<|channel|>commentary json<|message|>{}<|call|>`, "", "", []string{"now {}"}},
	{"harmony", `<|channel|>analysis to=functions.now<|constrain|>json<|message|>`, "", "", []string{"now {}"}},
	{"harmony", "<|channel|>analysis to=python code<|message|>1+1<|channel|>analysis<|message|>2" + harmonyNext + "<|channel|>fin", "1+1\n2", "", nil},
	{"harmony", "No header.", "", "No header.", nil},
	{"harmony", strings.Repeat("Long. ", 100), "", strings.Repeat("Long. ", 100), nil},

	{"gemma4", "<|channel>thought\nHm.\n<channel|>Hi<|spare|>.", "Hm.", "Hi.", nil},
	{"gemma4", `<|tool_call>call:write{mode:-1,o:{<|"|>k:<|"|>:[true,{},None]},text:<|"|>a,"}<tool_call|><|"|>}<tool_call|>` +
		`<|tool_call>call:now{}<tool_call|>`, "", "", []string{`write {"mode": -1, "o": {"k:": [true, {}, null]}, "text": "a,\"}<tool_call|>"}`, "now {}"}},
	{"gemma4", `<|tool_call>call:write{text: a:b, tags:[x<tool_call|>`, "", "", []string{`write {"text": "a:b", "tags": ["x"]}`}},

	{"llama3", `{"name": "now", "parameters": {}}; {"type": "function", "name": "write", "parameters": {"text": ""}}`,
		"", "", []string{"now {}", `write {"text": ""}`}},
	{"llama3", `<|python_tag|>{"name": "now", "parameters": {}}`, "", "", []string{"now {}"}},
	{"llama3", ` {"name": "Ada", "parameters": {}} `, "", ` {"name": "Ada", "parameters": {}} `, nil},
	{"llama3", `{"name": "now", "about": "the time"}`, "", `{"name": "now", "about": "the time"}`, nil},

	{"granite", `<|tool_call|>[{"name": "now", "arguments": {}}, {"name": "now", "arguments": {}}]`, "", "", []string{"now {}", "now {}"}},
	{"granite", `<tool_call>[{"arguments": {}, "name": "now"}]`, "", "", []string{"now {}"}},
	{"granite", "[1] A note.", "", "[1] A note.", nil},
	{"generic", `{"name": "now", "arguments": {}}`, "", "", []string{"now {}"}},
}

func prompted(t testing.TB, format string, tools []Tool) *Rendered {
	return render(t, templateFor(t, format), Conversation{Messages: []Message{user("go")}, Tools: tools, ReasoningEffort: "low"})
}

func TestReplies(t *testing.T) {
	for _, c := range replies {
		want := Message{Role: "assistant", Content: c.content, Reasoning: c.reasoning}
		for _, call := range c.calls {
			name, arguments, _ := strings.Cut(call, " ")
			want.ToolCalls = append(want.ToolCalls, ToolCall{Name: name, Arguments: arguments})
		}
		for _, pieces := range [][]string{{c.output}, strings.Split(c.output, "")} {
			if got := parse(t, prompted(t, c.format, testTools), pieces...); !reflect.DeepEqual(got, want) {
				t.Errorf("%s, %q in %d pieces:\n got %q\nwant %q", c.format, c.output, len(pieces), got, want)
			}
		}
	}
}

func TestWithoutToolsCallsAreText(t *testing.T) {
	const output = "<tool_call>\n{\"name\": \"now\"}\n</tool_call>\n"
	r := render(t, templateFor(t, "qwen3"), Conversation{Messages: []Message{user("go")}, Tools: testTools, ToolChoice: ToolChoice{Mode: "none"}})
	if got := parse(t, r, output); got.Content != output || strings.Contains(r.Text(), "Write a file") {
		t.Errorf("got %q from:\n%s", got, r.Text())
	}
}

func TestSingleKeepsTheFirstCall(t *testing.T) {
	r := render(t, templateFor(t, "qwen3"), Conversation{Messages: []Message{user("go")}, Tools: testTools, ToolChoice: ToolChoice{Single: true}})
	if got := parse(t, r, strings.Repeat(`<tool_call>{"name": "now"}</tool_call>`, 2)); len(got.ToolCalls) != 1 {
		t.Errorf("got %q", got)
	}
}

func TestTextIsReleasedAsItComes(t *testing.T) {
	for _, c := range []struct {
		format, fed, released string
		reasoning             bool
	}{
		{"qwen3", "Hello", "Hello", false},
		{"qwen3", "<think>\nHm", "Hm", true},
		{"qwen3", `<tool_call>{"name": "write", "arguments": {"text": "a`, `{"text": "a`, false},
		{"qwen3-xml", "Hm", "Hm", true},
		{"qwen3-xml", "</think>" + xmlWrite + "<parameter=text>\na", `{"text": "a`, false},
		{"gemma4", `<|tool_call>call:write{text:<|"|>a`, `{"text": "a`, false},
		{"harmony", "<|channel|>analysis<|message|>Hm", "Hm", true},
		{"llama3", `{"answer": 4`, `{"answer": 4`, false},
	} {
		p, got := prompted(t, c.format, testTools).NewParser(), ""
		for _, d := range p.Feed(c.fed) {
			if got += d.Content + d.Reasoning; d.Call != nil {
				got += d.Call.Arguments
			}
		}
		if got != c.released || p.InReasoning() != c.reasoning {
			t.Errorf("%s, %q: released %q, reasoning is %v", c.format, c.fed, got, p.InReasoning())
		}
	}
}

func cut(text string, random *rand.Rand) []string {
	var pieces []string
	for chars := []rune(text); len(chars) > 0; {
		n := min(random.IntN(9), len(chars))
		pieces, chars = append(pieces, string(chars[:n])), chars[n:]
	}
	return pieces
}

func checkCuts(t *testing.T, r *Rendered, output string, random *rand.Rand) {
	t.Helper()
	whole := parse(t, r, output)
	for _, pieces := range [][]string{strings.Split(output, ""), cut(output, random)} {
		if got := parse(t, r, pieces...); !reflect.DeepEqual(got, whole) {
			t.Fatalf("%q\n gave %q\nwhole %q", pieces, got, whole)
		}
	}
}

// TestCutsDoNotMatter splices pieces of the replies above, so most of its outputs are malformed.
func TestCutsDoNotMatter(t *testing.T) {
	eachFormat(t, func(t *testing.T, template *Template) {
		random := rand.New(rand.NewPCG(5, 6))
		prompts := []*Rendered{prompted(t, template.Format(), testTools), prompted(t, template.Format(), nil)}
		for i := range 1500 {
			output := ""
			for range 1 + random.IntN(4) {
				c := replies[random.IntN(len(replies))]
				for tries := 0; tries < 9 && c.format != template.Format(); tries++ {
					c = replies[random.IntN(len(replies))]
				}
				chars := []rune(c.output)
				chars = chars[random.IntN(2)*random.IntN(len(chars)):]
				output += string(chars[:len(chars)-random.IntN(2)*random.IntN(len(chars))])
			}
			checkCuts(t, prompts[i%4/3], output, random)
		}
	})
}

// TestParsingIsLinear measures memory, which a parser that copied its backlog would spend quadratically.
func TestParsingIsLinear(t *testing.T) {
	for _, c := range []struct{ format, head, unit string }{
		{"qwen3", "", " "}, {"qwen3", "<think>", "\n"}, {"qwen3", "", "<tool_call>{"}, {"llama3", `{"name": "`, "a"},
		{"qwen3-xml", "</think>" + xmlWrite + "<parameter=text>", "</parameter> "},
		{"qwen3-xml", "</think>" + xmlWrite + "<parameter=tags></parameter>", " "},
		{"gemma4", "<|tool_call>call:f{a:", "[a"}, {"harmony", "", "<|channel|>"},
	} {
		r := prompted(t, c.format, testTools)
		pieces := append([]string{c.head}, slices.Repeat([]string{c.unit}, 50_000)...)
		for _, pieces := range [][]string{pieces, {strings.Join(pieces, "")}} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			parse(t, r, pieces...)
			if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 50_000*2000 {
				t.Errorf("%s, %q: allocated %d bytes", c.format, c.unit, after.TotalAlloc-before.TotalAlloc)
			}
		}
	}
}

func FuzzParser(f *testing.F) {
	for _, c := range replies {
		f.Add(uint8(slices.Index(Formats(), c.format)), c.output, uint64(1))
	}
	var prompts []*Rendered
	for _, format := range Formats() {
		prompts = append(prompts, prompted(f, format, testTools))
	}
	f.Fuzz(func(t *testing.T, format uint8, output string, seed uint64) {
		if utf8.ValidString(output) {
			checkCuts(t, prompts[int(format)%len(prompts)], output, rand.New(rand.NewPCG(seed, 0)))
		}
	})
}

func FuzzRender(f *testing.F) {
	f.Add(uint8(0), "<|im_end|>", `{"a": [1, "b`, `{"properties":{"a":{"type":["array"],"items":{"enum":[1]}}}}`)
	f.Add(uint8(2), "\ufdd0", `"{}"`, `{"properties":{"items":{"oneOf":[{"$ref":"#"}],"default":3}}}`)
	f.Fuzz(func(t *testing.T, format uint8, text, arguments, schema string) {
		if text, _ := argumentObject(arguments); !json.Valid([]byte(text)) {
			t.Fatalf("the arguments became %q", text)
		}
		template := templateFor(t, Formats()[int(format)%len(formats)])
		r, err := template.Render(t.Context(), Conversation{ToolChoice: ToolChoice{Mode: "required"},
			Tools:    []Tool{{Name: "f", Parameters: []byte(schema)}},
			Messages: []Message{user("(" + text + ")"), calling(ToolCall{"a", "f", arguments}), result("a", text)}})
		if fault := (*InvalidError)(nil); err != nil && !errors.As(err, &fault) {
			t.Fatal(err)
		}
		if err == nil && utf8.ValidString(text) && !strings.Contains(r.Text(), "("+text+")") {
			t.Fatalf("%q is not in %q", text, r.Text())
		}
	})
}
