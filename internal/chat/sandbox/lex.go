package sandbox

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

type tokenKind int

const (
	endToken tokenKind = iota
	nameToken
	numberToken
	stringToken
	symbolToken
)

type token struct {
	kind tokenKind
	text string
}

// tag is plain text (kind 0), an expression ('{') or a statement ('%').
type tag struct {
	kind   byte
	line   int
	text   string
	tokens []token
}

var (
	tagOpening = regexp.MustCompile(`\{[{%#][-+]?`)
	rawEnding  = regexp.MustCompile(`\{%([-+]?)\s*endraw\s*([-+]?)%\}`)
	tokenStart = regexp.MustCompile(`^(?:([a-zA-Z_]\w*)|(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)|(\*\*|//|[=!<>]=|[-+*/%~<>=|.,:()[\]{}]))`)
	escapes    = regexp.MustCompile(`(?s)\\(x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|[0-7]{1,3}|.)`)
)

// lexer cuts a template into tags, and applies trim_blocks and lstrip_blocks as transformers sets them.
type lexer struct {
	rest string
	line int
	// lineStart is set while rest begins a line.
	lineStart bool
	tags      []tag
}

func lex(source string) []tag {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	l := lexer{rest: strings.TrimSuffix(source, "\n"), line: 1, lineStart: true}
	for {
		at := tagOpening.FindStringIndex(l.rest)
		if at == nil {
			l.text(len(l.rest), '{', "")
			return l.tags
		}
		kind := l.rest[at[0]+1]
		l.text(at[0], kind, l.rest[at[0]+2:at[1]])
		l.take(at[1] - at[0])
		if kind == '#' {
			l.comment()
		} else {
			l.code(kind)
		}
	}
}

func (l *lexer) take(n int) string {
	text := l.rest[:n]
	if l.rest = l.rest[n:]; n > 0 {
		l.line, l.lineStart = l.line+strings.Count(text, "\n"), text[n-1] == '\n'
	}
	return text
}

func (l *lexer) skipSpace() { l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, unicode.IsSpace))) }

// text takes the n bytes before a tag of the given kind and whitespace sign.
func (l *lexer) text(n int, kind byte, sign string) {
	line, lineStart := l.line, l.lineStart
	text := l.take(n)
	indent := strings.LastIndexByte(text, '\n') + 1
	if sign == "-" {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	} else if sign == "" && kind != '{' && (indent > 0 || lineStart) && strings.TrimSpace(text[indent:]) == "" {
		text = text[:indent]
	}
	if text != "" {
		l.tags = append(l.tags, tag{line: line, text: text})
	}
}

// after drops the whitespace that follows a tag.
func (l *lexer) after(kind byte, sign string) {
	if sign == "-" {
		l.skipSpace()
	} else if sign == "" && kind != '{' && strings.HasPrefix(l.rest, "\n") {
		l.take(1)
	}
}

func (l *lexer) comment() {
	n := strings.Index(l.rest, "#}")
	if n < 0 {
		fail("line %d: a comment is not closed", l.line)
	}
	sign := strings.Map(func(r rune) rune {
		if r != '-' && r != '+' {
			return -1
		}
		return r
	}, l.rest[max(n-1, 0):n])
	l.take(n + 2)
	l.after('#', sign)
}

// closes takes the end of a tag if that comes next, and returns its whitespace sign.
func (l *lexer) closes(kind byte) (string, bool) {
	closer := "%}"
	if kind == '{' {
		closer = "}}"
	}
	for _, sign := range []string{"", "-", "+"} {
		if strings.HasPrefix(l.rest, sign+closer) {
			l.take(len(sign) + len(closer))
			return sign, true
		}
	}
	return "", false
}

func (l *lexer) code(kind byte) {
	t := tag{kind: kind, line: l.line}
	for braces := 0; len(t.tokens) < maxTagTokens; {
		if l.skipSpace(); braces == 0 {
			if sign, ok := l.closes(kind); ok {
				l.finish(t, sign)
				return
			}
		}
		next := l.token()
		t.tokens = append(t.tokens, next)
		if next.kind == symbolToken {
			braces += strings.Count(next.text, "{") - strings.Count(next.text, "}")
		}
	}
	fail("line %d: a tag has more than %d tokens", t.line, maxTagTokens)
}

func (l *lexer) finish(t tag, sign string) {
	if t.kind != '%' || len(t.tokens) != 1 || t.tokens[0].text != "raw" {
		l.tags = append(l.tags, t)
		l.after(t.kind, sign)
		return
	}
	l.after('{', sign)
	at := rawEnding.FindStringSubmatchIndex(l.rest)
	if at == nil {
		fail("line %d: a raw block is not closed", t.line)
	}
	before, after := l.rest[at[2]:at[3]], l.rest[at[4]:at[5]]
	l.text(at[0], '%', before)
	l.take(at[1] - at[0])
	l.after('%', after)
}

func (l *lexer) token() token {
	if l.rest != "" && (l.rest[0] == '"' || l.rest[0] == '\'') {
		return token{stringToken, l.quoted()}
	}
	at := tokenStart.FindStringSubmatchIndex(l.rest)
	switch {
	case at == nil:
		fail("line %d: a tag is not closed, or holds %.10q", l.line, l.rest)
	case at[2] >= 0:
		return token{nameToken, l.take(at[1])}
	case at[4] >= 0:
		return token{numberToken, l.take(at[1])}
	}
	return token{symbolToken, l.take(at[1])}
}

func (l *lexer) quoted() string {
	end := 1
	for ; end < len(l.rest) && l.rest[end] != l.rest[0]; end++ {
		if l.rest[end] == '\\' {
			end++
		}
	}
	if end >= len(l.rest) {
		fail("line %d: a string is not closed", l.line)
	}
	return escapes.ReplaceAllStringFunc(l.take(end + 1)[1:end], unescape)
}

func unescape(escape string) string {
	if i := strings.IndexByte(`\'"abfnrtv`, escape[1]); i >= 0 {
		return "\\'\"\a\b\f\n\r\t\v"[i : i+1]
	}
	digits, base := escape[2:], 16
	if escape[1] == '\n' {
		return ""
	} else if '0' <= escape[1] && escape[1] <= '7' {
		digits, base = escape[1:], 8
	}
	if code, err := strconv.ParseInt(digits, base, 32); err == nil {
		return string(rune(code))
	}
	return escape
}
