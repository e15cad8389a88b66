// Package ordered reads JSON without losing the order of keys or the spelling of numbers.
package ordered

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxDepth bounds the nesting of arrays and objects.
const MaxDepth = 100

// ErrTooDeep reports nesting past MaxDepth.
var ErrTooDeep = fmt.Errorf("the JSON is nested more than %d levels deep; flatten it", MaxDepth)

// maxValues bounds memory: JSON that arrives inside a string has passed no other count.
const maxValues = 300_000

var errTooMany = fmt.Errorf("the JSON has more than %d values; shorten it", maxValues)

// Object is a JSON object. A nil Object is empty.
type Object struct {
	keys   []string
	values map[string]any
}

// Keys lists the keys in the order in which they first appeared.
func (o *Object) Keys() []string {
	if o == nil {
		return nil
	}
	return o.keys
}

// Get returns a key's value, or nil if it is absent.
func (o *Object) Get(key string) any {
	if o == nil {
		return nil
	}
	return o.values[key]
}

// Has tells an absent key from a null one.
func (o *Object) Has(key string) bool {
	if o == nil {
		return false
	}
	_, ok := o.values[key]
	return ok
}

// Object returns a key's value if that is an object, and otherwise nil.
func (o *Object) Object(key string) *Object {
	child, _ := o.Get(key).(*Object)
	return child
}

// List returns a key's value if that is an array, and otherwise nil.
func (o *Object) List(key string) []any {
	list, _ := o.Get(key).([]any)
	return list
}

// Parse returns nil, a bool, a json.Number, a string, a []any or an *Object.
func Parse(data []byte) (any, error) {
	if !json.Valid(data) {
		return nil, fmt.Errorf("not valid JSON: %w", json.Unmarshal(data, new(struct{})))
	}
	r := reader{rest: string(data)}
	return r.value(0)
}

// reader walks text that is known to be valid, so it need not look at separators.
type reader struct {
	rest   string
	values int
}

func (r *reader) peek() byte {
	for strings.IndexByte(" \t\r\n,:", r.rest[0]) >= 0 {
		r.rest = r.rest[1:]
	}
	return r.rest[0]
}

func (r *reader) take(n int) string {
	text := r.rest[:n]
	r.rest = r.rest[n:]
	return text
}

func (r *reader) value(depth int) (any, error) {
	r.values++
	switch first := r.peek(); {
	case r.values > maxValues:
		return nil, errTooMany
	case first == '"':
		return r.text(), nil
	case first != '[' && first != '{':
		return r.scalar(), nil
	case depth == MaxDepth:
		return nil, ErrTooDeep
	case first == '[':
		return r.array(depth + 1)
	}
	return r.object(depth + 1)
}

func (r *reader) array(depth int) (any, error) {
	list := []any{}
	for r.take(1); r.peek() != ']'; {
		item, err := r.value(depth)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	r.take(1)
	return list, nil
}

func (r *reader) object(depth int) (any, error) {
	o := &Object{values: map[string]any{}}
	for r.take(1); r.peek() != '}'; {
		key := r.text()
		value, err := r.value(depth)
		if err != nil {
			return nil, err
		}
		if !o.Has(key) {
			o.keys = append(o.keys, key)
		}
		o.values[key] = value
	}
	r.take(1)
	return o, nil
}

func (r *reader) scalar() any {
	n := strings.IndexAny(r.rest, " \t\r\n,]}")
	if n < 0 {
		n = len(r.rest)
	}
	switch word := r.take(n); word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	default:
		return json.Number(word)
	}
}

func (r *reader) text() string {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := r.take(end + 1)
	if !escaped && utf8.ValidString(quoted) {
		return quoted[1:end]
	}
	var text string
	_ = json.Unmarshal([]byte(quoted), &text) // valid, as the whole is
	return text
}

// Escape writes the inside of a JSON string, escaping only what JSON demands, as Python does.
func Escape(text string) string {
	var b strings.Builder
	start := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b.WriteString(text[start:i])
		if k := strings.IndexByte("\"\\\n\r\t\b\f", c); k >= 0 {
			b.WriteByte('\\')
			b.WriteByte(`"\nrtbf`[k])
		} else {
			fmt.Fprintf(&b, `\u%04x`, c)
		}
		start = i + 1
	}
	if start == 0 {
		return text
	}
	b.WriteString(text[start:])
	return b.String()
}

// Quote writes a JSON string.
func Quote(text string) string { return `"` + Escape(text) + `"` }
