package grammar

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// element is a set of characters or, if chars is nil, a reference to a rule.
type element struct {
	chars charset
	rule  int
}

// rule is a rule as llama.cpp holds it: groups and repetitions have become rules of their own,
// which bear the name of the rule that they came from.
type rule struct {
	name    string
	options [][]element // nil until defined
	// echo marks a step of a counted repetition that has the shape of the rule before it.
	echo bool
}

// program is a parsed grammar.
type program struct {
	rules []rule
	ids   map[string]int
	// mentions are the offsets of rule names in the source.
	mentions []int
	elements int
}

// tokenChar stands for a whole token, which GBNF writes as <[id]> or <text>.
const tokenChar = unicode.MaxRune + 1

// parser accepts no more than llama_grammar_parser does. The first error empties rest,
// which unwinds every loop.
type parser struct {
	program
	source, rest string
	current      string
	err          error
}

func parse(source string) (*program, error) {
	p := &parser{program: program{ids: map[string]int{}}, source: source, rest: source}
	for p.skip(true); p.rest != ""; p.skip(true) {
		p.definition()
	}
	return &p.program, p.err
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		line := 1 + strings.Count(p.source[:len(p.source)-len(p.rest)], "\n")
		p.err = fmt.Errorf("line %d of the grammar: %s", line, fmt.Sprintf(format, args...))
	}
	p.rest = ""
}

func (p *parser) eat(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) expect(text string) {
	if !p.eat(text) {
		p.fail("expected %q before %.20q", text, p.rest)
	}
}

func (p *parser) takeWhile(wanted func(c byte) bool) string {
	n := 0
	for n < len(p.rest) && wanted(p.rest[n]) {
		n++
	}
	text := p.rest[:n]
	p.rest = p.rest[n:]
	return text
}

func isDigit(c byte) bool   { return '0' <= c && c <= '9' }
func isNewline(c byte) bool { return c == '\r' || c == '\n' }
func isName(c byte) bool    { return isDigit(c) || c == '-' || 'a' <= c|0x20 && c|0x20 <= 'z' }

func (p *parser) skip(newlines bool) {
	for {
		p.takeWhile(func(c byte) bool { return c == ' ' || c == '\t' || newlines && isNewline(c) })
		if !p.eat("#") {
			return
		}
		p.takeWhile(func(c byte) bool { return !isNewline(c) })
	}
}

func (p *parser) name() int {
	p.mentions = append(p.mentions, len(p.source)-len(p.rest))
	name := p.takeWhile(isName)
	if name == "" {
		p.fail("expected a rule's name (letters, digits and dashes) before %.20q", p.rest)
	}
	id, known := p.ids[name]
	if !known {
		id = len(p.rules)
		p.ids[name] = id
		p.rules = append(p.rules, rule{name: name})
	}
	return id
}

func (p *parser) definition() {
	id := p.name()
	p.current = p.rules[id].name
	p.skip(false)
	p.expect("::=")
	p.skip(true)
	options := p.options(0)
	p.rules[id].options = options
	if p.rest != "" && !isNewline(p.rest[0]) {
		p.fail("expected the end of the line before %.20q", p.rest)
	}
}

func (p *parser) options(depth int) [][]element {
	if depth > maxNesting {
		p.fail("groups are nested more than %d deep; give the inner ones rules of their own", maxNesting)
	}
	options := [][]element{p.sequence(depth)}
	for p.eat("|") {
		p.skip(true)
		options = append(options, p.sequence(depth))
	}
	return options
}

func (p *parser) sequence(depth int) []element {
	var items []element
	last := 0 // where the item that a repetition would apply to starts
	for p.grow(1); p.rest != ""; p.skip(depth > 0) {
		if strings.IndexByte("*+?{", p.rest[0]) >= 0 {
			lo, hi := p.counts(depth > 0)
			items = append(items[:last], p.repeat(slices.Clone(items[last:]), lo, hi)...)
			continue
		}
		item, ok := p.item(depth)
		if !ok {
			break
		}
		p.grow(len(item))
		last, items = len(items), append(items, item...)
	}
	return items
}

func (p *parser) item(depth int) ([]element, bool) {
	switch {
	case p.eat(`"`):
		return p.literal(), true
	case p.eat("["):
		return []element{{chars: p.class()}}, true
	case p.eat("."):
		return []element{{chars: anyChar}}, true
	case p.eat("!<"):
		p.token()
		return []element{{chars: charset{{1, tokenChar}}}}, true
	case p.eat("<"):
		p.token()
		return []element{{chars: charset{{tokenChar, tokenChar}}}}, true
	case p.eat("("):
		p.skip(true)
		group := p.helper(p.options(depth + 1)...)
		p.expect(")")
		return []element{group}, true
	case isName(p.rest[0]):
		return []element{{rule: p.name()}}, true
	}
	return nil, false
}

func (p *parser) token() {
	if p.eat("[") {
		p.number(1 << 31)
		p.expect("]")
	} else {
		p.takeWhile(func(c byte) bool { return c != '>' })
	}
	p.expect(">")
}

func (p *parser) literal() []element {
	var items []element
	for p.err == nil && !p.eat(`"`) {
		r := p.char()
		if r == 0 {
			p.fail("no token can spell NUL")
		}
		items = append(items, element{chars: charset{{r, r}}})
	}
	return items
}

func (p *parser) class() charset {
	negated := p.eat("^")
	var spans []span
	for p.err == nil && !p.eat("]") {
		s := span{lo: p.char()}
		if s.hi = s.lo; !strings.HasPrefix(p.rest, "-]") && p.eat("-") {
			s.hi = p.char()
		}
		if s.hi < s.lo {
			p.fail("the range %q-%q runs backwards", s.lo, s.hi)
		}
		spans = append(spans, s)
	}
	p.grow(len(spans))
	set := charsetOf(spans...).without(span{0, 0})
	if negated {
		set = anyChar.without(set...)
	}
	if len(spans) == 0 || len(set) == 0 {
		p.fail("a character class matches nothing")
	}
	return set
}

func (p *parser) char() rune {
	escaped := p.eat(`\`)
	if p.rest == "" {
		p.fail("a string or character class is not closed")
		return 0
	}
	r, size := utf8.DecodeRuneInString(p.rest)
	p.rest = p.rest[size:]
	if !escaped {
		return r
	}
	if i := strings.IndexRune(`trn\"[]`, r); i >= 0 {
		return rune("\t\r\n\\\"[]"[i])
	}
	if i := strings.IndexRune("xuU", r); i >= 0 && len(p.rest) >= 2<<i {
		if code, err := strconv.ParseUint(p.rest[:2<<i], 16, 32); err == nil && code <= unicode.MaxRune {
			p.rest = p.rest[2<<i:]
			return rune(code)
		}
	}
	p.fail(`bad escape \%c; use \t \r \n \\ \" \[ \] \xHH \uHHHH or \UHHHHHHHH`, r)
	return 0
}

func (p *parser) number(limit int) int {
	digits := p.takeWhile(isDigit)
	n, err := strconv.Atoi(digits)
	if err != nil || n > limit {
		p.fail("expected a number up to %d, found %.20q", limit, digits)
		return 0
	}
	return n
}

// counts reads a repetition's bounds; hi is unbounded if there is none.
func (p *parser) counts(nested bool) (lo, hi int) {
	switch {
	case p.eat("*"):
		return 0, unbounded
	case p.eat("+"):
		return 1, unbounded
	case p.eat("?"):
		return 0, 1
	}
	p.expect("{")
	p.skip(nested)
	lo = p.number(maxRepeat)
	hi = lo
	if p.skip(nested); p.eat(",") {
		p.skip(nested)
		if hi = unbounded; p.rest != "" && isDigit(p.rest[0]) {
			hi = p.number(maxRepeat)
		}
	}
	p.skip(nested)
	p.expect("}")
	return lo, hi
}

// repeat expands a repetition into the rules that llama.cpp would allocate for it.
func (p *parser) repeat(item []element, lo, hi int) []element {
	optional := hi - lo
	switch {
	case len(item) == 0:
		p.fail("a repetition follows nothing")
	case hi < lo:
		p.fail("the repetition {%d,%d} runs backwards", lo, hi)
	case hi == unbounded:
		optional = 1
	}
	weight := 0
	for _, e := range item {
		weight += max(1, len(e.chars))
	}
	if p.grow(lo*weight + optional*(weight+3)); p.err != nil {
		return nil
	}
	var tail []element
	if hi == unbounded {
		tail = []element{{rule: len(p.rules)}}
	}
	for i := range optional {
		tail = []element{p.helper(slices.Concat(item, tail), nil)}
		p.rules[len(p.rules)-1].echo = i >= 2
	}
	return append(slices.Repeat(item, lo), tail...)
}

func (p *parser) helper(options ...[]element) element {
	p.rules = append(p.rules, rule{name: p.current, options: options})
	return element{rule: len(p.rules) - 1}
}

func (p *parser) grow(elements int) {
	if p.elements += elements; p.elements > maxElements {
		p.fail("the grammar expands to more than %d elements; shorten it or lower its repetition counts", maxElements)
	}
}
