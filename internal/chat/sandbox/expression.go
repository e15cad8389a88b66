package sandbox

import (
	"slices"
	"strconv"
	"strings"
)

// parser reads one tag by Jinja's rules of precedence. Each method returns the rewritten
// expression in a form that needs no parentheses around it.
type parser struct {
	tokens []token
	line   int
	depth  int
	// aliases stand in for a loop's variables in its condition.
	aliases map[string]string
}

// helper writes a call of one of the helpers.
func helper(name string, args ...string) string {
	return "__" + name + "(" + strings.Join(args, ", ") + ")"
}

var quoteEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func quote(text string) string { return `"` + quoteEscapes.Replace(text) + `"` }

func (p *parser) peek() token { return p.ahead(0) }

func (p *parser) ahead(n int) token {
	if n < len(p.tokens) {
		return p.tokens[n]
	}
	return token{}
}

func (p *parser) next() token {
	t := p.peek()
	if t.kind == endToken {
		p.unexpected()
	}
	p.tokens = p.tokens[1:]
	return t
}

func (p *parser) at(texts ...string) bool {
	return p.peek().kind != stringToken && slices.Contains(texts, p.peek().text)
}

func (p *parser) eat(text string) bool { return p.at(text) && p.next().text == text }

func (p *parser) expect(text string) {
	if !p.eat(text) {
		p.unexpected()
	}
}

func (p *parser) unexpected() {
	if p.peek().kind == endToken {
		fail("line %d: a tag ends too early", p.line)
	}
	fail("line %d: unexpected %.40q", p.line, p.peek().text)
}

func (p *parser) name() string {
	if p.peek().kind != nameToken {
		p.unexpected()
	}
	return p.next().text
}

// variable keeps a template from naming, and so replacing, a helper.
func (p *parser) variable() string {
	if strings.HasPrefix(p.peek().text, "__") {
		p.unexpected()
	}
	return p.name()
}

// separated reads items between commas, up to and including the closer.
func (p *parser) separated(closer string, item func()) {
	for !p.eat(closer) {
		if item(); !p.at(closer) {
			p.expect(",")
		}
	}
}

func (p *parser) nest(inner func() string) string {
	if p.depth++; p.depth > maxNesting {
		fail("line %d: an expression is nested more than %d deep", p.line, maxNesting)
	}
	defer func() { p.depth-- }()
	return inner()
}

func list(items []string) string { return helper("flat", "["+strings.Join(items, ", ")+"]") }

func (p *parser) tuple(item func() string) string {
	items := []string{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.eat(",") && !p.at(")", "") {
		items = append(items, item())
	}
	return list(items)
}

func (p *parser) expression() string {
	return p.nest(func() string {
		result := p.or()
		for p.eat("if") {
			result += " if " + p.or()
			if p.eat("else") {
				result += " else " + p.expression()
			}
			result = "(" + result + ")"
		}
		return result
	})
}

// chain reads operands between operators of one precedence, from the left.
func (p *parser) chain(operand func() string, join func(op, a, b string) string, operators ...string) string {
	result := operand()
	for p.at(operators...) {
		op := p.next().text
		result = join(op, result, operand())
	}
	return result
}

func native(op, a, b string) string     { return "(" + a + " " + op + " " + b + ")" }
func arithmetic(op, a, b string) string { return helper("operate", quote(op), a, b) }

func (p *parser) or() string      { return p.chain(p.and, native, "or") }
func (p *parser) and() string     { return p.chain(p.not, native, "and") }
func (p *parser) sum() string     { return p.chain(p.concat, arithmetic, "+", "-") }
func (p *parser) concat() string  { return p.chain(p.product, arithmetic, "~") }
func (p *parser) product() string { return p.chain(p.power, arithmetic, "*", "/", "//", "%") }
func (p *parser) power() string {
	return p.chain(func() string { return p.filters(p.signed()) }, arithmetic, "**")
}

func (p *parser) not() string {
	if p.eat("not") {
		return "(not " + p.nest(p.not) + ")"
	}
	return p.comparison()
}

func (p *parser) comparison() string {
	left := p.sum()
	switch {
	case p.eat("in"):
		return helper("in", left, p.sum())
	case p.eat("not"):
		p.expect("in")
		return "(not " + helper("in", left, p.sum()) + ")"
	case !p.at("==", "!=", "<", "<=", ">", ">="):
		return left
	}
	op, right := p.next().text, p.sum()
	if (op == "==" || op == "!=") && right[0] == '"' {
		return native(op, left, right) // costs no more than the literal is long
	}
	return helper("compare", quote(op), left, right)
}

func (p *parser) signed() string {
	if p.at("-", "+") {
		op := p.next().text
		return arithmetic(op, "0", p.nest(p.signed))
	}
	return p.postfix(p.primary())
}

func (p *parser) primary() string {
	var items []string
	switch t := p.peek(); {
	case t.kind == stringToken:
		for p.peek().kind == stringToken {
			items = append(items, p.next().text)
		}
		return quote(strings.Join(items, ""))
	case t.kind == numberToken:
		return number(p.next().text)
	case p.eat("("):
		if p.eat(")") {
			return list(nil)
		}
		inner := p.tuple(p.expression)
		p.expect(")")
		return inner
	case p.eat("["):
		p.separated("]", func() { items = append(items, p.expression()) })
		return list(items)
	case p.eat("{"):
		p.separated("}", func() {
			items = append(items, p.expression())
			p.expect(":")
			items = append(items, p.expression())
		})
		return helper("dict", items...)
	}
	name := p.variable()
	if alias, ok := p.aliases[name]; ok {
		return alias
	}
	return name
}

func number(text string) string {
	if f, _ := strconv.ParseFloat(text, 64); strings.ContainsAny(text, ".eE") {
		return strconv.FormatFloat(min(f, 1e308), 'e', 17, 64)
	}
	return text
}

func (p *parser) postfix(subject string) string {
	for {
		switch {
		case p.eat("."):
			subject = p.attribute(subject)
		case p.eat("["):
			subject = p.subscript(subject)
		case subject == "dict" && p.at("(") && p.ahead(2).text == "=":
			subject = p.keywordDict()
		case p.eat("("):
			subject = helper("call", p.arguments(subject)...)
		default:
			return subject
		}
	}
}

func (p *parser) attribute(subject string) string {
	if p.peek().kind == numberToken {
		return helper("item", subject, number(p.next().text))
	}
	name := p.name()
	if methods[name] != nil && p.eat("(") {
		return helper("method", p.arguments(quote(name), subject)...)
	}
	return "(" + subject + ")." + name
}

func (p *parser) subscript(subject string) string {
	var bounds []string
	for more := true; more; more = len(bounds) < 3 && p.eat(":") {
		if bounds = append(bounds, "none"); !p.at(":", "]") {
			bounds[len(bounds)-1] = p.expression()
		}
	}
	p.expect("]")
	if len(bounds) == 1 {
		return helper("item", subject, bounds[0])
	}
	return helper("slice", append([]string{subject}, bounds...)...)
}

// keywordDict rewrites dict(a=1), whose keywords the library would put in random order.
func (p *parser) keywordDict() string {
	var items []string
	p.expect("(")
	p.separated(")", func() {
		key := quote(p.name())
		p.expect("=")
		items = append(items, key, p.expression())
	})
	return helper("dict", items...)
}

// arguments reads a call's arguments, after its opening parenthesis, and appends them to args.
func (p *parser) arguments(args ...string) []string {
	p.separated(")", func() {
		keyword := ""
		if p.ahead(1) == (token{symbolToken, "="}) {
			keyword = p.name() + p.next().text
		}
		args = append(args, keyword+p.expression())
	})
	return args
}

// filters reads the filters and tests that follow a subject.
func (p *parser) filters(subject string) string {
	for {
		switch {
		case p.eat("|"):
			subject = p.filter(subject)
		case !p.eat("is"):
			return subject
		case p.eat("not"):
			subject = "(not " + p.test(subject) + ")"
		default:
			subject = p.test(subject)
		}
	}
}

func (p *parser) filter(subject string) string {
	args := []string{quote(p.name()), subject}
	if p.eat("(") {
		args = p.arguments(args...)
	}
	return helper("filter", args...)
}

// kindTests look at nothing but a value's kind, so the library can run them uncharged.
var kindTests = []string{"defined", "undefined", "none", "string", "mapping", "boolean", "true", "false"}

func (p *parser) test(subject string) string {
	name := p.name()
	args := []string{quote(name), subject}
	switch kind := p.peek().kind; {
	case p.eat("("):
		args = p.arguments(args...)
	case slices.Contains(kindTests, name):
		return native("is", subject, name)
	case p.at("[", "{") || kind != endToken && kind != symbolToken && !p.at("and", "or", "if", "else", "in", "not", "is"):
		args = append(args, p.nest(func() string { return p.postfix(p.primary()) }))
	}
	return helper("test", args...)
}
