package kvcache

import "slices"

// A node is a run of cells. Sibling nodes may start alike: the tree shows which cells are really
// shared, and sequences that computed the same tokens apart share none.
type node struct {
	parent   *node
	children []*node
	start    int
	tokens   []Token
	// through counts the sequences that include the node, and holds those that cannot be evicted.
	through, holds int
	// ends lists the sequences whose last token is the node's. Every leaf has one.
	ends        []*Sequence
	checkpoints []*Checkpoint
}

func (n *node) end() int { return n.start + len(n.tokens) }

// split makes position a boundary, and returns the node that ends there. n keeps its later part.
func (n *node) split(position int) *node {
	for n.parent != nil && n.start >= position {
		n = n.parent
	}
	if n.end() == position {
		return n
	}
	cut := position - n.start
	head := &node{parent: n.parent, children: []*node{n}, start: n.start, tokens: slices.Clone(n.tokens[:cut]), through: n.through, holds: n.holds}
	n.parent.children[slices.Index(n.parent.children, n)] = head
	n.parent, n.start, n.tokens = head, position, n.tokens[cut:]
	n.checkpoints = slices.DeleteFunc(n.checkpoints, func(c *Checkpoint) bool {
		if c.Position <= position {
			head.checkpoints, c.node = append(head.checkpoints, c), head
		}
		return c.Position <= position
	})
	return head
}

// merge joins n to its only child, if nothing ends between them.
func (n *node) merge() {
	if n.parent == nil || len(n.children) != 1 || len(n.ends) > 0 {
		return
	}
	child := n.children[0]
	child.parent, child.start, child.tokens = n.parent, n.start, append(n.tokens, child.tokens...)
	for _, c := range n.checkpoints {
		child.checkpoints, c.node = append(child.checkpoints, c), child
	}
	n.parent.children[slices.Index(n.parent.children, n)] = child
}

// anySequence returns a sequence that includes the node.
func (n *node) anySequence() *Sequence {
	for len(n.ends) == 0 {
		n = n.children[0]
	}
	return n.ends[0]
}

// walk visits every node below n that agrees with tokens at its start, with the position at which the
// agreement ends. Parents come before their children.
func (n *node) walk(tokens []Token, visit func(n *node, agreed int)) {
	for _, child := range n.children {
		if common := Common(child.tokens, tokens[child.start:]); common > 0 {
			visit(child, child.start+common)
			if common == len(child.tokens) {
				child.walk(tokens, visit)
			}
		}
	}
}

// Common is the length of the prefix that a and b share.
func Common(a, b []Token) int {
	n := min(len(a), len(b))
	for i, token := range a[:n] {
		if token != b[i] {
			return i
		}
	}
	return n
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
