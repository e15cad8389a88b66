package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"sluice/internal/grammar"
	"sluice/internal/grammar/ordered"
)

const parameterTag = "<parameter="

var (
	nameEnds    = lexiconOf(">", "\n")
	bodyMarkers = lexiconOf(parameterTag, "</function>", "</tool_call>")
	// A value may hold any closing tag, so one counts only if what follows fits:
	// one of valueFollowers, or the end of the reply.
	valueEnds      = lexiconOf("</parameter>", "\n</parameter>", "\n</function>\n</tool_call>", "\n</parameter>\n</tool_call>")
	valueFollowers = lexiconOf(parameterTag, "</function>")
)

// xmlReader turns <function=NAME><parameter=KEY>VALUE</parameter>...</function> into JSON arguments.
type xmlReader struct {
	*callList
	types map[string][]string
	count int
	// word is the name, key or value that is being read. A string is not gathered but passed on.
	word     strings.Builder
	key      string
	isString bool
	// closer may have ended the value, and gap is the whitespace after it.
	closer string
	gap    strings.Builder
}

func (x *xmlReader) takeWord() string {
	word := x.word.String()
	x.word.Reset()
	return word
}

func (x *xmlReader) readName() bool {
	text, marker := x.until(nameEnds)
	x.word.WriteString(text)
	x.raw.WriteString(text + marker)
	if marker == "" {
		return x.final && x.giveUp()
	}
	name := strings.Trim(x.takeWord(), ` "`)
	if !x.accepts(name) {
		return x.giveUp()
	}
	tool, _ := x.tool(name)
	x.types = x.parameterTypes(tool)
	x.out.startCall(name)
	x.out.arguments("{")
	return x.become(x.readBody)
}

func (p *Parser) parameterTypes(tool Tool) map[string][]string {
	if p.toolTypes[tool.Name] == nil {
		p.toolTypes[tool.Name] = grammar.ParameterTypes(parametersOf(tool))
	}
	return p.toolTypes[tool.Name]
}

func (x *xmlReader) readBody() bool {
	switch _, marker := x.until(bodyMarkers); marker {
	case "":
		return false
	case parameterTag:
		return x.become(x.readKey)
	case "</tool_call>":
		x.out.arguments("}")
		return x.become(x.readContent)
	}
	x.out.arguments("}")
	return x.resume()
}

func (x *xmlReader) readKey() bool {
	text, marker := x.until(nameEnds)
	if x.word.WriteString(text); marker == "" {
		return false
	}
	if x.count++; x.count > 1 {
		x.out.arguments(", ")
	}
	x.key = strings.Trim(x.takeWord(), ` "`)
	x.out.arguments(ordered.Quote(x.key) + ": ")
	types := x.types[x.key]
	if x.isString = types != nil && !slices.ContainsFunc(types, func(t string) bool { return t != "string" }); x.isString {
		x.out.arguments(`"`)
	}
	return x.become(func() bool {
		if x.rest == "" && !x.final {
			return false
		}
		x.rest = strings.TrimPrefix(x.rest, "\n")
		return x.become(x.readValue)
	})
}

func (x *xmlReader) add(text string) {
	if x.isString {
		x.out.arguments(ordered.Escape(text))
	} else {
		x.word.WriteString(text)
	}
}

func (x *xmlReader) readValue() bool {
	var text string
	text, x.closer = x.until(valueEnds)
	if x.add(text); x.closer == "" && x.final && !x.isString {
		x.out.arguments(strings.TrimSuffix(x.convert(x.takeWord()), `"`))
	}
	return x.closer != "" && x.become(x.readFollower)
}

func (x *xmlReader) readFollower() bool {
	// The last blank stays unread: if this is not the end, it may belong to the closing tag that is.
	next := strings.TrimLeft(x.rest, whitespace)
	x.gap.WriteString(x.take(max(len(x.rest)-len(next)-1, 0)))
	follower, undecided := valueFollowers.prefix(next, x.final)
	if undecided {
		return false
	}
	gap, endsCall := x.gap.String(), strings.HasSuffix(x.closer, "</tool_call>")
	if x.gap.Reset(); next != "" && (follower == "" || endsCall) {
		x.add(x.closer + gap)
		return x.become(x.readValue)
	}
	if x.isString {
		x.out.arguments(`"`)
	} else {
		x.out.arguments(x.convert(x.takeWord()))
	}
	if endsCall {
		x.out.arguments("}")
	}
	return x.become(x.readBody)
}

// pythonWords are how templates, and so models, write JSON's three words.
var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

// literal returns a bare word as JSON, or "" if it is none.
func literal(word string) string {
	word = strings.TrimSpace(word)
	if json.Valid([]byte(word)) {
		return word
	}
	return pythonWords[word]
}

// convert takes a value for JSON if it is valid, unless the schema would rather have a string.
func (x *xmlReader) convert(value string) string {
	text, types := literal(value), x.types[x.key]
	if text == "" || text[0] == '"' {
		return ordered.Quote(value)
	}
	fits := []string{"number", "integer"}
	if i := strings.IndexByte("{[tfn", text[0]); i >= 0 {
		fits = []string{[]string{"object", "array", "boolean", "boolean", "null"}[i]}
	}
	if slices.Contains(types, "string") && !slices.ContainsFunc(fits, func(t string) bool { return slices.Contains(types, t) }) {
		return ordered.Quote(value)
	}
	return text
}
