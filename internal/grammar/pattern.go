package grammar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

const (
	maxPatternBytes = 4096
	maxPatternSteps = 20_000
)

// jsEscape finds the \uHHHH of ECMAScript, which Go writes as \x{HHHH}.
var jsEscape = regexp.MustCompile(`\\u[0-9a-fA-F]{4}|\\.`)

func goSyntax(pattern string) string {
	return jsEscape.ReplaceAllStringFunc(pattern, func(escape string) string {
		if len(escape) == len(`\u0000`) {
			return `\x{` + escape[2:] + `}`
		}
		return escape
	})
}

// patterns runs several regular expressions over one text. Like JSON Schema's, they may match anywhere in it.
type patterns struct {
	builder *Builder
	// The programs lie end to end in code.
	code   []syntax.Inst
	starts []uint32
	sets   []charset
}

func compilePatterns(b *Builder, sources []string) (*patterns, error) {
	p := &patterns{builder: b}
	distinct := map[*rune]bool{}
	for _, source := range sources {
		if len(source) > maxPatternBytes {
			return nil, fmt.Errorf("it is longer than %d bytes", maxPatternBytes)
		}
		tree, err := syntax.Parse(`(?s:.*)(?:`+goSyntax(source)+`)(?s:.*)`, syntax.Perl)
		if err != nil {
			return nil, errors.New("it is malformed, or uses lookaround or backreferences")
		}
		program, err := syntax.Compile(tree.Simplify())
		if err != nil || !b.spend(len(program.Inst)) || len(p.code)+len(program.Inst) > maxPatternSteps {
			return nil, errTooManyStates
		}
		base := uint32(len(p.code))
		p.starts = append(p.starts, base+uint32(program.Start))
		for _, inst := range program.Inst {
			inst.Out += base
			switch inst.Op {
			case syntax.InstAlt, syntax.InstAltMatch:
				inst.Arg += base
			case syntax.InstEmptyWidth:
				if syntax.EmptyOp(inst.Arg)&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
					return nil, errors.New("it uses word or line boundaries")
				}
			}
			// The copies that a counted repetition makes share their runes.
			if consumes(&inst) && len(inst.Rune) > 0 && !distinct[&inst.Rune[0]] {
				distinct[&inst.Rune[0]], p.sets = true, append(p.sets, charsOf(&inst))
				b.spend(len(inst.Rune))
			}
			p.code = append(p.code, inst)
		}
	}
	return p, nil
}

func consumes(inst *syntax.Inst) bool { return inst.Op >= syntax.InstRune }

func charsOf(inst *syntax.Inst) charset {
	var spans []span
	if len(inst.Rune) == 1 {
		first := inst.Rune[0]
		spans = append(spans, span{first, first})
		for r := unicode.SimpleFold(first); r != first && inst.MatchRune(r); r = unicode.SimpleFold(r) {
			spans = append(spans, span{r, r})
		}
	}
	for i := 0; i+1 < len(inst.Rune); i += 2 {
		spans = append(spans, span{inst.Rune[i], inst.Rune[i+1]})
	}
	return charsetOf(spans...)
}

// threads is a sorted set of instructions, two bytes each, so that it can be a map key.
type threads string

func (t threads) list() []uint32 {
	pcs := make([]uint32, len(t)/2)
	for i := range pcs {
		pcs[i] = uint32(t[2*i])<<8 | uint32(t[2*i+1])
	}
	return pcs
}

// follow runs the given instructions until each waits for a character or for the end, or has matched.
func (p *patterns) follow(todo []uint32, at syntax.EmptyOp) threads {
	var waiting []uint32
	seen := map[uint32]bool{}
	for i := 0; i < len(todo); i++ {
		pc := todo[i]
		if seen[pc] {
			continue
		}
		seen[pc] = true
		switch inst := &p.code[pc]; {
		case inst.Op == syntax.InstAlt || inst.Op == syntax.InstAltMatch:
			todo = append(todo, inst.Out, inst.Arg)
		case consumes(inst) || inst.Op == syntax.InstMatch:
			waiting = append(waiting, pc)
		case inst.Op == syntax.InstFail:
		case inst.Op != syntax.InstEmptyWidth || syntax.EmptyOp(inst.Arg)&^at == 0:
			todo = append(todo, inst.Out)
		case syntax.EmptyOp(inst.Arg) == syntax.EmptyEndText:
			waiting = append(waiting, pc)
		}
	}
	p.builder.spend(len(todo))
	slices.Sort(waiting)
	var key []byte
	for _, pc := range waiting {
		key = binary.BigEndian.AppendUint16(key, uint16(pc))
	}
	return threads(key)
}

func (p *patterns) start() threads { return p.follow(slices.Clone(p.starts), syntax.EmptyBeginText) }

func (p *patterns) step(t threads, r rune) threads {
	var next []uint32
	p.builder.spend(len(t) / 8)
	for _, pc := range t.list() {
		if inst := &p.code[pc]; consumes(inst) && inst.MatchRune(r) {
			next = append(next, inst.Out)
		}
	}
	return p.follow(next, 0)
}

func (p *patterns) matched(t threads) bool {
	matches := 0
	for _, pc := range p.follow(t.list(), syntax.EmptyEndText).list() {
		if p.code[pc].Op == syntax.InstMatch {
			matches++
		}
	}
	return matches == len(p.starts)
}

func (p *patterns) admit(text string) bool {
	t := p.start()
	for _, r := range text {
		if t = p.step(t, r); !p.builder.spend(1) {
			return false
		}
	}
	return p.matched(t)
}

// write matches the strings of lo to hi characters that satisfy every pattern.
func (p *patterns) write(lo, hi int, q quoting) (string, error) {
	type state struct {
		threads
		length int
	}
	return machine[state]{
		start:    state{threads: p.start()},
		alphabet: partition(p.sets),
		step: func(s state, r rune) (state, bool) {
			next := state{p.step(s.threads, r), s.length + 1}
			if hi > maxCount {
				next.length = min(next.length, lo)
			}
			return next, next.length <= hi
		},
		exit:  func(s state) (string, bool) { return Literal(q.close), s.length >= lo && p.matched(s.threads) },
		spell: func(chars charset) string { return q.spell(p.builder, chars) },
	}.write(p.builder)
}

const (
	datePattern = `\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)` +
		`|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29`
	clockPattern = `([01]\d|2[0-3]):[0-5]\d`
	timePattern  = clockPattern + `:[0-5]\d(\.\d{1,9})?(Z|[-+]` + clockPattern + `)`
	bytePattern  = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	labelPattern = `[a-zA-Z0-9]([a-zA-Z0-9-]{0,30}[a-zA-Z0-9])?`
	pathPattern  = `([\w.~!$&'()*+,;=:@/?-]|%[0-9A-F]{2})*`
	spanPattern  = `T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S)`
)

// formats holds a pattern for each format that is enforced. Others are annotations, as the standard has it.
var formats = map[string]string{
	"date":      datePattern,
	"time":      timePattern,
	"date-time": `(` + datePattern + `)T` + timePattern,
	"duration": `P(\d{1,9}W|` + spanPattern +
		`|(\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D)(` + spanPattern + `)?)`,
	"uuid":     `[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`,
	"ipv4":     bytePattern + `(\.` + bytePattern + `){3}`,
	"ipv6":     ipv6Pattern(),
	"hostname": labelPattern + `(\.` + labelPattern + `){0,5}`,
	"email":    `[\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@` + labelPattern + `(\.` + labelPattern + `){1,4}`,
	"uri": `[a-z][a-z0-9+.-]{0,15}:(//` + labelPattern + `(\.` + labelPattern + `){0,5}(:\d{1,4})?` +
		`([/?]` + pathPattern + `)?|\w` + pathPattern + `)(#` + pathPattern + `)?`,
}

func ipv6Pattern() string {
	groups := func(lo, hi int) string { return fmt.Sprintf(`[0-9a-f]{1,4}(:[0-9a-f]{1,4}){%d,%d}`, lo-1, hi-1) }
	options := []string{groups(8, 8), `::(` + groups(1, 7) + `)?`, groups(7, 7) + `::`}
	for before := 1; before < 7; before++ {
		options = append(options, groups(before, before)+`::(`+groups(1, 7-before)+`)?`)
	}
	return strings.Join(options, "|")
}
