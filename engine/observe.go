package engine

import (
	"sluice/kvcache"
	"sluice/moe"
)

// publish copies what only the loop may read into the totals.
func (e *Engine) publish() {
	t := &e.totals
	t.StateBytes = e.plan.stateBytes(e.budget.peakCells, e.tree.Usage().CheckpointBytes)
	if x := e.experts; x != nil {
		t.PoolSlots, t.PoolBytes, t.PoolResident = x.slots, x.bytes, x.pool.Resident()
	}
}

// Snapshot returns the engine's state and its totals. It stays valid after Close.
func (e *Engine) Snapshot() Snapshot {
	e.mu.Lock()
	defer e.mu.Unlock()
	s, usage := e.totals, e.tree.Usage()
	s.Running = len(e.running)
	s.Waiting, _ = e.inbox.state()
	s.KVTokens, s.KVEvictedTokens, s.CheckpointBytes = usage.Used, usage.Evicted, usage.CheckpointBytes
	if e.disk != nil {
		disk := e.disk.Usage()
		s.DiskBytes, s.DiskWrittenBytes = disk.Bytes, disk.Written
	}
	return s
}

// Activity describes every expert, layer by layer, or is nil without an expert cache. It is live
// during a batch, and never waits for one.
func (e *Engine) Activity() []moe.Activity {
	if e.experts == nil {
		return nil
	}
	return e.experts.pool.Activity()
}

// Outline returns the shape of a tenant's prefix tree.
func (e *Engine) Outline(tenant string) []kvcache.Branch {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.tree.Outline(tenant)
}
