package sandbox

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"

	"sluice/internal/grammar/ordered"
)

// Noncharacters are for a program's own use, so they are never escaped: a caller can mark text with them.
func isNoncharacter(r rune) bool { return 0xfdd0 <= r && r <= 0xfdef }

// str is Python's str, and charges for its result.
func (r *run) str(v value) string {
	switch {
	case v.IsString():
		r.charge(1, len(v.AsString()))
		return v.AsString()
	case v.IsUndefined() || v.IsCallable():
		return ""
	}
	e := encoder{run: r, scalar: repr, comma: ", ", colon: ": "}
	return e.encode(v)
}

func (r *run) strOr(v value, absent string) string {
	if given(v) {
		return r.str(v)
	}
	return absent
}

// toJSON is json.dumps, with the defaults that transformers gives it.
func (r *run) toJSON(v value, c call) string {
	if v.IsDict() && len(c.args) == 0 && !c.named["sort_keys"].IsTruthy() && !given(c.named["indent"]) {
		if text, ok := r.Spelling[v.AsDict()]; ok {
			r.charge(1, len(text))
			return text
		}
	}
	e := encoder{run: r, scalar: dumps, comma: ", ", colon: ": ", sorted: c.arg(3, "sort_keys").IsTruthy()}
	if c.arg(0, "ensure_ascii").IsTruthy() {
		e.scalar = func(v value) string { return ascii(dumps(v)) }
	}
	if indent := c.arg(1, "indent"); indent.IsString() {
		e.newline, e.indent, e.comma = "\n", indent.AsString(), ","
	} else if given(indent) {
		r.charge(integer(indent, 0), 1)
		e.newline, e.indent, e.comma = "\n", strings.Repeat(" ", max(integer(indent, 0), 0)), ","
	}
	if separators := r.items(c.arg(2, "separators")); len(separators) == 2 {
		e.comma, e.colon = r.str(separators[0]), r.str(separators[1])
	}
	return e.encode(v)
}

// ToJSON writes a value from FromJSON as the tojson filter does.
func ToJSON(v jinja.Value) string {
	unlimited := run{ctx: context.Background(), deadline: time.Now().Add(time.Hour), bytes: math.MaxInt}
	return unlimited.toJSON(v, call{})
}

// encoder writes nested values, either as JSON or as Python does.
type encoder struct {
	*run
	out                           strings.Builder
	scalar                        func(value) string
	comma, colon, newline, indent string
	sorted                        bool
}

func (e *encoder) encode(v value) string {
	e.weigh(v, 0)
	e.value(v, 0)
	return e.out.String()
}

func (e *encoder) value(v value, depth int) {
	if !v.IsList() && !v.IsDict() {
		text := e.scalar(v)
		e.charge(1, len(text))
		e.out.WriteString(text)
		return
	}
	brackets, items := "[]", e.items(v)
	if v.IsDict() {
		brackets = "{}"
		if e.sorted {
			slices.SortFunc(items, e.order)
		}
	}
	e.out.WriteByte(brackets[0])
	for i, item := range items {
		e.charge(1, len(e.comma)+len(e.colon))
		if i > 0 {
			e.out.WriteString(e.comma)
		}
		e.line(depth + 1)
		if e.value(item, depth+1); v.IsDict() {
			e.out.WriteString(e.colon)
			e.value(v.AsDict().Data[item.AsString()], depth+1)
		}
	}
	if len(items) > 0 {
		e.line(depth)
	}
	e.out.WriteByte(brackets[1])
}

func (e *encoder) line(depth int) {
	if e.newline != "" {
		e.charge(depth, len(e.indent))
		e.out.WriteString(e.newline + strings.Repeat(e.indent, depth))
	}
}

func dumps(v value) string {
	switch {
	case v.IsString():
		return ordered.Quote(v.AsString())
	case v.IsBool():
		return strconv.FormatBool(v.AsBool())
	case v.IsNumber():
		return repr(v)
	}
	return "null"
}

func ascii(text string) string {
	var b strings.Builder
	for _, r := range text {
		if r < 0x7f || isNoncharacter(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

func repr(v value) string {
	if v.IsString() {
		return reprText(v.AsString())
	}
	if !v.IsFloat() {
		return v.String()
	}
	f := v.AsFloat()
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	if f == math.Trunc(f) {
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

func reprText(text string) string {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	var b strings.Builder
	b.WriteRune(quote)
	for _, r := range text {
		switch {
		case r == quote || r == '\\':
			b.WriteString(`\` + string(r))
		case unicode.IsPrint(r) || isNoncharacter(r):
			b.WriteRune(r)
		case r <= 0xff && !strings.ContainsRune("\n\r\t", r):
			fmt.Fprintf(&b, `\x%02x`, r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	b.WriteRune(quote)
	return b.String()
}

var timeLayouts = map[string]string{
	"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan", "d": "02", "-d": "2", "e": "_2",
	"j": "002", "A": "Monday", "a": "Mon", "H": "15", "I": "03", "M": "04", "S": "05", "p": "PM",
	"F": time.DateOnly, "T": time.TimeOnly, "%": "%",
}

// strftime formats each directive apart, since Go would take the text between them for a layout too.
func strftime(now time.Time, format string) string {
	var b strings.Builder
	for {
		before, after, found := strings.Cut(format, "%")
		if b.WriteString(before); !found || after == "" {
			return b.String()
		}
		n := 1
		if after[0] == '-' && len(after) > 1 {
			n = 2
		}
		b.WriteString(now.Format(timeLayouts[after[:n]]))
		format = after[n:]
	}
}
