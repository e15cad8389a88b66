package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"sluice/kvcache"
)

// pin holds a sequence until it is released.
type pin struct {
	Prefix
	sequence *kvcache.Sequence
	released bool
}

// Pin prefills a prefix and keeps it in memory until Unpin. Pinning it again gives the same pin.
func (e *Engine) Pin(ctx context.Context, tenant string, p Prompt) (Prefix, Stats, error) {
	if err := e.checkTokens("prompt", p.Tokens, 1); err != nil {
		return Prefix{}, Stats{}, err
	}
	j := e.newJob(ctx, Scope{Tenant: tenant})
	j.meter.stats.PromptTokens, j.meter.cells, j.meter.stats.KV.Branches = len(p.Tokens), len(p.Tokens), 1
	var prefix Prefix
	j.roots = []*branch{{
		job: j, tokens: p.Tokens, wanted: len(p.Tokens), marks: promptMarks(p),
		onComplete: func(b *branch) { prefix, j.err = e.pin(b) },
	}}
	stats, err := e.await(j)
	return prefix, stats, err
}

func (e *Engine) pin(b *branch) (Prefix, error) {
	for _, p := range e.pins {
		if !p.released && p.sequence.Tenant == b.job.Tenant && slices.Equal(p.sequence.Tokens, b.tokens) {
			return p.Prefix, nil
		}
	}
	if limit := (e.tree.Sequences - spareSequences) / 2; len(e.pins) >= limit {
		return Prefix{}, &InvalidError{"prompt", fmt.Sprintf("this model can have %d pinned prefixes; release one first", limit)}
	}
	// Other keys can neither see nor release a pin, so it must leave them room.
	if pinned, limit := e.pinnedBeside(b)+len(b.tokens), e.tree.Cells*3/4; pinned > limit {
		return Prefix{}, &InvalidError{"prompt", fmt.Sprintf("pins would hold %d tokens, and may hold three quarters of the context, %d; release one or raise --ctx", pinned, limit)}
	}
	e.checkpoint(b, len(b.tokens))
	p := &pin{sequence: b.sequence, Prefix: Prefix{
		ID: "prefix_" + strings.ToLower(rand.Text()), Tokens: len(b.tokens), Bytes: int64(len(b.tokens)) * e.plan.tokenBytes, Created: time.Now().Unix(),
	}}
	e.pins[p.ID], b.sequence = p, nil
	return p.Prefix, nil
}

// Pins lists a tenant's pinned prefixes, the oldest first.
func (e *Engine) Pins(tenant string) []Prefix {
	e.mu.Lock()
	defer e.mu.Unlock()
	var list []Prefix
	for _, p := range e.pins {
		if !p.released && p.sequence.Tenant == tenant {
			list = append(list, p.Prefix)
		}
	}
	slices.SortFunc(list, func(a, b Prefix) int { return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.ID, b.ID)) })
	return list
}

// Unpin makes a pinned prefix an ordinary cached one.
func (e *Engine) Unpin(tenant, id string) (found bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.pins[id]
	if p == nil || p.released || p.sequence.Tenant != tenant {
		return false
	}
	// Only the loop may change the cache, and it may be computing now.
	p.released = true
	notify(e.inbox.wake)
	return true
}

func (e *Engine) releasePins() {
	for id, p := range e.pins {
		if p.released {
			e.tree.Release(p.sequence, kvcache.Warm)
			delete(e.pins, id)
		}
	}
}

// pinnedBeside is the number of cells that pins hold and a branch does not share.
func (e *Engine) pinnedBeside(b *branch) int {
	var pinned []*kvcache.Sequence
	for _, p := range e.pins {
		pinned = append(pinned, p.sequence)
	}
	return e.tree.Beside(pinned, b.sequence)
}
