package engine

import (
	"sync/atomic"
	"testing"

	"sluice/internal/bytesize"
	"sluice/internal/synth"
)

func TestThePoolGivesWayToTheProcess(t *testing.T) {
	c, r := Config{Path: model(synth.Qwen3MoE)}, ask(3, text(1, 10))
	want := run(t, open(t, c), r)
	c.ProcessMemory = 1
	e := open(t, c)
	if got := run(t, e, r); !identical(got, want) || e.Snapshot().PoolSlots != 16 {
		t.Errorf("with %d slots: %v, want %v", e.Snapshot().PoolSlots, got.tokens(0), want.tokens(0))
	}
	e.mu.Lock()
	e.plan.config.ProcessMemory = 1 << 40
	e.mu.Unlock()
	eventually(t, "the pool has grown back", func() bool { return e.Snapshot().PoolSlots == 64 })
}

func TestThePoolGivesWayToTheMachineAndGrowsBack(t *testing.T) {
	var available atomic.Int64
	available.Store(8 * bytesize.GiB)
	e := open(t, Config{
		Path: model(synth.Shared), ProcessMemory: 1 << 50,
		machineMemory: func() (int64, int64, error) { return 16 * bytesize.GiB, available.Load(), nil },
	})
	r := ask(8, text(1, 30))
	r.NoCache = true
	want := run(t, e, r)
	all := e.Snapshot().PoolSlots
	for range 2 {
		eventually(t, "the pool is whole", func() bool { return e.Snapshot().PoolResident == all })
		if got := run(t, e, r); !identical(got, want) || got.Experts.Misses != 0 {
			t.Errorf("a whole pool gave %v with %+v; want %v", got.tokens(0), got.Experts, want.tokens(0))
		}
		available.Store(bytesize.MiB)
		eventually(t, "the pool has shrunk", func() bool { return e.Snapshot().PoolSlots <= all/2 })
		if got := run(t, e, r); !identical(got, want) || got.Experts.Misses == 0 {
			t.Errorf("a shrunken pool gave %v with %+v; want %v", got.tokens(0), got.Experts, want.tokens(0))
		}
		available.Store(8 * bytesize.GiB)
	}
}
