package grammar

import "slices"

// searchEffort bounds the search for ambiguity, beside a share for each element of the grammar.
const searchEffort = 1_500_000

// site is the top of a stack, deep enough to tell one use of a shared rule from another.
type site [3]int32

// search looks for a text that makes llama.cpp's stacks multiply. Ambiguity is undecidable, so it
// is a bounded search and no proof: from every rule, it extends the texts that leave more stacks at
// some site than any text before them, those with the most stacks at one place first.
type search struct {
	*matcher
	record  map[site]int
	queue   [maxReadings + 1][][]stack
	highest int
	budget  int
	blamed  int
	atPlace []int // scratch space for consider
}

func checkAmbiguity(p *program) error {
	m := newMatcher(p)
	s := &search{matcher: m, record: map[site]int{}, atPlace: make([]int, len(m.places)),
		budget: searchEffort + 8*len(m.places), blamed: -1}
	for id := 0; id < len(p.rules) && s.running(); id++ {
		if !p.rules[id].echo {
			s.consider(m.start(m.starts[id]...), id)
		}
	}
	for i := 0; i < len(m.places) && s.running(); i++ {
		if m.places[i].chars == nil && !m.places[i].last && m.places[i].original == int32(i) {
			s.consider(m.start(int32(i+1)), m.places[i].owner)
		}
	}
	for s.highest > 0 && s.running() {
		waiting := s.queue[s.highest]
		if len(waiting) == 0 {
			s.highest--
			continue
		}
		s.queue[s.highest] = waiting[1:]
		s.extend(waiting[0])
	}
	if s.blamed >= 0 {
		return &ruleError{p.rules[s.blamed].name, faultAmbiguous}
	}
	return nil
}

func (s *search) running() bool { return s.budget > 0 && s.blamed < 0 }

// extend tries the low end of every span, since any overlap of spans holds one of those.
func (s *search) extend(stacks []stack) {
	var chars []rune
	owner := 0
	for _, st := range stacks {
		owner = s.top(st).owner
		for _, sp := range s.top(st).chars {
			chars = append(chars, sp.lo)
		}
	}
	s.budget -= len(chars)
	slices.Sort(chars)
	for _, r := range slices.Compact(chars) {
		if !s.running() {
			return
		}
		s.budget -= len(stacks) / 4
		s.consider(s.accept(stacks, r), owner)
	}
}

func (s *search) consider(stacks []stack, owner int) {
	s.budget -= s.effort
	stacks = slices.DeleteFunc(stacks, func(st stack) bool { return st == 0 })
	for _, st := range stacks {
		s.atPlace[s.frames[st].place]++
	}
	readings, novel := 0, false
	for _, st := range stacks {
		count := s.atPlace[s.frames[st].place]
		readings = max(readings, count)
		if at := s.site(st); count > s.record[at] {
			s.record[at], novel = count, true
		}
	}
	for _, st := range stacks {
		s.atPlace[s.frames[st].place] = 0
	}
	switch {
	case s.overrun || len(stacks) > maxStacks || readings > maxReadings:
		s.blamed = s.caller(stacks, owner)
	case novel:
		s.queue[readings] = append(s.queue[readings], stacks)
		s.highest = max(s.highest, readings)
	}
}

func (s *search) site(st stack) site {
	at := site{-1, -1, -1}
	for i := 0; i < len(at) && st != 0; i++ {
		at[i], st = s.top(st).original, s.frames[st].below
	}
	return at
}

// caller is the outermost rule of some stack, which says more than a shared rule at its top.
func (s *search) caller(stacks []stack, fallback int) int {
	if len(stacks) > 0 {
		for st := stacks[0]; st != 0; st = s.frames[st].below {
			fallback = s.top(st).owner
		}
	}
	return fallback
}
