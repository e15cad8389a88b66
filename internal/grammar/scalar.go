package grammar

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"sluice/internal/grammar/ordered"
)

// patternsOf compiles a string's patterns and formats. Unless the schema is strict,
// it leaves out those that it cannot compile. It returns nil if none remain.
func (c *compiler) patternsOf(all conjunction) (*patterns, []string, error) {
	var sources []string
	for _, p := range all {
		if name, _ := p.Get("format").(string); formats[name] != "" {
			sources = append(sources, "^(?:"+formats[name]+")$")
		}
		source, _ := p.Get("pattern").(string)
		if source == "" {
			continue
		}
		if _, cause := compilePatterns(c.Builder, []string{source}); cause == nil {
			sources = append(sources, source)
		} else if err := c.unsupported(p.path, "pattern", cause); err != nil {
			return nil, nil, err
		}
	}
	if sources == nil {
		return nil, nil, nil
	}
	compiled, cause := compilePatterns(c.Builder, sources)
	if cause != nil {
		return nil, nil, c.unsupported(all.path(), "pattern", cause)
	}
	return compiled, sources, nil
}

func (c *compiler) text(all conjunction, q quoting) (string, error) {
	lo, hi, err := all.counts("minLength", "maxLength")
	if err != nil {
		return "", err
	}
	if q.raw && !c.strict && hi > block {
		hi = unbounded // counting would forbid "<", which a long text needs more than a bound
	}
	compiled, sources, err := c.patternsOf(all)
	if compiled == nil {
		return q.text(c.Builder, lo, hi), err
	}
	key := fmt.Sprintf("pattern %q %d %d %v", sources, lo, hi, q)
	if name, known := c.shared[key]; known {
		return name, nil
	}
	name, err := compiled.write(lo, hi, q)
	if errors.Is(err, errTooManyStates) {
		if err := c.unsupported(all.path(), "pattern", err); err != nil {
			return "", err
		}
		// Try the patterns without the lengths, then the lengths without the patterns.
		if name, err = compiled.write(0, unbounded, q); err != nil {
			return q.text(c.Builder, lo, hi), nil
		}
		return Literal(q.open) + " " + name, nil
	}
	if err != nil {
		return "", unmet(all.path(), "no string has that pattern, format and length")
	}
	c.shared[key] = Literal(q.open) + " " + name
	return c.shared[key], nil
}

// constants returns the values that a part's enum and const both allow, and whether it has either.
func (p part) constants() ([]any, bool) {
	if !p.Has("const") {
		return p.List("enum"), p.Has("enum")
	}
	value := p.Get("const")
	if p.Has("enum") && !slices.ContainsFunc(p.List("enum"), func(v any) bool { return JSON.write(v) == JSON.write(value) }) {
		return nil, true
	}
	return []any{value}, true
}

// constants returns the values that every part with an enum or const lists.
func (c *compiler) constants(all conjunction) []any {
	var values []any
	first := true
	for _, p := range all {
		listed, ok := p.constants()
		if !ok {
			continue
		}
		c.spend(len(listed))
		if first {
			values, first = slices.Clone(listed), false
			continue
		}
		allowed := map[string]bool{}
		for _, v := range listed {
			allowed[JSON.write(v)] = true
		}
		values = slices.DeleteFunc(values, func(v any) bool { return !allowed[JSON.write(v)] })
	}
	return values
}

func (c *compiler) enum(all conjunction, syntax Syntax) (string, error) {
	types, err := c.declaredTypes(all)
	if err != nil {
		return "", err
	}
	compiled, _, err := c.patternsOf(all)
	if err != nil {
		return "", err
	}
	lo, hi, lengthErr := all.counts("minLength", "maxLength")
	numbers := rangeOf(all)
	var texts []string
	for _, value := range c.constants(all) {
		admitted := slices.Contains(types, typeOf(value))
		if text, ok := value.(string); ok && admitted {
			n := utf8.RuneCountInString(text)
			admitted = lengthErr == nil && lo <= n && n <= hi && (compiled == nil || compiled.admit(text))
		} else if number, ok := rational(value); ok && admitted {
			admitted = numbers.admits(number)
		}
		if admitted {
			texts = append(texts, syntax.write(value))
			c.spend(len(texts[len(texts)-1]) / 4)
		}
	}
	switch {
	case !c.spend(0):
		return "", tooComplex(all.path())
	case texts == nil:
		return "", unmet(all.path(), "no value of its enum or const satisfies the rest of it")
	}
	return c.oneOf(texts), nil
}

func typeOf(value any) string {
	switch value.(type) {
	case *ordered.Object:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case bool:
		return "boolean"
	case json.Number:
		if number, ok := rational(value); ok && number.IsInt() {
			return "integer"
		}
		return "number"
	}
	return "null"
}

// ParameterTypes maps each parameter of a tool to the JSON types that it may have.
// A parameter of which nothing is known is left out.
func ParameterTypes(schema json.RawMessage) map[string][]string {
	found := map[string][]string{}
	c, root, err := newCompiler(NewBuilder(), schema, false)
	if err != nil {
		return found
	}
	c.eachBranch(root, func(object conjunction) {
		for _, name := range propertyNames(object) {
			if property, err := c.property(object, name); err == nil && len(property) > 0 {
				c.eachBranch(property, func(all conjunction) { found[name] = append(found[name], c.possibleTypes(all)...) })
			}
		}
	})
	return found
}

func (c *compiler) eachBranch(all conjunction, visit func(conjunction)) {
	branches, err := c.branches(all)
	if branches == nil && err == nil {
		visit(all)
	}
	for _, branch := range branches {
		if c.spend(valueEffort) {
			c.eachBranch(branch, visit)
		}
	}
}

func (c *compiler) possibleTypes(all conjunction) []string {
	var types []string
	for _, value := range c.constants(all) {
		if name := typeOf(value); !slices.Contains(types, name) {
			types = append(types, name)
		}
	}
	if types == nil {
		types, _ = c.types(all) // only a strict schema fails
	}
	return types
}
