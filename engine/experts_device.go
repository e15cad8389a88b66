package engine

import (
	"errors"
	"time"

	"sluice/internal/llama"
	"sluice/internal/pages"
	"sluice/moe"
)

// place makes the plan's banks on its device.
func (x *experts) place(model *llama.Model, plan *Plan) error {
	if err := model.UseDevice(plan.placement.device, x.config.Batch*x.shape.used); err != nil {
		return err
	}
	for class, planned := range plan.banks {
		bank := llama.Bank{ID: class, Slots: planned.Slots, SlotBytes: planned.SlotBytes}
		if x.tier == nil {
			region := x.store.regions[class]
			region.Grow(int64(bank.Slots) * bank.SlotBytes)
			bank.Memory = region.Bytes
		}
		for _, layer := range planned.Layers {
			for part, t := range x.shape.layers[layer].Tensors {
				first, room := x.store.locate(moe.Read{Layer: layer, Part: part})
				if err := model.Place(t.Name, bank, int64(len(bank.Memory)-len(room))+first.Lead()); err != nil {
					return err
				}
			}
		}
		if err := x.pool.Resize(class, bank.Slots); err != nil {
			return err
		}
		x.slots += bank.Slots
	}
	x.bytes = plan.Device.Pool
	x.warnUnwired()
	if x.tier != nil {
		x.tier.upload = model.Upload
		x.pinTier(model)
	}
	return nil
}

func (x *experts) pinTier(model *llama.Model) {
	if !model.CanPin() {
		return
	}
	for class, region := range x.store.regions {
		region.Grow(int64(x.store.slots[class]) * x.shape.classes[class].bytes)
		memory := region.Bytes[:region.Used()]
		if pages.Populate(memory); !model.Pin(memory) {
			x.log.Warn("the driver did not lock the experts' RAM, so copies to the GPU will be slower; lower --memory")
			return
		}
		region.WireError = nil
	}
}

func (x *experts) Whole(layer, lookups int) bool {
	return x.skipsStops && x.recorder == nil && x.pool.Whole(layer, lookups)
}

func (x *experts) Slots(ids []int32) (err error) {
	missing := 0
	clear(x.slotOf)
	for _, expert := range ids {
		missing += 1 - int(x.slotOf[expert])
		x.slotOf[expert] = 1
	}
	for waited := false; missing > 0; waited = true {
		if x.ready, err = x.pool.Next(x.ready[:0], 0, waited); err != nil {
			return err
		} else if waited && len(x.ready) == 0 {
			return errors.New("a bank has no room for one layer")
		}
		for _, r := range x.ready {
			x.slotOf[r.Expert] = int32(r.Slot)
		}
		// Copies from RAM count too, which the pool does not see as waiting.
		if missing -= len(x.ready); missing == 0 && (waited || x.tier != nil && x.tier.takeUploaded()) {
			x.stall += time.Since(x.stopped)
		}
	}
	for i, expert := range ids {
		ids[i] = x.slotOf[expert]
	}
	return nil
}
