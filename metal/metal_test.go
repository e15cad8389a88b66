package metal

import (
	"testing"

	"sluice/internal/bytesize"
	"sluice/internal/device"
)

func TestRules(t *testing.T) {
	const gib = bytesize.GiB
	d := device.Info{Backend: "Metal", Free: 11 * gib, MaxBuffer: 8 * gib}
	if r := Rules(d, 16*gib, 8, false); r.Budget != 11*gib-driverBytes || r.MaxSlots != 512 || r.MaxBankBytes >= d.MaxBuffer || !r.SkipsStops || !r.Mapped {
		t.Errorf("%+v", r)
	}
	// The working set has been raised to all the RAM, and the model chooses many experts.
	d.Free = 16 * gib
	if r := Rules(d, 16*gib, 64, true); r.Budget != 14*gib || r.MaxSlots != 256 || r.SkipsStops {
		t.Errorf("%+v", r)
	}
	if !Owns(d) || Owns(device.Info{Backend: "CUDA"}) {
		t.Error("the wrong back end is Metal's")
	}
}
