package kvcache

import "slices"

// Branch is a run of cached tokens, and what continues it.
type Branch struct {
	Start, Length int
	// Head is its first few tokens.
	Head []Token
	// Sequences counts those that include it. Held says that a request or a pin is among them.
	Sequences   int
	Held        bool
	Checkpoints int
	Children    []Branch
}

const headTokens = 24

// Outline copies the shape of a tenant's tree.
func (t *Tree) Outline(tenant string) []Branch {
	if root := t.roots[tenant]; root != nil {
		return root.outline()
	}
	return nil
}

func (n *node) outline() []Branch {
	var branches []Branch
	for _, c := range n.children {
		branches = append(branches, Branch{
			Start: c.start, Length: len(c.tokens), Head: slices.Clone(c.tokens[:min(len(c.tokens), headTokens)]),
			Sequences: c.through, Held: c.holds > 0, Checkpoints: len(c.checkpoints), Children: c.outline(),
		})
	}
	return branches
}
