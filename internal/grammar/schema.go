package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"sluice/internal/grammar/ordered"
)

const (
	// maxEffort bounds the work on all the schemas of one grammar to well under a second.
	maxEffort = 4_000_000
	// valueEffort is the cost of one subschema.
	valueEffort = 50
	// maxSchemaDepth bounds nesting, $ref included.
	maxSchemaDepth = 256
)

// schemaError names the part of a schema that is at fault.
type schemaError struct {
	path, reason string
	// unmet means that no value satisfies the part, which is harmless where it is optional.
	unmet bool
}

func (e *schemaError) Error() string { return fmt.Sprintf("at %.300s: %s", e.path, e.reason) }

func unmet(path, format string, args ...any) error {
	return &schemaError{path, "the schema cannot be met: " + fmt.Sprintf(format, args...), true}
}

func isUnmet(err error) bool {
	var e *schemaError
	return errors.As(err, &e) && e.unmet
}

func tooComplex(path string) error {
	return &schemaError{path: path, reason: "the schema is too large or too deeply nested for a grammar; simplify it"}
}

func (b *Builder) spend(effort int) bool {
	b.effort += effort
	return b.effort <= maxEffort && b.text.Len() <= maxBytes
}

// Spent is the part of its limits that the grammar has used up.
func (b *Builder) Spent() float64 {
	return max(float64(b.effort)/maxEffort, float64(b.text.Len())/maxBytes)
}

// FromSchema writes a grammar for JSON that matches a schema. Keywords that a grammar cannot
// enforce are errors if strict is set, and are otherwise ignored.
func FromSchema(schema json.RawMessage, strict bool) (gbnf string, err error) {
	b := NewBuilder()
	root, err := b.Value(schema, strict)
	if err != nil {
		return "", err
	}
	return b.Finish(root)
}

// Value matches JSON that satisfies a schema.
func (b *Builder) Value(schema json.RawMessage, strict bool) (string, error) {
	c, all, err := newCompiler(b, schema, strict)
	if err != nil {
		return "", err
	}
	return c.value(all, JSON)
}

// Arguments matches the arguments of a tool with the given parameters.
func (b *Builder) Arguments(schema json.RawMessage, strict bool, syntax Syntax) (string, error) {
	c, all, err := newCompiler(b, schema, strict)
	if err != nil {
		return "", err
	}
	return c.arguments(all, syntax)
}

// compiler writes the rules of one schema.
type compiler struct {
	*Builder
	root   any
	strict bool
	done   map[string]*compiled
	depth  int
}

type compiled struct {
	name string
	err  error
	// recursive is set if the rule was asked for again, perhaps before it was known to fail.
	recursive bool
}

func newCompiler(b *Builder, schema json.RawMessage, strict bool) (*compiler, conjunction, error) {
	root, err := ordered.Parse(schema)
	if err != nil {
		return nil, nil, err
	}
	c := &compiler{Builder: b, root: root, strict: strict, done: map[string]*compiled{}}
	all, err := c.and(nil, root, "#")
	return c, all, err
}

// unsupported is an error for a strict schema, and nil for any other.
func (c *compiler) unsupported(path, keyword string, cause error) error {
	if !c.strict {
		return nil
	}
	return &schemaError{path: path, reason: fmt.Sprintf("%s cannot be enforced, since %v; remove it or turn strict off", keyword, cause)}
}

var errNotContextFree = errors.New("a grammar cannot express it")

// enter accounts for one subschema. The caller defers leave.
func (c *compiler) enter(all conjunction) (leave func(), err error) {
	outer := c.path
	c.depth, c.path = c.depth+1, all.path()
	leave = func() { c.depth, c.path = c.depth-1, outer }
	if c.depth > maxSchemaDepth || !c.spend(valueEffort*(1+len(all))) {
		return leave, tooComplex(all.path())
	}
	for _, p := range all {
		for _, keyword := range unenforced {
			if p.Has(keyword) && !vacuous(keyword, p.Get(keyword)) && err == nil {
				err = c.unsupported(p.path, keyword, errNotContextFree)
			}
		}
	}
	return leave, err
}

// vacuous reports uses of unenforced keywords that generated values satisfy anyway.
func vacuous(keyword string, value any) bool {
	switch object, _ := value.(*ordered.Object); keyword {
	case "uniqueItems":
		return value == false
	case "propertyNames":
		return len(object.Keys()) == 1 && object.Get("type") == "string"
	}
	return false
}

func (c *compiler) value(all conjunction, syntax Syntax) (string, error) {
	key := fmt.Sprint(all.key(), syntax)
	if len(all) == 0 {
		return c.once("any "+key, func(string) string { return c.anything(syntax) }), nil
	}
	if known := c.done[key]; known != nil {
		known.recursive = true
		return known.name, known.err
	}
	leave, err := c.enter(all)
	defer leave()
	if err != nil {
		return "", err
	}
	result := &compiled{name: c.reserve()}
	c.done[key] = result
	options, err := c.options(all, syntax)
	if result.err = err; err == nil {
		c.define(result.name, options...)
	} else if result.recursive {
		c.define(result.name, `"-" `+result.name) // Finish will report that it is endless
	}
	return result.name, err
}

func (c *compiler) anything(syntax Syntax) string {
	text := quotings[syntax].text(c.Builder, 0, unbounded)
	if syntax == XML {
		return text
	}
	value, _ := c.value(nil, syntax) // the rule that is being defined
	space := syntax.space(c.Builder)
	list := func(open, item, end string) string {
		return fmt.Sprintf(`"%s" %s (%s ("," %[2]s %[3]s)* %[2]s)? "%[4]s"`, open, space, item, end)
	}
	return c.Either(text, c.anyNumber(false), `"true"`, `"false"`, `"null"`,
		list("[", value, "]"), list("{", syntax.anyKey(c.Builder)+" "+value, "}"))
}

// viable compiles each choice, and leaves out those that cannot be met unless that is all of them.
func viable[T any](path string, choices []T, compile func(T) (string, error)) ([]string, error) {
	var options []string
	failure := unmet(path, "its types exclude each other")
	for _, choice := range choices {
		switch option, err := compile(choice); {
		case isUnmet(err):
			failure = err
		case err != nil:
			return nil, err
		default:
			options = append(options, option)
		}
	}
	if options == nil {
		return nil, failure
	}
	return slices.Compact(options), nil
}

func (c *compiler) options(all conjunction, syntax Syntax) ([]string, error) {
	branches, err := c.branches(all)
	switch {
	case err != nil:
		return nil, err
	case branches != nil:
		return viable(all.path(), branches, func(branch conjunction) (string, error) { return c.value(branch, syntax) })
	case all.has("enum", "const"):
		option, err := c.enum(all, syntax)
		return []string{option}, err
	}
	types, err := c.types(all)
	if err != nil {
		return nil, err
	}
	return viable(all.path(), types, func(name string) (string, error) {
		if name == "string" {
			return c.text(all, quotings[syntax])
		}
		option, err := c.typed(all, name, syntax.inner())
		if syntax.ending() != "" {
			option += " " + Literal(syntax.ending())
		}
		return option, err
	})
}

func (c *compiler) typed(all conjunction, name string, syntax Syntax) (string, error) {
	switch name {
	case "object":
		return c.object(all, syntax, false)
	case "array":
		return c.array(all, syntax)
	case "number", "integer":
		return c.number(all, name == "integer")
	case "boolean":
		return c.Either(`"true"`, `"false"`), nil
	}
	return `"null"`, nil
}

func (c *compiler) arguments(all conjunction, syntax Syntax) (string, error) {
	leave, err := c.enter(all)
	defer leave()
	if err != nil {
		return "", err
	}
	branches, err := c.branches(all)
	if err != nil {
		return "", err
	}
	if branches != nil {
		options, err := viable(all.path(), branches, func(branch conjunction) (string, error) { return c.arguments(branch, syntax) })
		return c.Either(options...), err
	}
	types, err := c.declaredTypes(all)
	if err != nil {
		return "", err
	}
	if !slices.Contains(types, "object") {
		return "", unmet(all.path(), "a tool's parameters must be an object")
	}
	return c.object(all, syntax, true)
}
