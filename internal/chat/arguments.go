package chat

import (
	"strings"

	"github.com/ardanlabs/jinja"

	"sluice/internal/chat/sandbox"
	"sluice/internal/grammar/ordered"
)

// call is a tool call in the history. Its arguments are an object, both as text and as a value.
type call struct {
	id, name, text string
	arguments      jinja.Value
}

// newCall keeps the arguments as they were written, so that the call renders as the model generated it.
// If spaced is set it takes compact JSON for a client's re-encoding, and puts the spaces back.
func newCall(c ToolCall, spaced bool, protect func(string) string) call {
	text, tree := argumentObject(c.Arguments)
	if spaced {
		text = respace(text)
	}
	return call{id: protect(c.ID), name: protect(c.Name), text: protect(text), arguments: sandbox.FromJSON(tree, protect)}
}

// argumentObject makes an object of arguments that are empty, encoded twice, cut off or no JSON at all.
func argumentObject(text string) (string, any) {
	if text = strings.TrimSpace(text); text == "" || text == "null" {
		text = "{}"
	}
	tree, err := ordered.Parse([]byte(text))
	if _, ok := tree.(*ordered.Object); ok {
		return text, tree
	}
	if inner, ok := tree.(string); ok && strings.HasPrefix(inner, "{") {
		return argumentObject(inner)
	}
	if err != nil && text[0] == '{' {
		for _, completed := range completions(text) {
			if tree, err := ordered.Parse([]byte(completed)); err == nil {
				return completed, tree
			}
		}
	}
	text = `{"input": ` + ordered.Quote(text) + "}"
	tree, _ = ordered.Parse([]byte(text))
	return text, tree
}

// completions closes JSON that was cut off: where it stops, or else after its last whole value.
func completions(text string) []string {
	var s jsonScanner
	whole, escape := 0, 0
	for i := range len(text) {
		switch c := text[i]; {
		case s.inString && !s.escaped && c == '\\':
			escape = i
		case s.inString:
		case c == ',':
			whole = i
		case c == '{' || c == '[' || c == '}' || c == ']':
			whole = i + 1
		}
		s.step(text[i])
	}
	// The brackets that are open at the end were all open at whole.
	if s.inString {
		return []string{text + `"` + s.closers(), text[:escape] + `"` + s.closers(), text[:whole] + s.closers()}
	}
	return []string{text + s.closers(), text[:whole] + s.closers()}
}

// respace writes JSON that has no whitespace with a space after each comma and colon.
func respace(text string) string {
	var s jsonScanner
	var b strings.Builder
	for i := range len(text) {
		c := text[i]
		b.WriteByte(c)
		if s.step(c); !s.inString && isSpace(c) {
			return text
		} else if !s.inString && (c == ',' || c == ':') {
			b.WriteByte(' ')
		}
	}
	return b.String()
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// jsonScanner tracks strings and brackets through JSON, which need not be valid.
type jsonScanner struct {
	inString, escaped bool
	// open holds the closing bracket of everything that is open, outermost first.
	open []byte
}

func (s *jsonScanner) step(c byte) {
	switch {
	case s.escaped:
		s.escaped = false
	case c == '"':
		s.inString = !s.inString
	case s.inString:
		s.escaped = c == '\\'
	case c == '{':
		s.open = append(s.open, '}')
	case c == '[':
		s.open = append(s.open, ']')
	case (c == '}' || c == ']') && len(s.open) > 0:
		s.open = s.open[:len(s.open)-1]
	}
}

func (s *jsonScanner) closers() string {
	closers := make([]byte, len(s.open))
	for i, c := range s.open {
		closers[len(closers)-1-i] = c
	}
	return string(closers)
}
