package sandbox

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

type method = func(r *run, self value, c call) value

// methods are those whose results can far outgrow their arguments, or that the library lacks or
// gets wrong. For instance, it would take a schema's "items" key for the dict method of that name.
var methods = map[string]method{
	"items":  func(r *run, self value, _ call) value { return jinja.NewList(r.pairs(self)) },
	"keys":   func(r *run, self value, _ call) value { return jinja.NewList(r.items(self)) },
	"values": func(r *run, self value, _ call) value { return jinja.NewList(r.pluck(r.pairs(self), jinja.NewInt(1))) },
	"get":    (*run).get,

	"strip":      stripper(strings.TrimFunc),
	"lstrip":     stripper(strings.TrimLeftFunc),
	"rstrip":     stripper(strings.TrimRightFunc),
	"startswith": affixTest(strings.HasPrefix),
	"endswith":   affixTest(strings.HasSuffix),
	"find":       finder(strings.Index),
	"rfind":      finder(strings.LastIndex),
	"split":      func(r *run, self value, c call) value { return r.split(r.str(self), c) },
	"rsplit":     (*run).rsplit,
	"replace":    func(r *run, self value, c call) value { return r.replace(r.str(self), c) },
	"join":       func(r *run, self value, c call) value { return r.join(r.str(self), r.items(c.arg(0, ""))) },
	"format":     (*run).format,
}

func (r *run) method(name string, self value, c call) value { return methods[name](r, self, c) }

func (r *run) get(self value, c call) value {
	if found := r.item(self, c.arg(0, "")); !found.IsUndefined() {
		return found
	}
	if len(c.args) > 1 {
		return c.args[1]
	}
	return jinja.None()
}

func stripper(trim func(string, func(rune) bool) string) method {
	return func(r *run, self value, c call) value {
		if !given(c.arg(0, "")) {
			return jinja.NewString(trim(r.str(self), unicode.IsSpace))
		}
		chars := r.str(c.args[0])
		return jinja.NewString(trim(r.str(self), func(char rune) bool {
			r.charge(1, len(chars))
			return strings.ContainsRune(chars, char)
		}))
	}
}

func affixTest(has func(text, affix string) bool) method {
	return func(r *run, self value, c call) value {
		affixes, text := c.args, r.str(self)
		if c.arg(0, "").IsList() {
			affixes = r.items(r.flat(c.args[0]))
		}
		return jinja.NewBool(slices.ContainsFunc(affixes, func(affix value) bool { return has(text, r.str(affix)) }))
	}
}

func finder(find func(text, part string) int) method {
	return func(r *run, self value, c call) value {
		text := r.str(self)
		at := find(text, r.str(c.arg(0, "")))
		if at > 0 {
			at = utf8.RuneCountInString(text[:at])
		}
		return jinja.NewInt(int64(at))
	}
}

func (r *run) split(text string, c call) value {
	cuts := integer(c.arg(1, "maxsplit"), -1)
	if separator := c.arg(0, "sep"); given(separator) {
		n := strings.Count(text, r.str(separator))
		if r.charge(n, valueBytes); cuts < 0 || cuts > n {
			cuts = n
		}
		return jinja.NewList(r.texts(strings.SplitN(text, r.str(separator), cuts+1)))
	}
	var words []string
	for text = strings.TrimLeftFunc(text, unicode.IsSpace); text != ""; cuts-- {
		end := strings.IndexFunc(text, unicode.IsSpace)
		if end < 0 || cuts == 0 {
			end = len(text)
		}
		r.charge(1, valueBytes)
		words, text = append(words, text[:end]), strings.TrimLeftFunc(text[end:], unicode.IsSpace)
	}
	return jinja.NewList(r.texts(words))
}

// rsplit is split in a mirror.
func (r *run) rsplit(self value, c call) value {
	mirror := func(v value) value { return r.delegate("reverse", v, call{}) }
	mirrored := call{args: []value{mirror(c.arg(0, "sep")), c.arg(1, "maxsplit")}}
	pieces := mirror(r.split(r.str(mirror(self)), mirrored))
	for i, piece := range pieces.AsList().Items {
		pieces.AsList().Items[i] = mirror(piece)
	}
	return pieces
}

func (r *run) replace(text string, c call) value {
	old, with := r.str(c.arg(0, "old")), r.str(c.arg(1, "new"))
	r.charge(strings.Count(text, old), len(with))
	return jinja.NewString(strings.Replace(text, old, with, integer(c.arg(2, "count"), -1)))
}

func (r *run) join(separator string, items []value) value {
	r.charge(len(items), len(separator)+valueBytes)
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = r.str(item)
	}
	return jinja.NewString(strings.Join(texts, separator))
}

var (
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{\w*\}`)
	percentField = regexp.MustCompile(`%[%sd]`)
)

// format fills the fields {}, {0} and {name}.
func (r *run) format(self value, c call) value {
	next := 0
	return jinja.NewString(braceField.ReplaceAllStringFunc(r.str(self), func(field string) string {
		if field == "{{" || field == "}}" {
			return field[:1]
		}
		name := field[1 : len(field)-1]
		position, err := strconv.Atoi(name)
		if name == "" {
			position, next = next, next+1
		} else if err != nil {
			position = len(c.args)
		}
		return r.str(c.arg(position, name))
	}))
}

// interpolate fills the fields %s and %d.
func (r *run) interpolate(format string, args []value) value {
	c := call{args: args}
	r.charge(1, len(format))
	return jinja.NewString(percentField.ReplaceAllStringFunc(format, func(field string) string {
		if field == "%%" {
			return "%"
		}
		text := r.str(c.arg(0, ""))
		c = c.from(1)
		return text
	}))
}
