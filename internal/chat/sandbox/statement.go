package sandbox

import (
	"fmt"
	"slices"
	"strings"
)

// block is an open if, for, macro, set, filter, call or generation.
type block struct {
	keyword string
	line    int
	// closing is written after the block's end tag.
	closing string

	// For a loop: the pieces of output before it and at the head of its body, and the names that it sets.
	before, head   int
	bound, written []string
}

// rewriter turns a template into one whose every cost passes through the helpers.
// The result has no plain text, so the library's whitespace rules do not come into it.
type rewriter struct {
	parser
	out    []string
	blocks []*block
}

func rewrite(source string) string {
	w := &rewriter{}
	for _, t := range lex(source) {
		w.parser = parser{tokens: t.tokens, line: t.line}
		switch t.kind {
		case '{':
			w.print(w.tuple(w.expression))
		case '%':
			w.statement(w.name())
		default:
			w.print(quote(t.text))
		}
		if w.peek().kind != endToken {
			w.unexpected()
		}
	}
	if n := len(w.blocks); n > 0 {
		fail("line %d: this %s is not closed", w.blocks[n-1].line, w.blocks[n-1].keyword)
	}
	return strings.Join(w.out, "")
}

// The space after each tag keeps the library's search for neighbouring text short.
func statement(format string, args ...any) string {
	return "{%- " + fmt.Sprintf(format, args...) + " -%} "
}
func output(expression string) string { return "{{- " + expression + " -}} " }

func (w *rewriter) emit(format string, args ...any) {
	w.out = append(w.out, statement(format, args...))
}
func (w *rewriter) print(expression string) { w.out = append(w.out, output(helper("str", expression))) }

func (w *rewriter) open(keyword string) *block {
	if len(w.blocks) == maxNesting {
		fail("line %d: blocks are nested more than %d deep", w.line, maxNesting)
	}
	w.blocks = append(w.blocks, &block{keyword: keyword, line: w.line})
	return w.blocks[len(w.blocks)-1]
}

func (w *rewriter) inside(keywords ...string) *block {
	if n := len(w.blocks); n > 0 && slices.Contains(keywords, w.blocks[n-1].keyword) {
		return w.blocks[n-1]
	}
	fail("line %d: this tag belongs inside %s", w.line, strings.Join(keywords, " or "))
	return nil
}

func (w *rewriter) statement(keyword string) {
	switch keyword {
	case "if":
		w.open(keyword)
		w.emit("if %s", w.expression())
	case "elif":
		w.inside("if")
		w.emit("elif %s", w.expression())
	case "else":
		w.inside("if", "for")
		w.emit("else")
	case "for":
		w.loop()
	case "set":
		w.set()
	case "macro":
		w.macro()
	case "call":
		w.caller()
	case "filter":
		w.capture(keyword, func(text string) string { return output(helper("str", w.filters(w.filter(text)))) })
	case "generation":
		w.open(keyword)
	case "break", "continue":
		w.emit("%s", keyword)
	case "endif", "endfor", "endset", "endmacro", "endcall", "endfilter", "endgeneration":
		w.end(w.inside(keyword[len("end"):]))
	default:
		fail("line %d: the tag %q is not supported", w.line, keyword)
	}
}

func (w *rewriter) end(b *block) {
	w.blocks = w.blocks[:len(w.blocks)-1]
	if b.keyword != "filter" && b.keyword != "set" && b.keyword != "generation" {
		w.emit("end%s", b.keyword)
	}
	w.out = append(w.out, b.closing)
	// The library keeps one scope for all iterations, where Jinja starts each from the outer values.
	var save, restore strings.Builder
	for _, name := range slices.Compact(slices.Sorted(slices.Values(b.written))) {
		if !slices.Contains(b.bound, name) {
			save.WriteString(statement("set __outer%d_%s = %[2]s", b.before, name))
			restore.WriteString(statement("set %s = __outer%d_%[1]s", name, b.before))
		}
	}
	if b.keyword == "for" {
		w.out[b.before], w.out[b.head] = save.String(), restore.String()
	}
}

// names reads "a", "a, b" or "(a, b)".
func (w *rewriter) names() []string {
	enclosed := w.eat("(")
	var names []string
	for more := !enclosed || !w.at(")"); more; more = w.eat(",") {
		names = append(names, w.variable())
	}
	if enclosed {
		w.expect(")")
	}
	return names
}

func (w *rewriter) loop() {
	b := w.open("for")
	b.bound = w.names()
	w.expect("in")
	items := helper("iterate", w.tuple(w.or))
	w.aliases = unpack(b.bound, "__each")
	if w.eat("if") {
		items += " if (" + helper("step") + " or " + w.expression() + ")"
	}
	b.before, w.out = len(w.out), append(w.out, "")
	w.emit("for __each in %s", items)
	b.head, w.out = len(w.out), append(w.out, "", output(helper("step")))
	for _, name := range b.bound {
		w.emit("set %s = %s", name, w.aliases[name])
	}
}

// unpack maps each of the names to its share of a value.
func unpack(names []string, whole string) map[string]string {
	shares := map[string]string{names[0]: whole}
	for i := 0; i < len(names) && len(names) > 1; i++ {
		shares[names[i]] = helper("item", whole, fmt.Sprint(i))
	}
	return shares
}

func (w *rewriter) set() {
	names := w.names()
	switch {
	case len(names) == 0:
		w.unexpected()
	case len(names) == 1 && w.eat("."):
		names[0] += "." + w.name()
	default:
		w.note(names)
	}
	if !w.eat("=") {
		w.capture("set", func(text string) string { return statement("set %s = %s", names[0], w.filters(text)) })
		return
	}
	whole := w.tuple(w.expression)
	if len(names) > 1 {
		w.emit("set __whole = %s", whole)
		whole = "__whole"
	}
	shares := unpack(names, whole)
	for _, name := range names {
		w.emit("set %s = %s", name, shares[name])
	}
}

// note tells the loop whose scope this is, if any, that the names are set in it.
func (w *rewriter) note(names []string) {
	for _, b := range slices.Backward(w.blocks) {
		switch b.keyword {
		case "for":
			b.written = append(b.written, names...)
			return
		case "macro", "call":
			return
		}
	}
}

// capture opens a block whose text is handed to the tag that use writes.
func (w *rewriter) capture(keyword string, use func(text string) string) {
	w.open(keyword).closing = statement("endset") + use("__text")
	w.emit("set __text")
}

// macro sets defaults in the body, because the library cuts the parameter list at every comma.
func (w *rewriter) macro() {
	w.open("macro")
	name := w.variable()
	var parameters, defaults []string
	w.expect("(")
	w.separated(")", func() {
		parameter := w.variable()
		parameters = append(parameters, parameter)
		if w.eat("=") {
			defaults = append(defaults, statement("if %s is undefined", parameter),
				statement("set %s = %s", parameter, w.expression()), statement("endif"))
		}
	})
	w.emit("macro %s(%s)", name, strings.Join(parameters, ", "))
	w.out = append(w.out, defaults...)
}

func (w *rewriter) caller() {
	w.open("call")
	var parameters []string
	if w.at("(") {
		parameters = w.names()
	}
	callee := w.variable()
	w.expect("(")
	w.emit("call(%s) %s", strings.Join(parameters, ", "), helper("call", w.arguments(callee)...))
}
