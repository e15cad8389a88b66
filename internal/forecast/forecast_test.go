package forecast

import (
	"os"
	"testing"

	"sluice/engine"
)

func TestMoreSlotsAreNeverSlower(t *testing.T) {
	m := Machine{Memory: 50e9, Storage: 3e9}
	p := engine.Plan{Experts: 17e9, DenseReadBytes: 8e8, ExpertsPerLayer: 128, ExpertsPerToken: 8}
	var last Estimate
	for p.Slots = 1; p.Slots <= 128; p.Slots++ {
		next := Decode(p, m)
		if next.TPS < last.TPS || next.HitRate < last.HitRate {
			t.Fatalf("%v slots give %+v after %+v", p.Slots, next, last)
		}
		last = next
	}
	if limit := m.Memory / (8e8 + 17e9/16); last.HitRate != 1 || last.TPS > limit || last.TPS < limit/2 {
		t.Errorf("a model that fits gives %+v; memory allows %.1f tokens/s", last, limit)
	}
}

func TestMeasureLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	m, err := Measure(1, "", dir)
	if left, _ := os.ReadDir(dir); err != nil || m.Memory <= 0 || m.Storage <= 0 || len(left) > 0 {
		t.Errorf("Measure = %+v, %v, leaving %v", m, err, left)
	}
}
