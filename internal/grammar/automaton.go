package grammar

import (
	"errors"
	"slices"
	"strings"
	"unicode"
)

// maxStates bounds the automaton of one pattern or numeric range.
const maxStates = 8192

var (
	errTooManyStates = errors.New("it takes too large a grammar")
	errNoText        = errors.New("no value satisfies it")
)

// machine is a deterministic automaton. Its grammar leaves llama.cpp one reading of any text.
type machine[S comparable] struct {
	start S
	// alphabet holds the sets of characters that step cannot tell apart.
	alphabet []charset
	step     func(S, rune) (S, bool)
	// exit returns what follows if the text may end in this state.
	exit func(S) (string, bool)
	// spell writes a set of characters, or "" if none of them can be written.
	spell func(charset) string
}

type edge struct {
	chars string
	to    int
}

// write adds a rule for each state from which an exit can be reached.
func (m machine[S]) write(b *Builder) (string, error) {
	states, edges, err := m.explore(b)
	if err != nil {
		return "", err
	}
	sources := make([][]int, len(states))
	var live []int
	for from, state := range states {
		for _, e := range edges[from] {
			sources[e.to] = append(sources[e.to], from)
		}
		if _, ok := m.exit(state); ok {
			live = append(live, from)
		}
	}
	names := make([]string, len(states))
	for i := 0; i < len(live); i++ {
		if names[live[i]] == "" {
			names[live[i]] = b.reserve()
			live = append(live, sources[live[i]]...)
		}
	}
	if names[0] == "" {
		return "", errNoText
	}
	for from, name := range names {
		var options []string
		for _, e := range edges[from] {
			if names[e.to] != "" {
				options = append(options, e.chars+" "+names[e.to])
			}
		}
		if next, ok := m.exit(states[from]); ok {
			options = append(options, next)
		}
		if name != "" {
			b.define(name, options...)
		}
	}
	return names[0], nil
}

func (m machine[S]) explore(b *Builder) (states []S, edges [][]edge, err error) {
	states = []S{m.start}
	ids := map[S]int{m.start: 0}
	for from := 0; from < len(states); from++ {
		if len(states) > maxStates || !b.spend(len(m.alphabet)) {
			return nil, nil, errTooManyStates
		}
		var targets []S
		spans := map[S][]span{}
		for _, chars := range m.alphabet {
			if next, ok := m.step(states[from], chars[0].lo); ok {
				if spans[next] == nil {
					targets = append(targets, next)
				}
				spans[next] = append(spans[next], chars...)
			}
		}
		var out []edge
		for _, next := range targets {
			b.spend(len(spans[next]))
			chars := m.spell(charsetOf(spans[next]...))
			if chars == "" {
				continue
			}
			if _, known := ids[next]; !known {
				ids[next], states = len(states), append(states, next)
			}
			out = append(out, edge{chars, ids[next]})
		}
		edges = append(edges, out)
	}
	return states, edges, nil
}

// partition cuts the characters into classes that none of the sets splits.
func partition(sets []charset) []charset {
	cuts := []rune{1, unicode.MaxRune + 1}
	for _, set := range sets {
		for _, s := range set {
			cuts = append(cuts, max(1, s.lo), s.hi+1)
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	var classes []charset
	index := map[string]int{}
	for i, lo := range cuts[:len(cuts)-1] {
		members := make([]byte, len(sets))
		for k, set := range sets {
			if set.has(lo) {
				members[k] = 1
			}
		}
		k, known := index[string(members)]
		if !known {
			k, classes = len(classes), append(classes, nil)
			index[string(members)] = k
		}
		classes[k] = append(classes[k], span{lo, cuts[i+1] - 1})
	}
	return classes
}

func singletons(chars string) []charset {
	var sets []charset
	for _, r := range chars {
		sets = append(sets, charset{{r, r}})
	}
	return sets
}

// Through matches any text up to and including the first occurrence of marker.
func (b *Builder) Through(marker string) string {
	return b.once("through "+marker, func(string) string { return b.scan(marker, "", false) })
}

// FreeUntil matches any text that lacks marker, or in which the first marker is followed by then.
func (b *Builder) FreeUntil(marker, then string) string { return b.scan(marker, then, true) }

// scan's state is the longest beginning of marker with which the text ends.
func (b *Builder) scan(marker, then string, mayEnd bool) string {
	// A marker's few states cannot fail, whatever the schemas have spent.
	defer func(effort int) { b.effort = effort }(b.effort)
	b.effort = 0
	name, _ := machine[string]{
		alphabet: partition(singletons(marker)),
		step: func(seen string, r rune) (string, bool) {
			next := seen + string(r)
			for !strings.HasPrefix(marker, next) {
				next = next[1:]
			}
			return next, seen != marker
		},
		exit: func(seen string) (string, bool) {
			if seen == marker {
				return then, true
			}
			return "", mayEnd
		},
		spell: charset.String,
	}.write(b)
	return name
}
