// Package sandbox runs a Jinja template that nobody has vetted, as transformers would run it.
//
// The jinja library cannot be interrupted, and has no limit on steps, depth or size. So a template
// is first rewritten: every loop, call and operation whose cost depends on data goes through a
// helper that charges a budget. The helpers also supply Python's behaviour where the library's differs.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ardanlabs/jinja"
)

type (
	value  = jinja.Value
	kwargs = map[string]jinja.Value
)

// Limits on a template's source.
const (
	maxSource    = 256 << 10
	maxNesting   = 64 // of blocks, and of expressions
	maxTagTokens = 2000
)

// Limits on one render. Budgets grow with the square of the input, because real templates
// look through the whole conversation once per message.
const (
	baseSteps, maxSteps = 200_000, 16 << 20
	baseBytes, maxBytes = 32 << 20, 512 << 20
	maxCallDepth        = 128
	maxValueDepth       = 256
	maxDuration         = 20 * time.Second
	valueBytes          = 32 // what one value costs beside its text
)

// ErrLimit reports a template that ran past its budget.
var ErrLimit = errors.New("the template ran past its limits")

// RaisedError is a template's own refusal of its input, through raise_exception.
type RaisedError struct{ Message string }

func (e *RaisedError) Error() string { return e.Message }

// Template is a compiled template. It is safe for concurrent use.
type Template struct{ program *jinja.Template }

// Compile parses a template.
func Compile(source string) (t *Template, err error) {
	if len(source) > maxSource {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxSource)
	}
	defer catch(&err)
	program, err := jinja.Compile(rewrite(source))
	if err != nil {
		return nil, err
	}
	return &Template{program}, nil
}

// Input is what one render sees. The template may change its values.
type Input struct {
	Variables map[string]jinja.Value
	// Now is the time that strftime_now reports.
	Now time.Time
	// Spelling holds the text that tojson, without options, gives for these dicts.
	Spelling map[*jinja.Dict]string
	// Decoded, if set, filters each string that the template decodes with from_json.
	Decoded func(string) string
}

// run is the state of one render.
type run struct {
	Input
	ctx                 context.Context
	deadline            time.Time
	steps, bytes, depth int
	// unchecked is the work done since the clock and ctx were last looked at.
	unchecked int
}

// Render runs the template on the calling goroutine, and stops soon after ctx is done.
func (t *Template) Render(ctx context.Context, in Input) (text string, err error) {
	defer catch(&err)
	r := &run{Input: in, ctx: ctx, deadline: time.Now().Add(maxDuration), bytes: maxBytes}
	values := 0
	for _, v := range in.Variables {
		values += r.weigh(v, 0)
	}
	size := maxBytes - r.bytes
	r.steps = min(baseSteps+values*values/2, maxSteps)
	r.bytes = min(baseBytes+size*(64+values/2), maxBytes)

	scope := make(kwargs, len(in.Variables)+len(helpers))
	maps.Copy(scope, in.Variables)
	for name, helper := range helpers {
		scope[name] = jinja.NewCallable(name, func(args []value, named kwargs) (value, error) {
			return helper(r, call{args, named}), nil
		})
	}
	return t.program.RenderValues(scope)
}

// failure unwinds the rewriter or the library, neither of which holds anything that needs releasing.
type failure struct{ error }

func fail(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func must(v value, err error) value {
	if err != nil {
		panic(failure{err})
	}
	return v
}

func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = cause.error
	default:
		*err = fmt.Errorf("the template misused a value: %v", cause)
	}
}

// step charges for one iteration or call.
func (r *run) step() {
	if r.steps--; r.steps < 0 {
		fail("%w: it loops or recurses too often", ErrLimit)
	}
	r.unchecked += 1 << 10
	r.charge(0, 0)
}

// charge accounts for count things of the given size, before they are made or read.
func (r *run) charge(count, size int) {
	if count > 0 && size > r.bytes/count {
		fail("%w: it handles too much text", ErrLimit)
	}
	cost := max(count, 0) * max(size, 0)
	r.bytes -= cost
	if r.unchecked += cost + 1; r.unchecked < 1<<16 {
		return
	}
	r.unchecked = 0
	if err := r.ctx.Err(); err != nil {
		panic(failure{err})
	}
	if time.Now().After(r.deadline) {
		fail("%w: it takes more than %v", ErrLimit, maxDuration)
	}
}

// flat charges for a value without what it contains.
func (r *run) flat(v value) value {
	switch {
	case v.IsString():
		r.charge(1, len(v.AsString()))
	case v.IsList():
		r.charge(v.AsList().Len(), valueBytes)
	case v.IsDict():
		r.charge(v.AsDict().Len(), 2*valueBytes)
	}
	return v
}

// weigh charges for a value and all that it contains, and counts those values. After it,
// the value is safe to print or compare: it has no cycle, and sharing does not hide its size.
func (r *run) weigh(v value, depth int) int {
	if depth > maxValueDepth {
		fail("%w: a value contains itself or is nested too deeply", ErrLimit)
	}
	count := 1
	if r.flat(v); v.IsList() {
		for _, item := range v.AsList().Items {
			count += r.weigh(item, depth+1)
		}
	} else if v.IsDict() {
		for key, item := range v.AsDict().Data {
			r.charge(1, len(key))
			count += r.weigh(item, depth+1)
		}
	}
	return count
}

func (r *run) weighCall(c call) {
	for _, v := range c.args {
		r.weigh(v, 0)
	}
	for _, v := range c.named {
		r.weigh(v, 0)
	}
}

// call holds the arguments of a helper, filter or method.
type call struct {
	args  []value
	named kwargs
}

// arg returns the argument with that position or name, or an undefined value.
func (c call) arg(i int, name string) value {
	if i < len(c.args) {
		return c.args[i]
	}
	return c.named[name]
}

// from drops the first n positional arguments.
func (c call) from(n int) call { return call{c.args[min(n, len(c.args)):], c.named} }

func given(v value) bool { return !v.IsUndefined() && !v.IsNone() }

func integer(v value, absent int) int {
	switch {
	case v.IsInt():
		return int(v.AsInt())
	case given(v):
		fail("an integer is needed")
	}
	return absent
}
