package grammar

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Builder collects the rules of one grammar. Its methods take and return GBNF expressions;
// those returned can stand in a sequence without parentheses.
type Builder struct {
	text   strings.Builder
	rules  int
	byBody map[string]string
	shared map[string]string
	// origin says where in a schema a rule came from, and path where the next ones do.
	origin map[string]string
	path   string
	effort int
}

// NewBuilder returns an empty grammar.
func NewBuilder() *Builder {
	return &Builder{byBody: map[string]string{}, shared: map[string]string{}, origin: map[string]string{}}
}

// Finish returns the checked grammar whose start rule is root.
func (b *Builder) Finish(root string) (string, error) {
	gbnf := "root ::= " + root + "\n" + b.text.String()
	err := Check(gbnf)
	if blame := (*ruleError)(nil); errors.As(err, &blame) && b.origin[blame.rule] != "" {
		err = &schemaError{path: b.origin[blame.rule], reason: "this part " + blame.fault}
	}
	if err != nil {
		return "", err
	}
	return gbnf, nil
}

func (b *Builder) reserve() string {
	b.rules++
	name := fmt.Sprint("r", b.rules)
	b.origin[name] = b.path
	return name
}

func (b *Builder) define(name string, options ...string) {
	// A bare empty option would make llama.cpp read on into the next line.
	options = slices.Clone(options)
	for i, option := range options {
		if strings.TrimSpace(option) == "" {
			options[i] = `""`
		}
	}
	fmt.Fprintf(&b.text, "%s ::= %s\n", name, strings.Join(options, " | "))
}

// Either matches any one of the options.
func (b *Builder) Either(options ...string) string {
	body := strings.Join(options, " | ")
	name, known := b.byBody[body]
	if !known {
		name = b.reserve()
		b.byBody[body] = name
		b.define(name, options...)
	}
	return name
}

// once defines a rule, which may refer to itself, the first time that its key is asked for.
func (b *Builder) once(key string, body func(self string) string) string {
	name, known := b.shared[key]
	if !known {
		name = b.reserve()
		b.shared[key] = name
		b.define(name, body(name))
	}
	return name
}

// Space matches nothing, a space, or a line break and an indent. It is bounded because small
// models would otherwise write whitespace until they run out of tokens.
func (b *Builder) Space() string { return b.Either("", `" "`, `"\n" [ \t]{0,20}`) }

// Embed matches what another grammar does. A Builder can embed only one.
func (b *Builder) Embed(gbnf string) (string, error) {
	if err := Check(gbnf); err != nil {
		return "", err
	}
	p, _ := parse(gbnf)
	at := 0
	for _, mention := range p.mentions {
		b.text.WriteString(gbnf[at:mention] + "x-")
		at = mention
	}
	// The last rule may end in an empty option, so nothing may follow without closing it.
	b.text.WriteString(gbnf[at:] + "\n")
	if _, err := parse(gbnf + "\nx ::= x"); err != nil {
		b.text.WriteString("\"\"\n")
	}
	return "x-root", nil
}

const (
	// Counts above block are written in blocks, which keeps llama.cpp's expansion of them small.
	block = 256
	// No reply is longer than maxCount characters, so a bound above it is no bound.
	maxCount = 1 << 20
)

// repeat matches item between lo and hi times.
func (b *Builder) repeat(item string, lo, hi int) string {
	item = b.Either(item)
	var head, tail string
	if lo > block {
		head = b.repeat(b.repeat(item, block, block), lo/block, lo/block) + " " + b.repeat(item, lo%block, lo%block)
	} else if lo > 0 {
		head = fmt.Sprintf("%s{%d}", item, lo)
	}
	if hi > maxCount {
		return b.Either(head + " " + item + "*")
	}
	if rest := (hi - lo) % block; rest > 0 {
		tail = b.Either(fmt.Sprintf("%s{0,%d}", item, rest))
	}
	for range (hi - lo) / block {
		tail = b.Either(b.repeat(item, 0, block-1), b.repeat(item, block, block)+" "+tail)
	}
	return b.Either(head + " " + tail)
}

// oneOf matches any of the texts. It factors out common beginnings, so that a long list
// leaves llama.cpp few stacks to follow.
func (b *Builder) oneOf(texts []string) string {
	texts = slices.Compact(slices.Sorted(slices.Values(texts)))
	var options []string
	for flat := len(texts) <= 8; len(texts) > 0; {
		prefix, n := texts[0], 1
		for ; !flat && n < len(texts) && commonPrefix(prefix, texts[n]) != ""; n++ {
			prefix = commonPrefix(prefix, texts[n])
		}
		option := Literal(prefix)
		if n > 1 {
			for i := range n {
				texts[i] = texts[i][len(prefix):]
			}
			option += " " + b.oneOf(texts[:n])
		}
		options, texts = append(options, option), texts[n:]
	}
	return b.Either(options...)
}

func commonPrefix(a, b string) string {
	for i, r := range a {
		if !strings.HasPrefix(b[i:], string(r)) {
			return a[:i]
		}
	}
	return a
}
