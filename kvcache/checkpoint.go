package kvcache

import (
	"cmp"
	"slices"
)

// Checkpoint is the state that a sliding-window or recurrent model needs to go on from a position.
type Checkpoint struct {
	Position int
	State    []byte

	node     *node
	lastUsed uint64
}

// Checkpoints lists those along a sequence, by position.
func (t *Tree) Checkpoints(s *Sequence) []*Checkpoint {
	var list []*Checkpoint
	for n := s.tip; n != nil; n = n.parent {
		list = append(list, n.checkpoints...)
	}
	slices.SortFunc(list, func(a, b *Checkpoint) int { return a.Position - b.Position })
	return list
}

// Checkpoint keeps what save returns as the state at a position of a sequence, unless there is one
// already. The least recently used give way to it.
func (t *Tree) Checkpoint(s *Sequence, position int, save func() []byte) {
	if position < 1 || position > len(s.Tokens) {
		return
	}
	n := s.tip
	for n.start >= position {
		n = n.parent
	}
	if slices.ContainsFunc(n.checkpoints, func(c *Checkpoint) bool { return c.Position == position }) {
		return
	}
	c := &Checkpoint{Position: position, State: save(), node: n, lastUsed: t.tick()}
	n.checkpoints, t.checkpoints = append(n.checkpoints, c), append(t.checkpoints, c)
	t.usage.CheckpointBytes += int64(len(c.State))
	// Those that a request or a pin rests on go last.
	for t.usage.CheckpointBytes > t.CheckpointBytes {
		t.forget(slices.MinFunc(t.checkpoints, func(a, b *Checkpoint) int {
			return cmp.Or(min(a.node.holds, 1)-min(b.node.holds, 1), cmp.Compare(a.lastUsed, b.lastUsed))
		}))
	}
}

func (t *Tree) forget(c *Checkpoint) {
	c.node.checkpoints, t.checkpoints = without(c.node.checkpoints, c), without(t.checkpoints, c)
	t.usage.CheckpointBytes -= int64(len(c.State))
}
