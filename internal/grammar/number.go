package grammar

import (
	"cmp"
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
	"strings"
)

// Numbers are kept short so that a model cannot write digits for ever.
const (
	wholeDigits    = 19
	fractionDigits = 17
)

// limit is one end of a range.
type limit struct {
	value     *big.Rat
	exclusive bool
	// The digits of the value's magnitude, on either side of the point.
	whole, fraction string
}

func newLimit(value *big.Rat, exclusive bool) *limit {
	places, _ := value.FloatPrec()
	whole, fraction, _ := strings.Cut(new(big.Rat).Abs(value).FloatString(places), ".")
	return &limit{value, exclusive, whole, fraction}
}

// rational reads a JSON number, unless it is outside the range of a float64.
func rational(v any) (*big.Rat, bool) {
	text, _ := v.(json.Number)
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil || len(text) > 400 {
		return nil, false
	}
	if f == 0 {
		return new(big.Rat), true
	}
	return new(big.Rat).SetString(string(text))
}

// numberRange is what a schema says about a number.
type numberRange struct {
	// ends are the lower and the upper limit; nil is none.
	ends  [2]*limit
	steps []*big.Rat
}

// within reports whether a number that compares so with an end is inside it.
func (n *numberRange) within(end, order int) bool {
	return order == 1-2*end || order == 0 && !n.ends[end].exclusive
}

func (n *numberRange) narrow(end int, v any, exclusive bool) {
	value, ok := rational(v)
	if ok && (n.ends[end] == nil || n.within(end, value.Cmp(n.ends[end].value))) {
		n.ends[end] = newLimit(value, exclusive)
	}
}

func rangeOf(all conjunction) *numberRange {
	n := &numberRange{}
	for _, p := range all {
		// Draft 4 writes the exclusive keywords as flags.
		n.narrow(0, p.Get("minimum"), p.Get("exclusiveMinimum") == true)
		n.narrow(1, p.Get("maximum"), p.Get("exclusiveMaximum") == true)
		n.narrow(0, p.Get("exclusiveMinimum"), true)
		n.narrow(1, p.Get("exclusiveMaximum"), true)
		if step, ok := rational(p.Get("multipleOf")); ok && step.Sign() > 0 {
			n.steps = append(n.steps, step)
		}
	}
	return n
}

func (n *numberRange) admits(value *big.Rat) bool {
	for end, l := range n.ends {
		if l != nil && !n.within(end, value.Cmp(l.value)) {
			return false
		}
	}
	for _, step := range n.steps {
		if !new(big.Rat).Quo(value, step).IsInt() {
			return false
		}
	}
	return true
}

func (c *compiler) number(all conjunction, integer bool) (string, error) {
	n := rangeOf(all)
	if n.ends == [2]*limit{} && n.steps == nil {
		return c.anyNumber(integer), nil
	}
	name, err := n.write(c.Builder, integer)
	if errors.Is(err, errTooManyStates) && n.steps != nil {
		if err = c.unsupported(all.path(), "multipleOf", err); err != nil {
			return "", err
		}
		n.steps = nil
		name, err = n.write(c.Builder, integer)
	}
	if err != nil {
		return "", &schemaError{all.path(), "its numeric bounds cannot be met: " + err.Error(), errors.Is(err, errNoText)}
	}
	return name, nil
}

func (b *Builder) anyNumber(integer bool) string {
	whole := b.Either(`"-"? ("0" | [1-9] [0-9]{0,18})`)
	if integer {
		return whole
	}
	return b.Either(whole + ` ("." [0-9]{1,17})? ([eE] [-+]? [0-9]{1,2})?`)
}

// numeral is the state of a number that is being read.
type numeral struct {
	negative, nonzero, point bool
	whole, fraction          int    // digits read
	order                    [2]int // how those digits compare with each end's
	remainder                int64  // of the digits, taken as one integer
}

// numerals reads numbers without exponents. With steps, a number times 10^places is a multiple of modulus.
type numerals struct {
	*numberRange
	maxWhole, maxFraction int
	places                int
	modulus               int64
}

func (n *numberRange) write(b *Builder, integer bool) (string, error) {
	r := numerals{numberRange: n, maxWhole: wholeDigits, maxFraction: fractionDigits, modulus: 1}
	for _, l := range n.ends {
		if l != nil {
			r.maxWhole, r.maxFraction = max(r.maxWhole, len(l.whole)+1), max(r.maxFraction, len(l.fraction)+1)
		}
	}
	if n.steps != nil {
		step := newLimit(n.steps[0], false)
		modulus, err := strconv.ParseInt(step.whole+step.fraction, 10, 32)
		if err != nil || len(n.steps) > 1 {
			return "", errTooManyStates
		}
		r.places, r.maxFraction, r.modulus = len(step.fraction), len(step.fraction), modulus
	}
	if integer {
		r.maxFraction = 0
	}
	return machine[numeral]{alphabet: singletons("-.0123456789"), step: r.step, exit: r.exit, spell: charset.String}.write(b)
}

func (r numerals) step(s numeral, c rune) (numeral, bool) {
	switch {
	case c == '-':
		return numeral{negative: true}, s == numeral{}
	case c == '.':
		return r.passPoint(s), s.whole > 0 && !s.point && r.maxFraction > 0
	case s.point && s.fraction == r.maxFraction, !s.point && (s.whole == r.maxWhole || s.whole > 0 && !s.nonzero):
		return s, false
	}
	for end, l := range r.ends {
		switch {
		case l == nil:
		case s.point:
			s.order[end] = cmp.Or(s.order[end], cmp.Compare(c, digitAt(l.fraction, s.fraction)))
		case s.whole >= len(l.whole):
			s.order[end] = 1
		default:
			s.order[end] = cmp.Or(s.order[end], cmp.Compare(c, digitAt(l.whole, s.whole)))
		}
	}
	if s.point {
		s.fraction++
	} else {
		s.whole++
	}
	s.nonzero = s.nonzero || c != '0'
	s.remainder = (s.remainder*10 + int64(c-'0')) % r.modulus
	return s, true
}

func digitAt(digits string, i int) rune {
	if i < len(digits) {
		return rune(digits[i])
	}
	return '0'
}

// passPoint settles the whole part, where fewer digits mean less, and forgets its length.
func (r numerals) passPoint(s numeral) numeral {
	for end, l := range r.ends {
		if l != nil && s.whole < len(l.whole) {
			s.order[end] = -1
		}
	}
	s.point, s.whole = true, 1
	return s
}

func (r numerals) exit(s numeral) (string, bool) {
	if s.whole == 0 || s.point && s.fraction == 0 || s.negative && !s.nonzero {
		return "", false
	}
	if !s.point {
		s = r.passPoint(s)
	}
	for end, l := range r.ends {
		if l == nil {
			continue
		}
		order := s.order[end]
		if order == 0 && s.fraction < len(l.fraction) {
			order = -1
		}
		if s.negative != (l.value.Sign() < 0) {
			order = 1
		}
		if s.negative {
			order = -order
		}
		if !r.within(end, order) {
			return "", false
		}
	}
	for range r.places - s.fraction {
		s.remainder = s.remainder * 10 % r.modulus
	}
	return "", s.remainder == 0
}
