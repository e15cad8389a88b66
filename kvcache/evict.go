package kvcache

import (
	"cmp"
	"slices"
)

// trimStep is the fewest cells taken off a sequence at a time, so that decoding does not evict at every token.
const trimStep = 32

// Reserve evicts until this many cells are free. It evicts nothing, and reports false, if held cells rule that out.
func (t *Tree) Reserve(cells int) bool {
	if t.usage.Held+cells > t.Cells {
		return false
	}
	for t.usage.Used+cells > t.Cells {
		t.trimTail(t.victim(nil), t.usage.Used+cells-t.Cells)
	}
	return true
}

// Trim evicts until at most this many cells are used, but leaves the most recent Warm sequences alone.
func (t *Tree) Trim(cells, spared int) {
	for t.usage.Used > cells {
		victim := t.victim(nil)
		if victim == nil || victim.keep == Warm && t.warm() <= spared {
			return
		}
		t.trimTail(victim, t.usage.Used-cells)
	}
}

// Idle lists the cached Warm sequences, the most recent first.
func (t *Tree) Idle() []*Sequence {
	list := slices.DeleteFunc(slices.Clone(t.idle), func(s *Sequence) bool { return s.keep != Warm })
	slices.SortFunc(list, func(a, b *Sequence) int { return cmp.Compare(b.lastUsed, a.lastUsed) })
	return list
}

func (t *Tree) warm() (count int) {
	for _, s := range t.idle {
		if s.keep == Warm {
			count++
		}
	}
	return count
}

// victim picks the coldest idle sequence: an Aside one, unless Warm ones crowd them out of sequence ids.
func (t *Tree) victim(except *Sequence) *Sequence {
	first := Aside
	if len(t.free) == 0 && t.warm() > t.Sequences/2 {
		first = Warm
	}
	var victim *Sequence
	for _, s := range t.idle {
		if s != except && (victim == nil || s.keep == victim.keep && s.lastUsed < victim.lastUsed || s.keep == first && victim.keep != first) {
			victim = s
		}
	}
	return victim
}

// trimTail takes cells off the end of one sequence, where they are least likely to be shared again.
func (t *Tree) trimTail(s *Sequence, cells int) {
	own := 0
	for n := s.tip; n != nil && n.through == 1; n = n.parent {
		own += len(n.tokens)
	}
	if cells = max(cells, trimStep); cells < own {
		t.evict(s, len(s.Tokens)-cells)
	} else {
		t.evict(s, 0)
	}
}

func (t *Tree) evict(s *Sequence, length int) {
	if t.Evicting != nil && s.keep == Warm {
		t.Evicting(s)
	}
	before := t.usage.Used
	if length == 0 {
		t.Drop(s)
	} else {
		t.cut(s, length)
	}
	t.usage.Evicted += int64(before - t.usage.Used)
}

// Beside counts the cells of some sequences that another, which may be nil, does not share.
func (t *Tree) Beside(some []*Sequence, other *Sequence) (cells int) {
	seen := map[*node]bool{}
	if other != nil {
		for n := other.tip; n != nil; n = n.parent {
			seen[n] = true
		}
	}
	for _, s := range some {
		for n := s.tip; n != nil && !seen[n]; n = n.parent {
			seen[n] = true
			cells += len(n.tokens)
		}
	}
	return cells
}
