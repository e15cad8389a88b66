package cuda

import (
	"strings"
	"testing"

	"sluice/internal/bytesize"
	"sluice/internal/device"
)

func TestRules(t *testing.T) {
	const gib = bytesize.GiB
	d := device.Info{Name: "CUDA0", Kind: device.GPU, Free: 8 * gib, Total: 8 * gib, MaxBuffer: 1 << 62}
	if r, err := Rules(d, 32*gib, 0); err != nil || r.Budget != 8*gib-margin || r.MaxBankBytes >= 1<<31 || r.Mapped || r.SkipsStops || r.SharesRAM {
		t.Errorf("%+v, %v", r, err)
	}
	if _, err := Rules(d, 32*gib, 9*gib); err == nil || !strings.Contains(err.Error(), "CUDA0 has 8") {
		t.Errorf("got %v", err)
	}
	if r, _ := Rules(d, 8*gib, 0); !r.SharesRAM {
		t.Error("memory of the machine's own size should count as shared")
	}
	d.Kind, d.MaxBuffer = device.Integrated, gib
	if r, err := Rules(d, 32*gib, 2*gib); err != nil || r.Budget != 2*gib || r.MaxBankBytes != gib || !r.SharesRAM {
		t.Errorf("%+v, %v", r, err)
	}
}
