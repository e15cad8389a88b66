package grammar

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/grammar/ordered"
)

// Syntax is a way of writing the arguments of a tool call.
type Syntax int

const (
	// JSON is an object, as in {"city": "Oslo"}.
	JSON Syntax = iota
	// SpacedJSON is JSON with a space after every colon, as templates write it.
	SpacedJSON
	// Gemma has bare keys in alphabetical order and raw strings, as in {city:<|"|>Oslo<|"|>}.
	Gemma
	// XML has a <parameter=city> element for each argument, which holds a raw string or JSON.
	XML
)

// quoting is a way of writing strings.
type quoting struct {
	open, close string
	// raw strings have no escapes, and end at the first close.
	raw bool
}

var quotings = [...]quoting{
	JSON:       {open: `"`, close: `"`},
	SpacedJSON: {open: `"`, close: `"`},
	Gemma:      {open: `<|"|>`, close: `<|"|>`, raw: true},
	XML:        {close: "\n</parameter>\n", raw: true},
}

// spell writes one character of a string.
func (q quoting) spell(b *Builder, chars charset) string {
	if q.raw {
		// Without "<", a wide class cannot run past the string's end.
		if rest := chars.without(span{'<', '<'}); rest != nil && chars.has('|') || chars.has('/') && chars.has('p') {
			chars = rest
		}
		return chars.String()
	}
	var options []string
	if plain := chars.without(span{0, 0x1f}, span{'"', '"'}, span{'\\', '\\'}, span{0xd800, 0xdfff}); plain != nil {
		options = append(options, plain.String())
	}
	var escapes []span
	for i, r := range "\"\\\n\r\t\b\f" {
		if letter := rune(`"\nrtbf`[i]); chars.has(r) {
			escapes = append(escapes, span{letter, letter})
		}
	}
	if escapes == nil {
		return strings.Join(options, "")
	}
	return b.Either(append(options, `"\\" `+charsetOf(escapes...).String())...)
}

// text matches any string of lo to hi characters.
func (q quoting) text(b *Builder, lo, hi int) string {
	char := q.spell(b, anyChar)
	switch {
	case q.raw && hi > maxCount:
		char = b.Either(char, `"<" [^</|]`) // two characters for one does no harm to a minimum
		return b.Either(Literal(q.open) + " " + b.repeat(char, lo, lo) + " " + b.Through(q.close))
	case !q.raw:
		// A surrogate pair is one character, and half of one is none.
		hex := "[0-9a-fA-F]"
		char = b.Either(char, `"\\/"`, fmt.Sprintf(`"\\u" ([0-9a-cefA-CEF] %[1]s{3} | [dD] [0-7] %[1]s{2} | `+
			`[dD] [89abAB] %[1]s{2} "\\u" [dD] [c-fC-F] %[1]s{2})`, hex))
	}
	return b.Either(Literal(q.open) + " " + b.repeat(char, lo, hi) + " " + Literal(q.close))
}

// space matches the whitespace that may stand between tokens.
func (s Syntax) space(b *Builder) string {
	if s == Gemma {
		return ""
	}
	return b.Space()
}

// inner is the syntax of what stands inside an array or object.
func (s Syntax) inner() Syntax {
	if s == XML {
		return SpacedJSON
	}
	return s
}

// ending is what follows a value that is no string.
func (s Syntax) ending() string {
	if s == XML {
		return quotings[XML].close
	}
	return ""
}

// key matches a property's name and what parts it from its value.
func (s Syntax) key(name string) string {
	switch s {
	case SpacedJSON:
		return Literal(ordered.Quote(name) + ": ")
	case Gemma:
		return Literal(name + ":")
	case XML:
		return Literal("<parameter=" + name + ">\n")
	}
	return Literal(ordered.Quote(name)+":") + ` " "?`
}

func (s Syntax) anyKey(b *Builder) string {
	name := `[a-zA-Z0-9_$./-]+`
	switch s {
	case SpacedJSON:
		return quotings[s].text(b, 0, unbounded) + ` ": "`
	case Gemma:
		return name + ` ":"`
	case XML:
		return `"<parameter=" ` + name + ` ">\n"`
	}
	return quotings[JSON].text(b, 0, unbounded) + ` ":" " "?`
}

func (s Syntax) order(keys []string) []string {
	if s == Gemma {
		keys = slices.Clone(keys)
		slices.SortStableFunc(keys, func(a, b string) int { return strings.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}
	return keys
}

// write spells a constant.
func (s Syntax) write(value any) string {
	comma, inner := ", ", s.inner()
	if s == Gemma {
		comma = ","
	}
	var items []string
	switch v := value.(type) {
	case string:
		if q := quotings[s]; q.raw {
			return q.open + v + q.close
		}
		return ordered.Quote(v)
	case []any:
		for _, item := range v {
			items = append(items, inner.write(item))
		}
		return "[" + strings.Join(items, comma) + "]" + s.ending()
	case *ordered.Object:
		for _, key := range s.order(v.Keys()) {
			label := key + ":"
			if s != Gemma {
				label = ordered.Quote(key) + ": "
			}
			items = append(items, label+inner.write(v.Get(key)))
		}
		return "{" + strings.Join(items, comma) + "}" + s.ending()
	}
	text, _ := json.Marshal(value) // null, a boolean or a valid number
	return string(text) + s.ending()
}
