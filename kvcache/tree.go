// Package kvcache knows which tokens the context holds, so that none is computed twice.
//
// A Tree is a radix tree over the sequences in one unified cache. A Disk keeps prefixes across
// evictions and restarts. Neither touches a model, and one goroutine owns a Tree.
package kvcache

import "slices"

// Token is an index into a vocabulary.
type Token = int32

// Memory is the cache that a Tree manages. Sequences are numbered from 0.
type Memory interface {
	// Share gives an empty sequence the first cells of another.
	Share(source, target, length int)
	Truncate(sequence, length int)
}

// Config describes a Tree.
type Config struct {
	Memory           Memory
	Cells, Sequences int
	// CheckpointBytes is the budget for checkpoints. If it is not 0, sequences resume only from one.
	CheckpointBytes int64
	// Evicting, if set, is called before a sequence kept as Warm loses tokens. It must not change the tree.
	Evicting func(*Sequence)
}

// Keep says how a sequence that is no longer needed is cached.
type Keep int

const (
	// Warm is for what is likely to be continued. It replaces sequences that it extends.
	Warm Keep = iota
	// Aside is for one of many short branches. It is evicted first, and leaves its trunk as it was.
	Aside
	// Spent is an Aside that nothing is about to fork from, so it goes before the others.
	Spent
)

// Sequence is a run of tokens from position 0, all of which are in the cache.
type Sequence struct {
	ID     int
	Tenant string
	// Tokens belongs to the tree.
	Tokens []Token

	tip      *node
	held     bool
	keep     Keep
	lastUsed uint64
}

// Tree tracks the cache's sequences. Each is held, by a request or a pin, or else idle and evictable.
type Tree struct {
	Config
	roots       map[string]*node
	free        []int
	idle        []*Sequence
	checkpoints []*Checkpoint
	clock       uint64
	usage       Usage
}

// Usage counts cells, with shared ones counted once.
type Usage struct {
	Used, Held      int
	Evicted         int64
	CheckpointBytes int64
}

// NewTree makes a tree for an empty cache.
func NewTree(c Config) *Tree {
	t := &Tree{Config: c, roots: map[string]*node{}}
	for id := c.Sequences - 1; id >= 0; id-- {
		t.free = append(t.free, id)
	}
	return t
}

// Usage says how full the cache is.
func (t *Tree) Usage() Usage { return t.usage }

// Match is a cached prefix. It is valid until the tree changes.
type Match struct {
	// Length is the number of tokens that need no computing; Held of them are held already.
	Length, Held int
	// Common is at least Length, and more if a checkpoint is lacking.
	Common int
	// Checkpoint must be restored after Fork, if there is one.
	Checkpoint *Checkpoint

	tenant  string
	private bool
	source  *Sequence
}

// Private is the Match for a sequence that no other can share.
func Private() Match { return Match{private: true} }

// Match finds the longest usable prefix of tokens among a tenant's sequences, running or idle.
func (t *Tree) Match(tenant string, tokens []Token) Match {
	m := Match{tenant: tenant}
	root := t.roots[tenant]
	if root == nil {
		return m
	}
	var deepest *node
	root.walk(tokens, func(n *node, agreed int) {
		m.Common = max(m.Common, agreed)
		if t.CheckpointBytes == 0 && (agreed > m.Length || agreed == m.Length && n.holds > 0) {
			deepest, m.Length = n, agreed
		}
		for _, c := range n.checkpoints {
			if c.Position <= agreed && c.Position > m.Length {
				deepest, m.Length, m.Checkpoint = n, c.Position, c
			}
		}
	})
	if deepest != nil {
		m.source = deepest.anySequence()
	}
	for n := deepest; n != nil && m.Held == 0; n = n.parent {
		if n.holds > 0 {
			m.Held = min(n.end(), m.Length)
		}
	}
	return m
}

// Fork starts a held sequence that shares a match's cells. At least two sequences must be unheld.
func (t *Tree) Fork(m Match) *Sequence {
	if len(t.free) == 0 {
		t.evict(t.victim(m.source), 0)
	}
	s := &Sequence{ID: t.free[len(t.free)-1], Tenant: m.tenant, held: true}
	t.free = t.free[:len(t.free)-1]
	switch {
	case m.source != nil:
		t.Memory.Share(m.source.ID, s.ID, m.Length)
		s.Tokens, s.tip = slices.Clone(m.source.Tokens[:m.Length]), m.source.tip.split(m.Length)
	case m.private:
		s.tip = new(node)
	default:
		if t.roots[m.tenant] == nil {
			t.roots[m.tenant] = new(node)
		}
		s.tip = t.roots[m.tenant]
	}
	if m.Checkpoint != nil {
		m.Checkpoint.lastUsed = t.tick()
	}
	s.tip.ends = append(s.tip.ends, s)
	for n := s.tip; n != nil; n = n.parent {
		n.through++
	}
	t.hold(s, 1)
	return s
}

// Extend records that a held sequence has computed more tokens, in cells that Reserve made room for.
func (t *Tree) Extend(s *Sequence, tokens []Token) {
	if len(tokens) == 0 {
		return
	}
	if tip := s.tip; tip.parent == nil || tip.through > 1 {
		s.tip = &node{parent: tip, start: tip.end(), through: 1, holds: 1, ends: []*Sequence{s}}
		tip.children, tip.ends = append(tip.children, s.tip), without(tip.ends, s)
	}
	s.tip.tokens, s.Tokens = append(s.tip.tokens, tokens...), append(s.Tokens, tokens...)
	t.usage.Used += len(tokens)
	t.usage.Held += len(tokens)
}

// Release lets go of a held sequence, and keeps it cached unless another covers it.
func (t *Tree) Release(s *Sequence, keep Keep) {
	root := s.tip
	for root.parent != nil {
		root = root.parent
	}
	if len(s.Tokens) == 0 || root != t.roots[s.Tenant] {
		t.Drop(s)
		return
	}
	t.hold(s, -1)
	s.held, s.keep, s.lastUsed = false, keep, t.tick()
	if keep == Spent {
		s.keep, s.lastUsed = Aside, 0
	}
	t.idle = append(t.idle, s)
	if keep == Warm {
		t.dropCovered(s)
	}
}

// dropCovered drops the idle sequences that s starts with, or s itself if an idle one starts with it.
// With checkpoints only the same cells cover, since a copy may lack them.
func (t *Tree) dropCovered(s *Sequence) {
	var covered []*Sequence
	for _, other := range t.idle {
		common := min(len(s.Tokens), len(other.Tokens))
		if other == s || other.Tenant != s.Tenant || s.Tokens[common-1] != other.Tokens[common-1] || Common(s.Tokens, other.Tokens) < common {
			continue
		}
		switch {
		case common == len(other.Tokens) && (t.CheckpointBytes == 0 || other.tip.through > 1 || common == len(s.Tokens)):
			covered = append(covered, other)
		case other.keep == Warm && common == len(s.Tokens) && (t.CheckpointBytes == 0 || s.tip.through > 1):
			other.lastUsed = s.lastUsed
			t.Drop(s)
			return
		}
	}
	for _, other := range covered {
		t.Drop(other)
	}
}

// Drop removes a sequence, held or not.
func (t *Tree) Drop(s *Sequence) {
	if s.held {
		t.hold(s, -1)
		s.held = false
	}
	t.idle = without(t.idle, s)
	t.cut(s, 0)
	root := s.tip
	root.through--
	if root.ends = without(root.ends, s); root.through == 0 && t.roots[s.Tenant] == root {
		delete(t.roots, s.Tenant)
	}
	s.tip, s.Tokens = nil, nil
	t.free = append(t.free, s.ID)
}

// cut shortens a sequence that is not held, and frees the cells that it alone had.
func (t *Tree) cut(s *Sequence, length int) {
	t.Memory.Truncate(s.ID, length)
	n := s.tip
	s.tip, s.Tokens = n.split(length), s.Tokens[:length]
	n.ends = without(n.ends, s)
	s.tip.ends = append(s.tip.ends, s)
	for n != s.tip {
		parent := n.parent
		if n.through--; n.through == 0 {
			parent.children = without(parent.children, n)
			t.usage.Used -= len(n.tokens)
			for len(n.checkpoints) > 0 {
				t.forget(n.checkpoints[0])
			}
		} else {
			n.merge()
		}
		n = parent
	}
}

func (t *Tree) hold(s *Sequence, change int) {
	for n := s.tip; n != nil; n = n.parent {
		if n.holds += change; n.holds == max(change, 0) {
			t.usage.Held += change * len(n.tokens)
		}
	}
}

func (t *Tree) tick() uint64 {
	t.clock++
	return t.clock
}
