package device

import (
	"fmt"
	"slices"

	"sluice/internal/bytesize"
)

// Layer is the experts of one layer.
type Layer struct {
	// Form is equal for layers whose experts have the same types and shapes.
	Form string
	// PartBytes is the largest of the tensors that make up SlotBytes.
	SlotBytes, PartBytes int64
}

// Bank is slots that some layers share. A device multiplies by all the experts of a layer at once,
// so every bank has room for that many.
type Bank struct {
	Layers    []int
	Slots     int
	SlotBytes int64
}

// Bytes is the memory that banks take.
func Bytes(banks []Bank) (bytes int64) {
	for _, b := range banks {
		bytes += int64(b.Slots) * b.SlotBytes
	}
	return bytes
}

// Banks divides a budget so that all layers have about the same number of slots. If even the smallest
// pool is over the budget, it returns that. If everything fits, each layer has a bank to itself.
func (r Rules) Banks(layers []Layer, experts int, budget int64) ([]Bank, error) {
	var forms [][]int
	for i, layer := range layers {
		if r.mostSlots(layer) < experts {
			return nil, fmt.Errorf("a layer's %d experts take %s, and the device allows %d slots or %s in one piece",
				experts, bytesize.Format(int64(experts)*layer.SlotBytes), r.MaxSlots, bytesize.Format(r.MaxBankBytes))
		}
		form := slices.IndexFunc(forms, func(members []int) bool { return layers[members[0]] == layer })
		if form < 0 {
			form, forms = len(forms), append(forms, nil)
		}
		forms[form] = append(forms[form], i)
	}
	const steps = 8 // to a slot
	for share := experts * steps; ; share-- {
		var banks []Bank
		for _, members := range forms {
			layer := layers[members[0]]
			together := 1
			if share < experts*steps {
				// A batched product spreads its work over all of a bank's slots, used or not.
				together = min(r.mostSlots(layer), 2*experts) * steps / max(share, 1)
			}
			count := (len(members) + together - 1) / together
			for i := range count {
				sharing := members[i*len(members)/count : (i+1)*len(members)/count]
				// Metal's memory for a threadgroup, which has two bytes for each slot, comes in sixteens.
				banks = append(banks, Bank{Layers: sharing, Slots: max(experts, len(sharing)*share/steps/8*8), SlotBytes: layer.SlotBytes})
			}
		}
		if share == 0 || Bytes(banks) <= budget {
			return banks, nil
		}
	}
}

func (r Rules) mostSlots(layer Layer) int {
	// Unless they are mapped, each part has a buffer of its own.
	bytes := layer.PartBytes
	if r.Mapped {
		bytes = layer.SlotBytes
	}
	return int(min(int64(r.MaxSlots), r.MaxBankBytes/bytes))
}
