package kvcache

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// cell is one computed token, with all that went into it.
type cell struct {
	tenant string
	prefix []Token
}

// world drives a Tree beside a naive model of the cache: for each sequence id, a list of cells.
type world struct {
	*testing.T
	tree   *Tree
	random *rand.Rand
	cells  [][]*cell
	// live has every sequence that was ever made, and whether it is private.
	live map[*Sequence]bool
	held []*Sequence
}

func (w *world) Share(source, target, length int) {
	if len(w.cells[target]) > 0 {
		w.Fatalf("sequence %d is shared into, but is not empty", target)
	}
	w.cells[target] = slices.Clone(w.cells[source][:length:len(w.cells[source])])
}

func (w *world) Truncate(sequence, length int) { w.cells[sequence] = w.cells[sequence][:length] }

func (w *world) tokens(n int) (tokens []Token) {
	for range n {
		tokens = append(tokens, Token(w.random.IntN(8)/7))
	}
	return tokens
}

func stateAt(tenant string, tokens []Token) []byte { return fmt.Append(nil, tenant, tokens) }

func (w *world) fork() {
	tenant, tokens := []string{"", "a"}[w.random.IntN(2)], w.tokens(w.random.IntN(60))
	m, longest, resumable := w.tree.Match(tenant, tokens), 0, 0
	for s, private := range w.live {
		if s.Tenant == tenant && !private {
			common := Common(s.Tokens, tokens)
			longest = max(longest, common)
			for _, c := range w.tree.Checkpoints(s) {
				if c.Position <= common {
					resumable = max(resumable, c.Position)
				}
			}
		}
	}
	if w.tree.CheckpointBytes == 0 {
		resumable = longest
	} else if resumable > 0 && !slices.Equal(m.Checkpoint.State, stateAt(tenant, tokens[:resumable])) {
		w.Fatalf("the checkpoint for %v is %s", tokens, m.Checkpoint.State)
	}
	if m.Common != longest || m.Length != resumable {
		w.Fatalf("matched %+v; a search finds %d in common and %d usable", m, longest, resumable)
	}
	if w.random.IntN(8) == 0 {
		m, tenant = Private(), ""
	}
	before := w.tree.Usage().Held
	s := w.tree.Fork(m)
	if !slices.Equal(s.Tokens, tokens[:m.Length]) || s.Tenant != tenant || w.tree.Usage().Held != before+m.Length-m.Held {
		w.Fatalf("%+v forked into %+v, and held cells went from %d to %d", m, s, before, w.tree.Usage().Held)
	}
	w.live[s], w.held = m.private, append(w.held, s)
}

func (w *world) extend(s *Sequence) {
	tokens := w.tokens(w.random.IntN(40))
	fits := w.tree.Usage().Held+len(tokens) <= w.tree.Cells
	if w.tree.Reserve(len(tokens)) != fits {
		w.Fatalf("reserving %d cells beside %+v", len(tokens), w.tree.Usage())
	}
	if !fits {
		return
	}
	start := len(s.Tokens)
	w.tree.Extend(s, tokens)
	for position := start; position < len(s.Tokens); position++ {
		w.cells[s.ID] = append(w.cells[s.ID], &cell{s.Tenant, slices.Clone(s.Tokens[:position+1])})
	}
	if position := w.random.IntN(len(s.Tokens) + 1); w.tree.CheckpointBytes > 0 {
		w.tree.Checkpoint(s, position, func() []byte { return stateAt(s.Tenant, s.Tokens[:position]) })
	}
}

func (w *world) step() {
	action := w.random.IntN(10)
	if len(w.held) == 0 || action < 3 && len(w.held) <= w.tree.Sequences-2 {
		w.fork()
		return
	}
	switch s := w.held[w.random.IntN(len(w.held))]; {
	case action < 6:
		w.extend(s)
	case action < 9:
		w.held = without(w.held, s)
		w.tree.Release(s, Keep(w.random.IntN(3)))
	case w.random.IntN(2) == 0:
		w.held = without(w.held, s)
		w.tree.Drop(s)
	default:
		w.tree.Trim(w.random.IntN(w.tree.Cells), w.random.IntN(2))
	}
}

func (w *world) check() {
	used, held, total := map[*cell]bool{}, map[*cell]bool{}, 0
	for s := range w.live {
		if s.tip == nil {
			delete(w.live, s)
			continue
		}
		cells := w.cells[s.ID]
		if n := len(cells); n != len(s.Tokens) || n > 0 && !slices.Equal(cells[n-1].prefix, s.Tokens) {
			w.Fatalf("sequence %d has %d cells for %v", s.ID, n, s.Tokens)
		}
		total += len(cells)
		for _, c := range cells {
			if used[c] = true; s.held {
				held[c] = true
			}
			if c.tenant != s.Tenant {
				w.Fatalf("tenant %q has a cell of %q", s.Tenant, c.tenant)
			}
		}
	}
	usage := w.tree.Usage()
	if usage.Used != len(used) || usage.Held != len(held) || w.tree.Beside(w.held, nil) != len(held) || total != len(slices.Concat(w.cells...)) ||
		usage.Used > w.tree.Cells || usage.CheckpointBytes > w.tree.CheckpointBytes || len(w.live)+len(w.tree.free) != w.tree.Sequences {
		w.Fatalf("the tree counts %+v; the cache has %d cells, %d of them held, in %d sequences", usage, len(used), len(held), len(w.live))
	}
}

func TestTreeAgreesWithANaiveCache(t *testing.T) {
	for seed := range 120 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := Config{Cells: 60 + 5*seed, Sequences: 3 + seed%11, CheckpointBytes: int64(seed % 2 * 20 * seed)}
			w := &world{T: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), cells: make([][]*cell, c.Sequences), live: map[*Sequence]bool{}}
			c.Memory, c.Evicting = w, func(s *Sequence) {
				if s.held || len(w.cells[s.ID]) != len(s.Tokens) {
					t.Fatal("a sequence is announced for eviction while held, or too late")
				}
			}
			w.tree = NewTree(c)
			for range 400 {
				w.step()
				w.check()
			}
			for _, s := range w.held {
				w.tree.Release(s, Warm)
			}
			w.held = nil
			w.tree.Reserve(c.Cells)
			if w.check(); len(w.live)+len(w.tree.roots)+len(w.tree.idle)+len(w.tree.checkpoints) > 0 {
				t.Errorf("the emptied tree is %+v", w.tree)
			}
		})
	}
}

type noMemory struct{}

func (noMemory) Share(_, _, _ int) {}
func (noMemory) Truncate(_, _ int) {}

func run(token Token, length int) []Token { return slices.Repeat([]Token{token}, length) }

func TestEvictionOrder(t *testing.T) {
	tree := NewTree(Config{Memory: noMemory{}, Cells: 400, Sequences: 8})
	for token, keep := range []Keep{Warm, Warm, Aside, Spent} {
		s := tree.Fork(tree.Match("", nil))
		tree.Extend(s, run(Token(token), 100))
		tree.Release(s, keep)
	}
	// Using the oldest makes it the newest.
	tree.Release(tree.Fork(tree.Match("", run(0, 50))), Warm)
	for _, c := range []struct {
		reserve int
		want    [4]int
	}{{100, [4]int{100, 100, 100, 0}}, {140, [4]int{100, 100, 60, 0}}, {250, [4]int{100, 50, 0, 0}}} {
		tree.Reserve(c.reserve)
		for token, want := range c.want {
			if got := tree.Match("", run(Token(token), 100)).Length; got != want {
				t.Errorf("with %d cells free, sequence %d keeps %d, want %d", c.reserve, token, got, want)
			}
		}
	}
	if outline := tree.Outline(""); len(outline) != 2 || outline[0].Length != 100 || outline[1].Length != 50 || tree.Outline("other") != nil {
		t.Errorf("the outline is %+v", outline)
	}
}
