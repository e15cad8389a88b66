package grammar

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sluice/internal/grammar/ordered"
)

// maxParts bounds the schemas that $ref and allOf may apply to one value.
const maxParts = 256

// part is one schema object, without what its $ref and allOf add.
type part struct {
	*ordered.Object
	path string
	// chosen counts the keywords among unions from which a branch has been taken.
	chosen int
}

var unions = []string{"anyOf", "oneOf"}

// conjunction lists the schemas that one value must satisfy together. An empty one allows anything.
type conjunction []part

func (all conjunction) path() string {
	if len(all) == 0 {
		return "#"
	}
	return all[len(all)-1].path
}

func (all conjunction) key() string {
	var b strings.Builder
	for _, p := range all {
		fmt.Fprintf(&b, "%p/%d ", p.Object, p.chosen)
	}
	return b.String()
}

func (all conjunction) has(keywords ...string) bool {
	return slices.ContainsFunc(all, func(p part) bool { return slices.ContainsFunc(keywords, p.Has) })
}

// counts returns the tightest of the bounds under two keywords.
func (all conjunction) counts(least, most string) (lo, hi int, err error) {
	hi = unbounded
	count := func(v any, absent int) int {
		value, ok := rational(v)
		if !ok {
			return absent
		}
		f, _ := value.Float64()
		return int(min(max(f, 0), maxCount+1))
	}
	for _, p := range all {
		lo, hi = max(lo, count(p.Get(least), 0)), min(hi, count(p.Get(most), unbounded))
	}
	if lo > hi || lo > maxCount {
		return 0, 0, unmet(all.path(), "%s is above %s, or above %d", least, most, maxCount)
	}
	return lo, hi, nil
}

// and returns a copy of all that also holds a schema, and whatever that refers to or includes.
func (c *compiler) and(all conjunction, schema any, path string) (conjunction, error) {
	all = slices.Clone(all)
	seen := map[*ordered.Object]bool{}
	for _, p := range all {
		seen[p.Object] = true
	}
	var add func(schema any, path string) error
	add = func(schema any, path string) error {
		object, isObject := schema.(*ordered.Object)
		switch {
		case schema == false:
			return unmet(path, "it allows no value")
		case schema == true || schema == nil || seen[object]:
			return nil
		case !isObject:
			return &schemaError{path: path, reason: "a schema must be an object or a boolean"}
		case len(seen) > maxParts || !c.spend(len(seen)+len(object.Keys())):
			return tooComplex(path)
		}
		seen[object] = true
		if ref, ok := object.Get("$ref").(string); ok {
			target, found := resolve(c.root, ref)
			if !found {
				return &schemaError{path: path, reason: fmt.Sprintf("$ref %.80q is not in this schema; put its target under $defs", ref)}
			}
			if err := add(target, ref); err != nil {
				return err
			}
		}
		for i, item := range object.List("allOf") {
			if err := add(item, fmt.Sprint(path, "/allOf/", i)); err != nil {
				return err
			}
		}
		// Leaving out what only refers or describes lets every use of a definition share its rule.
		if slices.ContainsFunc(object.Keys(), constrains) {
			all = append(all, part{Object: object, path: path})
		}
		return nil
	}
	err := add(schema, path)
	return all, err
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// resolve follows a JSON pointer into the schema itself.
func resolve(root any, ref string) (any, bool) {
	pointer, err := url.PathUnescape(ref)
	steps := strings.Split(pointer, "/")
	if err != nil || steps[0] != "#" {
		return nil, false
	}
	for _, step := range steps[1:] {
		step = unescapePointer.Replace(step)
		object, _ := root.(*ordered.Object)
		list, _ := root.([]any)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			root = list[i]
		} else if root = object.Get(step); root == nil {
			return nil, false
		}
	}
	return root, true
}

// typeKeywords lists the keywords that are enforced for each type, and so imply it if none is given.
var typeKeywords = []struct {
	name     string
	keywords []string
}{
	{"object", []string{"properties", "required", "additionalProperties", "minProperties", "maxProperties"}},
	{"array", []string{"items", "prefixItems", "additionalItems", "minItems", "maxItems"}},
	{"string", []string{"pattern", "format", "minLength", "maxLength"}},
	{"number", []string{"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}},
}

// unenforced lists the keywords that a grammar cannot express.
var unenforced = []string{"not", "if", "uniqueItems", "contains", "patternProperties", "propertyNames", "dependencies",
	"dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"}

func constrains(keyword string) bool {
	for _, t := range typeKeywords {
		if slices.Contains(t.keywords, keyword) {
			return true
		}
	}
	return slices.Contains(unenforced, keyword) || slices.Contains(unions, keyword) ||
		keyword == "type" || keyword == "enum" || keyword == "const"
}

var allTypes = []string{"object", "array", "string", "number", "integer", "boolean", "null"}

// declaredTypes returns the types that every part allows. Where "number" is one, so is "integer".
func (c *compiler) declaredTypes(all conjunction) ([]string, error) {
	types := slices.Clone(allTypes)
	for _, p := range all {
		names := slices.Clone(p.List("type"))
		if name, ok := p.Get("type").(string); ok {
			names = []any{name}
		}
		known := func(name any) bool { s, _ := name.(string); return slices.Contains(allTypes, s) }
		if i := slices.IndexFunc(names, func(name any) bool { return !known(name) }); i >= 0 {
			if c.strict {
				return nil, &schemaError{path: p.path, reason: fmt.Sprintf("%.40v is not a JSON Schema type", names[i])}
			}
			continue
		}
		if len(names) == 0 {
			continue
		}
		if slices.Contains(names, "number") {
			names = append(names, "integer")
		}
		if p.Get("nullable") == true {
			names = append(names, "null")
		}
		types = slices.DeleteFunc(types, func(t string) bool { return !slices.Contains(names, any(t)) })
	}
	return types, nil
}

// types returns the types worth generating: those declared or, failing that, implied.
func (c *compiler) types(all conjunction) ([]string, error) {
	types, err := c.declaredTypes(all)
	if len(types) == len(allTypes) {
		var implied []string
		for _, t := range typeKeywords {
			if all.has(t.keywords...) {
				implied = append(implied, t.name)
			}
		}
		if implied != nil {
			return implied, nil
		}
	}
	if slices.Contains(types, "number") {
		types = slices.DeleteFunc(types, func(t string) bool { return t == "integer" })
	}
	return types, err
}

// branches splits a conjunction at its first open union. It returns nil if there is none.
// Branches that no value can satisfy are left out.
func (c *compiler) branches(all conjunction) ([]conjunction, error) {
	for i, p := range all {
		for k := p.chosen; k < len(unions); k++ {
			if !p.Has(unions[k]) {
				continue
			}
			rest := slices.Clone(all)
			rest[i].chosen = k + 1
			var branches []conjunction
			for n, schema := range p.List(unions[k]) {
				branch, err := c.and(rest, schema, fmt.Sprint(p.path, "/", unions[k], "/", n))
				if err == nil {
					branches = append(branches, branch)
				} else if !isUnmet(err) {
					return nil, err
				}
			}
			if branches == nil {
				return nil, unmet(p.path, "%s has no branch that a value can satisfy", unions[k])
			}
			return branches, nil
		}
	}
	return nil, nil
}
