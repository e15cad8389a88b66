package grammar

import (
	"fmt"
	"slices"
	"strings"
)

// propertyNames lists the declared properties in the schema's order, then those that are only required.
func propertyNames(all conjunction) []string {
	var names []string
	for _, p := range all {
		names = append(names, p.Object.Object("properties").Keys()...)
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(names, requiredNames(all)...), func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

func requiredNames(all conjunction) []string {
	var names []string
	for _, p := range all {
		for _, item := range p.List("required") {
			if name, ok := item.(string); ok {
				names = append(names, name)
			}
		}
	}
	return names
}

// gather joins one subschema from each part.
func (c *compiler) gather(all conjunction, pick func(part) (schema any, path string)) (joined conjunction, err error) {
	c.spend(len(all))
	for _, p := range all {
		if schema, path := pick(p); schema != nil {
			if joined, err = c.and(joined, schema, p.path+"/"+path); err != nil {
				return nil, err
			}
		}
	}
	return joined, nil
}

func additional(p part) (any, string) {
	// An undeclared name may be one that patternProperties allows.
	if p.Has("patternProperties") {
		return nil, ""
	}
	return p.Get("additionalProperties"), "additionalProperties"
}

func (c *compiler) property(all conjunction, name string) (conjunction, error) {
	return c.gather(all, func(p part) (any, string) {
		if declared := p.Object.Object("properties"); declared.Has(name) {
			return declared.Get(name), "properties/" + name
		}
		return additional(p)
	})
}

// child compiles the result of gather.
func (c *compiler) child(syntax Syntax) func(conjunction, error) (string, error) {
	return func(all conjunction, err error) (string, error) {
		if err != nil {
			return "", err
		}
		return c.value(all, syntax)
	}
}

type member struct {
	rule     string
	required bool
}

func (c *compiler) members(all conjunction, syntax Syntax) ([]member, error) {
	required := map[string]bool{}
	for _, name := range requiredNames(all) {
		required[name] = true
	}
	var members []member
	for _, name := range syntax.order(propertyNames(all)) {
		value, err := c.child(syntax)(c.property(all, name))
		switch {
		case err != nil && (required[name] || !isUnmet(err)):
			return nil, err
		case !c.spend(valueEffort + len(name)):
			return nil, tooComplex(all.path())
		case err == nil:
			members = append(members, member{syntax.key(name) + " " + value, required[name]})
		}
	}
	return members, nil
}

// extra matches one undeclared property, or is "" if none should be generated. Where properties are
// declared, models do best with those alone, so others need the schema's explicit leave.
func (c *compiler) extra(all conjunction, syntax Syntax, arguments bool) (string, error) {
	declared := len(propertyNames(all)) > 0
	if declared && c.strict {
		return "", nil // an undeclared name could repeat a declared one, with another type
	}
	if (declared || arguments && all.has("properties")) && !all.has("additionalProperties", "patternProperties") {
		return "", nil
	}
	value, err := c.child(syntax)(c.gather(all, additional))
	if isUnmet(err) {
		return "", nil
	}
	return syntax.anyKey(c.Builder) + " " + value, err
}

// object matches the properties in order, each at most once.
func (c *compiler) object(all conjunction, syntax Syntax, arguments bool) (string, error) {
	members, err := c.members(all, syntax)
	if err != nil {
		return "", err
	}
	extra, err := c.extra(all, syntax, arguments)
	if err != nil {
		return "", err
	}
	lo, hi, err := c.extraCounts(all, members, extra != "")
	if err != nil {
		return "", err
	}
	space := syntax.space(c.Builder)
	comma := `"," ` + space
	if syntax == XML {
		comma = ""
	}
	// rest matches one or more of the members that remain, and needed says whether it must appear.
	rest, needed := "", lo > 0
	if extra != "" && hi > 0 {
		rest = c.Either(extra + " " + c.repeat(comma+" "+extra, max(lo-1, 0), lessOne(hi)))
	}
	for _, m := range slices.Backward(members) {
		options := []string{m.rule + " " + c.optional(comma, rest, "", needed)}
		if !m.required && rest != "" {
			options = append(options, rest)
		}
		rest, needed = c.Either(options...), needed || m.required
	}
	if syntax == XML {
		return c.Either(c.optional("", rest, "", needed)), nil
	}
	return c.Either(`"{" ` + space + " " + c.optional("", rest, space, needed) + ` "}"`), nil
}

// extraCounts turns minProperties and maxProperties into bounds on the undeclared properties.
func (c *compiler) extraCounts(all conjunction, members []member, open bool) (lo, hi int, err error) {
	if lo, hi, err = all.counts("minProperties", "maxProperties"); err != nil {
		return 0, 0, err
	}
	required := 0
	for _, m := range members {
		if m.required {
			required++
		}
	}
	switch {
	case hi < required || !open && lo > len(members):
		return 0, 0, unmet(all.path(), "minProperties or maxProperties contradicts its properties")
	case len(members) == 0 && lo <= 1: // more could repeat one name
		return lo, hi, nil
	case lo > required || hi < len(members):
		return 0, unbounded, c.unsupported(all.path(), "minProperties or maxProperties", errNotContextFree)
	case hi <= maxCount:
		hi -= len(members)
	}
	return 0, hi, nil
}

func lessOne(count int) int {
	if count > maxCount {
		return count
	}
	return count - 1
}

// optional matches rest between before and after or, unless it is needed, nothing at all.
func (b *Builder) optional(before, rest, after string, needed bool) string {
	whole := strings.Join([]string{before, rest, after}, " ")
	switch {
	case rest == "":
		return ""
	case needed:
		return whole
	}
	return b.Either(whole, "")
}

// tuple returns the schemas of an array's first items, and the keywords for those and for the others.
func (p part) tuple() (first []any, firstKeyword, restKeyword string) {
	if first := p.List("items"); first != nil {
		return first, "items", "additionalItems"
	}
	return p.List("prefixItems"), "prefixItems", "items"
}

func (c *compiler) item(all conjunction, i int, syntax Syntax) (string, error) {
	return c.child(syntax)(c.gather(all, func(p part) (any, string) {
		first, firstKeyword, restKeyword := p.tuple()
		if i < len(first) {
			return first[i], fmt.Sprint(firstKeyword, "/", i)
		}
		return p.Get(restKeyword), restKeyword
	}))
}

func (c *compiler) array(all conjunction, syntax Syntax) (string, error) {
	lo, hi, err := all.counts("minItems", "maxItems")
	if err != nil {
		return "", err
	}
	fixed := 0
	for _, p := range all {
		first, _, _ := p.tuple()
		fixed = max(fixed, len(first))
	}
	space := syntax.space(c.Builder)
	comma := `"," ` + space
	// rest matches the items from the i-th on. The one after the fixed ones stands for all that follow.
	rest := ""
	for i := min(fixed, hi-1); i >= 0; i-- {
		item, err := c.item(all, i, syntax)
		switch {
		case isUnmet(err) && i >= lo:
			rest = ""
		case err != nil:
			return "", err
		case i < fixed:
			rest = c.Either(item + " " + c.optional(comma, rest, "", i+1 < lo))
		case hi > maxCount:
			rest = item + " " + c.repeat(comma+" "+item, max(lo-i-1, 0), hi)
		default:
			rest = item + " " + c.repeat(comma+" "+item, max(lo-i-1, 0), hi-i-1)
		}
	}
	return c.Either(`"[" ` + space + " " + c.optional("", rest, space, lo > 0) + ` "]"`), nil
}
