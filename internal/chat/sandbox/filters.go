package sandbox

import (
	"slices"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"

	"sluice/internal/grammar/ordered"
)

// Filters that are left to the library. The shallow ones do not look inside a list's or dict's items.
var (
	shallowFilters = strings.Fields("abs batch count d default first float int items last length reverse round safe sum")
	deepFilters    = strings.Fields("capitalize e escape indent lower max min select title trim unique upper wordcount")
)

// library holds those filters. A template is the only way to reach them, under the names that they have there.
var library = sync.OnceValue(func() kwargs {
	filters := kwargs{}
	var source strings.Builder
	for _, name := range slices.Concat(shallowFilters, deepFilters) {
		source.WriteString(output("keep(" + quote(name) + ", __filter_" + name + ")"))
	}
	keep := jinja.NewCallable("keep", func(args []value, _ kwargs) (value, error) {
		filters[args[0].AsString()] = args[1]
		return jinja.None(), nil
	})
	program, _ := jinja.Compile(source.String())
	_, _ = program.RenderValues(kwargs{"keep": keep}) // the source is fixed, and the tests call its results
	return filters
})

func (r *run) delegate(name string, subject value, c call) value {
	filter, known := library()[name]
	if !known {
		fail("the filter %q is not supported", name)
	}
	c.args = append([]value{subject}, c.args...)
	if slices.Contains(deepFilters, name) {
		r.weighCall(c)
	} else if subject.IsString() || name == "sum" {
		r.flat(subject)
	}
	return r.flat(must(filter.AsCallable().Fn(c.args, c.named)))
}

func (r *run) filter(name string, subject value, c call) value {
	switch name {
	case "string":
		return jinja.NewString(r.str(subject))
	case "list":
		return r.flat(jinja.NewList(r.items(subject)))
	case "tojson":
		return jinja.NewString(r.toJSON(subject, c))
	case "from_json", "fromjson":
		return r.fromJSON(r.str(subject))
	case "join":
		return r.join(r.strOr(c.arg(0, "d"), ""), r.pluck(r.items(subject), c.arg(1, "attribute")))
	case "replace":
		return r.replace(r.str(subject), c)
	case "format":
		return r.interpolate(r.str(subject), c.args)
	case "map":
		return r.each(r.items(subject), c)
	case "select", "reject":
		return r.choose(subject, jinja.None(), c, name == "select")
	case "selectattr", "rejectattr":
		return r.choose(subject, c.arg(0, ""), c.from(1), name == "selectattr")
	case "sort":
		return r.sort(r.items(subject), c.arg(2, "attribute"), c.arg(1, "case_sensitive"), c.arg(0, "reverse"))
	case "dictsort":
		by := jinja.NewInt(0)
		if r.str(c.arg(1, "by")) == "value" {
			by = jinja.NewInt(1)
		}
		return r.sort(r.pairs(subject), by, c.arg(0, "case_sensitive"), c.arg(2, "reverse"))
	case "first", "last":
		subject = jinja.NewList(r.items(subject))
	case "upper", "lower", "trim", "title", "capitalize":
		subject = jinja.NewString(r.str(subject))
	case "indent":
		r.charge(integer(c.arg(0, "width"), 4), 1+strings.Count(r.str(subject), "\n"))
	}
	return r.delegate(name, subject, c)
}

func (r *run) test(name string, subject value, args []value) bool {
	switch name {
	case "sequence", "iterable":
		return subject.IsList() || subject.IsDict() || subject.IsString() || subject.IsUndefined()
	case "number":
		return subject.IsNumber() || subject.IsBool()
	case "divisibleby":
		return !calculate("%", subject, call{args: args}.arg(0, "")).IsTruthy()
	}
	// The library offers its tests only through filters.
	named := append([]value{jinja.NewString(name)}, args...)
	if slices.Contains(kindTests, name) {
		return must(library()["select"].AsCallable().Fn(append([]value{jinja.NewList([]value{subject})}, named...), nil)).IsTruthy()
	}
	return r.delegate("select", jinja.NewList([]value{subject}), call{args: named}).IsTruthy()
}

// pluck looks up an index or a dotted path, if one is given, in each item.
func (r *run) pluck(items []value, attribute value) []value {
	r.charge(len(items), valueBytes)
	items = slices.Clone(items)
	var path []value
	if attribute.IsString() {
		path = r.split(attribute.AsString(), call{args: []value{jinja.NewString(".")}}).AsList().Items
	} else if given(attribute) {
		path = []value{attribute}
	}
	for _, key := range path {
		r.charge(len(items), 1)
		for i := range items {
			items[i] = r.item(items[i], key)
		}
	}
	return items
}

// each is map.
func (r *run) each(items []value, c call) value {
	items = r.pluck(items, c.named["attribute"])
	for i, item := range items {
		if len(c.args) > 0 {
			r.step()
			items[i] = r.filter(r.str(c.args[0]), item, c.from(1))
		} else if item.IsUndefined() {
			items[i] = c.named["default"]
		}
	}
	return jinja.NewList(items)
}

func (r *run) choose(subject, attribute value, c call, wanted bool) value {
	items := r.items(subject)
	var chosen []value
	for i, key := range r.pluck(items, attribute) {
		passed := key.IsTruthy()
		if len(c.args) > 0 {
			passed = r.test(r.str(c.args[0]), key, c.args[1:])
		}
		if passed == wanted {
			chosen = append(chosen, items[i])
		}
	}
	return jinja.NewList(chosen)
}

func (r *run) sort(items []value, attribute, caseSensitive, reverse value) value {
	type entry struct{ key, item value }
	entries := make([]entry, len(items))
	for i, key := range r.pluck(items, attribute) {
		if key.IsString() && !caseSensitive.IsTruthy() {
			key = jinja.NewString(strings.ToLower(r.str(key)))
		}
		entries[i] = entry{key, items[i]}
	}
	slices.SortStableFunc(entries, func(a, b entry) int {
		if reverse.IsTruthy() {
			a, b = b, a
		}
		return r.order(a.key, b.key)
	})
	sorted := make([]value, len(entries))
	for i, e := range entries {
		sorted[i] = e.item
	}
	return jinja.NewList(sorted)
}

func (r *run) pairs(subject value) []value {
	if !subject.IsDict() {
		return nil
	}
	return r.items(r.delegate("items", subject, call{}))
}

func (r *run) fromJSON(text string) value {
	r.charge(len(text), valueBytes)
	tree, err := ordered.Parse([]byte(text))
	if err != nil {
		fail("from_json: %w", err)
	}
	if r.Decoded == nil {
		return FromJSON(tree, strings.Clone)
	}
	return FromJSON(tree, r.Decoded)
}

// FromJSON converts what ordered.Parse returned, passing every string and key through text.
func FromJSON(tree any, text func(string) string) jinja.Value {
	switch v := tree.(type) {
	case string:
		return jinja.NewString(text(v))
	case []any:
		items := make([]value, len(v))
		for i, item := range v {
			items[i] = FromJSON(item, text)
		}
		return jinja.NewList(items)
	case *ordered.Object:
		d := jinja.NewDict()
		for _, key := range v.Keys() {
			d.AsDict().Set(text(key), FromJSON(v.Get(key), text))
		}
		return d
	}
	return jinja.FromGoValue(tree)
}
