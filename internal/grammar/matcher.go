package grammar

import (
	"errors"
	"fmt"
	"slices"
)

// place is an element of a flattened program.
type place struct {
	element
	owner int  // the rule that it is in
	last  bool // nothing follows it in its option
	// original is the place itself or, in an echo, the one that it repeats.
	original int32
}

// stack is an index into matcher.frames. Equal stacks have equal indexes, and 0 is the empty one.
type stack int32

type frame struct {
	place int32
	below stack
}

// matcher follows a text as llama.cpp does: with one stack for each way of reading it.
type matcher struct {
	places []place
	starts [][]int32 // each rule's options; -1 for an empty one
	frames []frame
	stacks map[frame]stack

	// What the current step has found. stamps[s] == step marks a member of found.
	found  []stack
	stamps []int
	step   int
	// effort counts the current step's calls, and overrun is set if they pass the limits.
	effort  int
	overrun bool
}

func newMatcher(p *program) *matcher {
	m := &matcher{starts: make([][]int32, len(p.rules)), frames: []frame{{}}, stamps: []int{0}, stacks: map[frame]stack{}}
	for id, r := range p.rules {
		for _, option := range r.options {
			start := int32(len(m.places))
			if len(option) == 0 {
				start = -1
			}
			m.starts[id] = append(m.starts[id], start)
			for i, e := range option {
				original := int32(len(m.places))
				if r.echo {
					original = m.places[len(m.places)-len(option)].original
				}
				m.places = append(m.places, place{e, id, i == len(option)-1, original})
			}
		}
	}
	return m
}

func (m *matcher) push(below stack, place int32) stack {
	if place < 0 {
		return below
	}
	f := frame{place, below}
	s, known := m.stacks[f]
	if !known {
		s = stack(len(m.frames))
		m.frames, m.stamps, m.stacks[f] = append(m.frames, f), append(m.stamps, 0), s
	}
	return s
}

func (m *matcher) top(s stack) *place { return &m.places[m.frames[s].place] }

// past is s once its top element has been matched.
func (m *matcher) past(s stack) stack {
	f := m.frames[s]
	if m.top(s).last {
		return f.below
	}
	return m.push(f.below, f.place+1)
}

// expand enters rules until s waits for a character or is empty.
func (m *matcher) expand(s stack, depth int) {
	m.effort++
	switch {
	case m.effort > 4*maxFanOut || depth > 2*maxDescent:
		m.overrun = true
	case s != 0 && m.top(s).chars == nil:
		rest := m.past(s)
		for _, start := range m.starts[m.top(s).rule] {
			m.expand(m.push(rest, start), depth+1)
		}
	case m.stamps[s] != m.step:
		m.stamps[s] = m.step
		m.found = append(m.found, s)
	}
}

func (m *matcher) begin() { m.found, m.effort, m.step = nil, 0, m.step+1 }

// start returns the stacks that wait at the given places.
func (m *matcher) start(places ...int32) []stack {
	m.begin()
	for _, place := range places {
		m.expand(m.push(0, place), 0)
	}
	return m.found
}

// accept returns the stacks that are left after r.
func (m *matcher) accept(stacks []stack, r rune) []stack {
	m.begin()
	for _, s := range stacks {
		if s != 0 && m.top(s).chars.has(r) {
			m.expand(m.past(s), 0)
		}
	}
	return m.found
}

// Match reports why text is not in the language of a grammar, or nil if it is.
func Match(gbnf, text string) error {
	if err := Check(gbnf); err != nil {
		return err
	}
	p, _ := parse(gbnf)
	m := newMatcher(p)
	stacks := m.start(m.starts[p.ids["root"]]...)
	for i, r := range text {
		if stacks = m.accept(stacks, r); len(stacks) == 0 {
			return fmt.Errorf("the grammar does not allow %.20q at byte %d", text[i:], i)
		}
	}
	if !slices.Contains(stacks, 0) {
		return errors.New("the text ends before the grammar does")
	}
	return nil
}
