package sandbox

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// helpers are what a rewritten template calls, and the globals that replace the library's.
var helpers = map[string]func(*run, call) value{
	"__step":    func(r *run, _ call) value { r.step(); return jinja.Undefined() },
	"__flat":    func(r *run, c call) value { return r.flat(c.args[0]) },
	"__str":     func(r *run, c call) value { return jinja.NewString(r.str(c.args[0])) },
	"__iterate": func(r *run, c call) value { return jinja.NewList(r.items(c.args[0])) },
	"__item":    func(r *run, c call) value { return r.item(c.args[0], c.args[1]) },
	"__in":      func(r *run, c call) value { return jinja.NewBool(r.contains(c.args[1], c.args[0])) },
	"__operate": func(r *run, c call) value { return r.operate(c.args[0].AsString(), c.args[1], c.args[2]) },
	"__compare": func(r *run, c call) value {
		return jinja.NewBool(r.compare(c.args[0].AsString(), c.args[1], c.args[2]))
	},
	"__test":   func(r *run, c call) value { return jinja.NewBool(r.test(c.args[0].AsString(), c.args[1], c.args[2:])) },
	"__filter": func(r *run, c call) value { return r.filter(c.args[0].AsString(), c.args[1], c.from(2)) },
	"__method": func(r *run, c call) value { return r.method(c.args[0].AsString(), c.args[1], c.from(2)) },
	"__call":   func(r *run, c call) value { return r.invoke(c.args[0], c.from(1)) },
	"__dict":   (*run).dict,
	"__slice":  (*run).slice,

	"range":           (*run).count,
	"strftime_now":    func(r *run, c call) value { return jinja.NewString(strftime(r.Now, r.str(c.arg(0, "format")))) },
	"raise_exception": func(r *run, c call) value { panic(failure{&RaisedError{r.str(c.arg(0, "message"))}}) },
}

// invoke calls a macro, a global or one of the library's methods.
func (r *run) invoke(callee value, c call) value {
	if !callee.IsCallable() {
		fail("the template calls a function or method that does not exist")
	}
	fn := callee.AsCallable()
	if r.depth++; r.depth > maxCallDepth {
		fail("%w: it recurses more than %d deep", ErrLimit, maxCallDepth)
	}
	r.step()
	r.charge(len(c.args)+len(c.named), valueBytes)
	if _, method, bound := strings.Cut(fn.Name, "."); bound && methods[method] != nil {
		fail("the method %s must be called where it is named", method)
	} else if bound || fn.Name == "joiner" {
		r.weighCall(c)
	}
	result := must(fn.Fn(c.args, c.named))
	r.depth--
	return r.flat(result)
}

// items lists what a loop over v sees.
func (r *run) items(v value) []value {
	switch {
	case v.IsList():
		return v.AsList().Items
	case v.IsDict():
		return r.texts(v.AsDict().Keys)
	case v.IsString():
		r.charge(len(v.AsString()), valueBytes)
		return r.texts(strings.Split(v.AsString(), ""))
	}
	return nil
}

func (r *run) texts(texts []string) []value {
	r.charge(len(texts), 2*valueBytes)
	items := make([]value, len(texts))
	for i, text := range texts {
		items[i] = jinja.NewString(text)
	}
	return items
}

func (r *run) item(container, key value) value {
	switch {
	case container.IsDict():
		return container.AsDict().Data[r.str(key)]
	case !key.IsInt():
	case container.IsList():
		if i, ok := index(key, container.AsList().Len()); ok {
			return container.AsList().Items[i]
		}
	case container.IsString():
		chars := []rune(r.str(container))
		if i, ok := index(key, len(chars)); ok {
			return jinja.NewString(string(chars[i]))
		}
	}
	return jinja.Undefined()
}

func index(key value, length int) (int, bool) {
	i := int(key.AsInt())
	if i < 0 {
		i += length
	}
	return i, 0 <= i && i < length
}

func (r *run) slice(c call) value {
	subject := r.flat(c.args[0])
	if !subject.IsString() {
		return jinja.NewList(sliced(r.items(subject), c.from(1)))
	}
	if text := subject.AsString(); utf8.RuneCountInString(text) == len(text) {
		return jinja.NewString(string(sliced([]byte(text), c.from(1))))
	}
	return jinja.NewString(string(sliced([]rune(subject.AsString()), c.from(1))))
}

// sliced is items[start:stop:step].
func sliced[T any](items []T, c call) []T {
	n := len(items)
	step := max(-n-1, min(integer(c.arg(2, ""), 1), n+1))
	first, last := 0, n
	if step == 0 {
		fail("a slice's step must not be zero")
	} else if step < 0 {
		first, last = n-1, -1
	}
	bound := func(v value, absent int) int {
		i := integer(v, absent)
		if given(v) && i < 0 {
			i += n
		}
		return max(min(first, last), min(i, max(first, last)))
	}
	start, stop := bound(c.arg(0, ""), first), bound(c.arg(1, ""), last)
	if step == 1 {
		return slices.Clone(items[start:max(start, stop)])
	}
	var result []T
	for i := start; (stop-i)*step > 0; i += step {
		result = append(result, items[i])
	}
	return result
}

func (r *run) dict(c call) value {
	d := jinja.NewDict()
	for pair := range slices.Chunk(c.args, 2) {
		d.AsDict().Set(r.str(pair[0]), pair[1])
	}
	return r.flat(d)
}

// count is range.
func (r *run) count(c call) value {
	start, stop, step := 0, integer(c.arg(0, ""), 0), integer(c.arg(2, ""), 1)
	if len(c.args) > 1 {
		start, stop = stop, integer(c.args[1], 0)
	}
	if step == 0 {
		fail("range's step must not be zero")
	}
	n := int(max(0, min(math.Ceil((float64(stop)-float64(start))/float64(step)), maxBytes)))
	r.charge(n, valueBytes)
	items := make([]value, n)
	for i := range items {
		items[i] = jinja.NewInt(int64(start + i*step))
	}
	return jinja.NewList(items)
}

func (r *run) contains(container, item value) bool {
	switch {
	case container.IsDict():
		return item.IsString() && container.AsDict().Has(r.str(item))
	case container.IsString():
		return item.IsString() && strings.Contains(r.str(container), r.str(item))
	}
	return slices.ContainsFunc(r.items(r.flat(container)), func(v value) bool { return r.compare("==", item, v) })
}

func numeric(v value) (float64, bool) {
	switch {
	case v.IsInt():
		return float64(v.AsInt()), true
	case v.IsFloat():
		return v.AsFloat(), true
	case v.IsBool() && v.AsBool():
		return 1, true
	}
	return 0, v.IsBool()
}

func (r *run) order(a, b value) int {
	if a.IsString() && b.IsString() {
		return strings.Compare(r.str(a), b.AsString())
	}
	x, _ := numeric(a)
	y, _ := numeric(b)
	return cmp.Compare(x, y)
}

func (r *run) compare(op string, a, b value) bool {
	if op == "==" || op == "!=" {
		r.weigh(a, 0) // comparing stops where the smaller side does
		x, aNumber := numeric(a)
		y, bNumber := numeric(b)
		return (aNumber && bNumber && x == y || a.Equals(b)) == (op == "==")
	}
	return strings.Contains(op, [...]string{"<", "=", ">"}[r.order(a, b)+1])
}

func (r *run) operate(op string, a, b value) value {
	switch {
	case op == "~":
		return jinja.NewString(r.str(a) + r.str(b))
	case op == "+" && (a.IsString() || b.IsString()):
		// Python would refuse; templates reach this with a client's odd but harmless schema.
		return jinja.NewString(r.strOr(a, "") + r.strOr(b, ""))
	case op == "+" && a.IsList() && b.IsList():
		return jinja.NewList(slices.Concat(r.items(r.flat(a)), r.items(r.flat(b))))
	case op == "*" && a.IsInt() && (b.IsString() || b.IsList()):
		return r.operate(op, b, a)
	case op == "*" && a.IsString():
		times := max(integer(b, 0), 0)
		r.charge(times, len(a.AsString()))
		return jinja.NewString(strings.Repeat(a.AsString(), times))
	case op == "*" && a.IsList():
		times := max(integer(b, 0), 0)
		r.charge(times, valueBytes*a.AsList().Len())
		return jinja.NewList(slices.Repeat(a.AsList().Items, times))
	case op == "%" && a.IsString() && b.IsList():
		return r.interpolate(a.AsString(), b.AsList().Items)
	case op == "%" && a.IsString():
		return r.interpolate(a.AsString(), []value{b})
	}
	return calculate(op, a, b)
}

func calculate(op string, a, b value) value {
	x, aNumber := numeric(a)
	y, bNumber := numeric(b)
	if !aNumber || !bNumber || y == 0 && strings.ContainsAny(op, "/%") {
		fail("the operator %s needs numbers, and cannot divide by zero", op)
	}
	var result float64
	switch op {
	case "+":
		result = x + y
	case "-":
		result = x - y
	case "*":
		result = x * y
	case "/":
		return jinja.NewFloat(x / y)
	case "//":
		result = math.Floor(x / y)
	case "%":
		result = x - y*math.Floor(x/y)
	default:
		result = math.Pow(x, y)
	}
	if a.IsFloat() || b.IsFloat() || result != math.Trunc(result) {
		return jinja.NewFloat(result)
	}
	return jinja.NewInt(int64(max(-1<<62, min(result, 1<<62))))
}
