package chat

import (
	"regexp"
	"strings"

	"sluice/internal/grammar"
	"sluice/internal/grammar/ordered"
)

// tags enclose reasoning.
type tags struct{ open, close string }

var thinkTags = tags{"<think>", "</think>"}

// format is a way in which a family of models writes tool calls. A run of calls is
//
//	lead open (head arguments tail) between (head arguments tail) ... close
type format struct {
	name                       string
	lead, open, between, close string
	head                       func(name string) string
	tail                       string
	syntax                     grammar.Syntax
	// single formats have one call per turn.
	single bool
	// bare formats take JSON at the head of an answer for a call, if it names a tool.
	bare bool
	// callOpeners start a call in the output: the lead, and what models write in its place.
	callOpeners []string
	// markers are tokens that structure a conversation, whether or not the vocabulary calls them
	// control tokens. They never reach a client, and a client cannot write them.
	markers []string
	think   tags
	stop    []string
}

func jsonHead(before, key string) func(string) string {
	return func(name string) string { return before + `{"name": ` + ordered.Quote(name) + `, "` + key + `": ` }
}

func taggedJSON(name string, bare bool) *format {
	return &format{name: name, lead: "<tool_call>", head: jsonHead("\n", "arguments"), tail: "}\n</tool_call>",
		between: "\n<tool_call>", syntax: grammar.SpacedJSON, bare: bare, callOpeners: []string{"<tool_call>"}, think: thinkTags}
}

var (
	generic = taggedJSON("generic", true)
	qwen3   = taggedJSON("qwen3", false)
	qwenXML = &format{name: "qwen3-xml", lead: "<tool_call>", between: "\n<tool_call>", syntax: grammar.XML,
		head: func(name string) string { return "\n<function=" + name + ">\n" }, tail: "</function>\n</tool_call>",
		callOpeners: []string{"<tool_call>", "<function="}, think: thinkTags}
	granite = &format{name: "granite", lead: "<|tool_call|>", open: "[", between: ", ", close: "]", syntax: grammar.SpacedJSON,
		head: jsonHead("", "arguments"), tail: "}", bare: true, callOpeners: []string{"<|tool_call|>", "<tool_call>"}, think: thinkTags}
	llama3 = &format{name: "llama3", head: jsonHead("", "parameters"), tail: "}", syntax: grammar.SpacedJSON, between: "; ",
		single: true, bare: true, callOpeners: []string{"<|python_tag|>"}, think: thinkTags}
	gemma4 = &format{name: "gemma4", lead: "<|tool_call>", between: "<|tool_call>", syntax: grammar.Gemma,
		head: func(name string) string { return "call:" + name }, tail: "<tool_call|>", callOpeners: []string{"<|tool_call>"},
		markers: strings.Fields(`<|turn> <turn|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|> ` +
			`<|tool_response> <tool_response|> <|think|> <|"|>`),
		think: tags{"<|channel>thought", "<channel|>"}, stop: []string{"<|tool_response>", "<turn|>"}}
	harmony = &format{name: "harmony", syntax: grammar.JSON, single: true,
		head:    func(name string) string { return " to=functions." + name + "<|channel|>commentary json<|message|>" },
		markers: strings.Fields("<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|>"),
		think:   tags{"<|channel|>analysis<|message|>", "<|end|>"}}

	formats = []*format{qwen3, qwenXML, harmony, gemma4, llama3, granite, generic}
)

// Formats lists the values of Options.Format.
func Formats() []string {
	var names []string
	for _, f := range formats {
		names = append(names, f.name)
	}
	return names
}

var taggedCall = regexp.MustCompile(`<tool_call>\s*\{\s*"name"`)

// detectFormat goes by a template's source and by a prompt with a tool and a call that it rendered.
func detectFormat(source, sample string) *format {
	switch {
	case !strings.Contains(sample, probeTool) && !strings.Contains(source, "<|channel|>"):
		return generic
	case strings.Contains(source, "<|channel|>") && strings.Contains(source, "<|message|>"):
		return harmony
	case strings.Contains(sample, "<|tool_call>call:"):
		return gemma4
	case strings.Contains(sample, "<function=") && strings.Contains(sample, "<parameter="):
		return qwenXML
	case taggedCall.MatchString(sample):
		return qwen3
	case strings.Contains(source, "<|tool_call|>"):
		return granite
	case strings.Contains(sample, "<|start_header_id|>"):
		return llama3
	}
	return generic
}

// spell writes calls with JSON arguments as the model would.
func (f *format) spell(calls []call) string {
	texts := make([]string, len(calls))
	for i, c := range calls {
		texts[i] = f.head(c.name) + c.text + f.tail
	}
	return f.lead + f.open + strings.Join(texts, f.between) + f.close
}

// instructions describe tools to a model whose template does not.
func (f *format) instructions(tools []string) string {
	return "You can call these tools:\n\n" + strings.Join(tools, "\n") + "\n\nTo call one, write:\n" +
		f.spell([]call{{name: "TOOL_NAME", text: `{"PARAMETER": "VALUE"}`}}) +
		"\nIts result will come back in a <tool_response> element. If no tool is needed, just answer."
}
