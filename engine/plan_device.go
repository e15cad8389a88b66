package engine

import (
	"fmt"

	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/llama"
)

// DevicePlan is how a GPU's memory divides. All of it is taken at the start.
type DevicePlan struct {
	Name    string `json:"name"`
	Budget  int64  `json:"budget_bytes"`
	Weights int64  `json:"weights_bytes"`
	State   int64  `json:"state_bytes"`
	Scratch int64  `json:"scratch_bytes"`
	Pool    int64  `json:"pool_bytes"`
	// Least is the smallest budget that works with this context.
	Least int64 `json:"least_bytes"`
}

// WorkerPlan is another machine's part. The output counts as a layer.
type WorkerPlan struct {
	Address string `json:"address"`
	Layers  int    `json:"layers"`
}

// localShare is the part of the context that workers do not take.
func (p *Plan) localShare() float64 {
	layers := len(p.shape.blockBytes) - 1
	return float64(layers-max(0, p.placement.remoteLayers()-1)) / float64(max(layers, 1))
}

func (p *Plan) allState() int64 { return p.tokenBytes*int64(p.cells+256) + p.fixedState }

// deviceScratch is what llama.cpp sets aside on a device, where it allows for logits from every token of a batch.
func (p *Plan) deviceScratch() int64 {
	return p.scratchBytes(p.config.Batch, p.Context, 0) + int64(p.config.Batch)*int64(p.shape.vocabulary)*4
}

// addDevice moves the dense weights and the context to the device.
func (p *Plan) addDevice() {
	s, rules := p.shape, p.placement.rules
	d := &DevicePlan{
		Name: p.placement.device.Name, Budget: rules.Budget,
		Weights: s.denseBytes - s.lookupBytes, State: int64(float64(p.allState()) * p.localShare()), Scratch: p.deviceScratch(),
	}
	d.Least = wholeMiB(d.Weights + d.State + d.Scratch)
	// A device's logits are in locked memory, with a row for each sequence.
	p.Device, p.Weights, p.Runtime = d, s.embeddingBytes, p.Runtime+rules.Driver+int64(p.sequences)*int64(s.vocabulary)*4
	if rules.SharesRAM {
		p.Weights, p.reserved = p.Weights+d.Weights, d.State+d.Scratch
	}
}

// addBanks gives the pool what the device has left, and the tier behind it what the ceiling has.
func (p *Plan) addBanks() {
	s, d, rules := p.shape, p.Device, p.placement.rules
	layers, allSlots := s.deviceLayers(rules.Mapped)
	fixed := p.Weights + p.Runtime + p.reserved + p.State + p.Scratch
	var staging int64
	if !rules.Mapped {
		for _, class := range s.classes {
			staging += class.bytes * int64(leastTierSlots(p.config.ReadDepth))
		}
	}
	budget := d.Budget - d.Least
	if rules.SharesRAM {
		budget = min(budget, p.Ceiling-fixed-staging)
	}
	if slots := p.config.ExpertSlots; slots > 0 {
		budget = int64(slots) * allSlots
	}
	smallest, _ := rules.Banks(layers, s.experts, 0)
	p.banks, p.bankError = rules.Banks(layers, s.experts, budget)
	d.Pool, d.Least = device.Bytes(p.banks), wholeMiB(d.Least+device.Bytes(smallest))
	p.Slots = float64(d.Pool) / float64(allSlots)
	p.SlotsWhenFull, p.Pool, p.Least = p.Slots, staging, fixed+staging
	switch {
	case rules.Mapped:
		p.Pool = d.Pool
	case !rules.SharesRAM && !p.holdsAll():
		p.Pool = max(staging, min(p.Ceiling-fixed, p.Experts))
	}
	if rules.SharesRAM {
		p.Least += device.Bytes(smallest)
	}
	p.Least = wholeMiB(p.Least)
	p.Most = p.Least
}

// deviceLayers describes the layers for banking, and gives the size of one slot in each of them.
func (s shape) deviceLayers(mapped bool) (layers []device.Layer, slotBytes int64) {
	for i, l := range s.layers {
		var layer device.Layer
		for _, t := range l.Tensors {
			layer.Form += fmt.Sprint(t.Type, t.Shape)
			layer.SlotBytes += t.Size / int64(s.experts)
			layer.PartBytes = max(layer.PartBytes, t.Size/int64(s.experts))
		}
		if mapped {
			layer.SlotBytes = s.classes[s.classOf[i]].bytes
		}
		layers, slotBytes = append(layers, layer), slotBytes+layer.SlotBytes
	}
	return layers, slotBytes
}

// inBanks returns the shape with a class for each bank.
func (s shape) inBanks(banks []device.Bank) shape {
	s.classes, s.classOf = nil, make([]int, len(s.layers))
	for class, bank := range banks {
		s.classes = append(s.classes, slotClass{bytes: bank.SlotBytes, layers: len(bank.Layers)})
		for _, layer := range bank.Layers {
			s.classOf[layer] = class
		}
	}
	return s
}

// contextCrowds reports a context that, being taken whole from the start, would cost experts too much.
func (p *Plan) contextCrowds() bool {
	const share = 4
	costsExperts := p.placement.pooled || p.placement.rules.SharesRAM
	pool := p.Pool
	if p.placement.pooled {
		pool = p.Device.Pool
	}
	return p.Device != nil && costsExperts && !p.holdsAll() && p.Device.State*share > pool
}

func (p *Plan) checkDevice() error {
	d := p.Device
	if d == nil || d.Least <= d.Budget && p.bankError == nil {
		return nil
	}
	others := "--device cpu"
	if p.placement.pooled {
		others = fmt.Sprintf("--experts-on cpu, which needs %s there, or %s", bytesize.Format(d.Weights+d.State+d.Scratch), others)
	}
	if p.bankError != nil {
		return fmt.Errorf("%s cannot hold this model's experts: %w; use %s; %s", d.Name, p.bankError, others, llama.DevicesFound())
	}
	return fmt.Errorf("%s has %s for Sluice, and this model needs %dMiB there with a context of %d tokens; lower --ctx or --batch, or use %s; %s",
		d.Name, bytesize.Format(d.Budget), d.Least/bytesize.MiB, p.Context, others, llama.DevicesFound())
}
