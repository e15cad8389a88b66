package grammar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// span is an inclusive range of code points.
type span struct{ lo, hi rune }

// charset is a sorted list of disjoint spans.
type charset []span

// anyChar leaves out NUL, which llama.cpp takes for the end of a token.
var anyChar = charset{{1, unicode.MaxRune}}

func charsetOf(spans ...span) charset {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.lo, b.lo) })
	var set charset
	for _, s := range spans {
		if last := len(set) - 1; last >= 0 && s.lo <= set[last].hi+1 {
			set[last].hi = max(set[last].hi, s.hi)
		} else {
			set = append(set, s)
		}
	}
	return set
}

func (c charset) has(r rune) bool {
	i, _ := slices.BinarySearchFunc(c, r, func(s span, r rune) int { return cmp.Compare(s.hi, r) })
	return i < len(c) && c[i].lo <= r
}

func (c charset) without(other ...span) charset {
	var rest charset
	for _, s := range c {
		for _, o := range other {
			if o.hi < s.lo || o.lo > s.hi {
				continue
			}
			if o.lo > s.lo {
				rest = append(rest, span{s.lo, o.lo - 1})
			}
			s.lo = o.hi + 1
		}
		if s.lo <= s.hi {
			rest = append(rest, s)
		}
	}
	return rest
}

// String writes the set as a GBNF character class.
func (c charset) String() string {
	var b strings.Builder
	b.WriteByte('[')
	for _, s := range c {
		writeChar(&b, s.lo, `\[]^-`)
		if s.hi > s.lo {
			b.WriteByte('-')
			writeChar(&b, s.hi, `\[]^-`)
		}
	}
	b.WriteByte(']')
	return b.String()
}

// Literal writes a GBNF expression that matches exactly text.
func Literal(text string) string {
	var b strings.Builder
	b.WriteByte('"')
	for _, r := range text {
		if r == '"' {
			b.WriteByte('\\')
		}
		writeChar(&b, r, `\`)
	}
	b.WriteByte('"')
	return b.String()
}

func writeChar(b *strings.Builder, r rune, special string) {
	switch {
	case r == '\n':
		b.WriteString(`\n`)
	case r < ' ' || r == 0x7f || strings.ContainsRune(special, r):
		fmt.Fprintf(b, `\x%02X`, r)
	case r < 0x7f:
		b.WriteRune(r)
	case r <= 0xffff:
		fmt.Fprintf(b, `\u%04X`, r)
	default:
		fmt.Fprintf(b, `\U%08X`, r)
	}
}
