package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/cuda"
	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/loader"
	"sluice/metal"
)

// placement says what computes each part of a model.
type placement struct {
	// device takes this machine's dense weights and context. It is nil for the CPU alone.
	device *llama.Device
	rules  device.Rules
	// pooled says that it takes the experts too.
	pooled bool
	// workers take the last layers, whole.
	workers []llama.Share
}

func (p placement) String() string {
	switch {
	case p.device == nil:
		return "CPU"
	case p.pooled:
		return p.device.Name
	}
	return p.device.Name + " and CPU"
}

func (p placement) remoteLayers() (layers int) {
	for _, w := range p.workers {
		layers += w.Layers
	}
	return layers
}

// placements lists what to try, the best first. Only "auto" has anything to fall back on.
func placements(m *loader.Model, c Config) ([]placement, error) {
	s := readShape(m, 0)
	c, err := c.withDefaults(s)
	if err != nil {
		return nil, err
	}
	var best placement
	if best.device, err = chooseDevice(c); err != nil {
		return nil, err
	}
	if best.device != nil {
		if best.rules, err = rulesFor(best.device, c, s); err != nil {
			return nil, err
		}
		best.pooled = !c.CPUExperts
	}
	if best.workers, err = splitLayers(s, c); err != nil {
		return nil, err
	}
	list := []placement{best}
	if strings.EqualFold(c.Device, "auto") && best.device != nil {
		if best.pooled && !c.Plain && len(s.layers) > 0 {
			best.pooled = false
			list = append(list, best)
		}
		list = append(list, placement{workers: best.workers})
	}
	return list, nil
}

// chooseDevice returns nil for the CPU alone.
func chooseDevice(c Config) (*llama.Device, error) {
	name := cmp.Or(c.Device, "cpu")
	if strings.EqualFold(name, "cpu") && c.rules == nil {
		return nil, nil
	}
	d, err := llama.FindDevice(name)
	if err != nil || d.Kind == device.CPU && c.rules == nil {
		return nil, err
	}
	return d, nil
}

func rulesFor(d *llama.Device, c Config, s shape) (device.Rules, error) {
	ram, _, err := machine.Memory()
	switch {
	case c.rules != nil:
		return *c.rules, nil
	case err != nil:
		return device.Rules{}, err
	case !metal.Owns(d.Info):
		rules, err := cuda.Rules(d.Info, ram, c.VRAM)
		if err != nil {
			err = fmt.Errorf("%w; %s", err, llama.DevicesFound())
		}
		return rules, err
	case c.VRAM > 0:
		return device.Rules{}, errors.New("--vram is for GPUs with memory of their own; on a Mac, --memory covers the GPU")
	}
	return metal.Rules(d.Info, ram, s.used, !llama.Bundled), nil
}

// splitLayers connects to the workers and gives them layers, with their part of the context.
func splitLayers(s shape, c Config) (shares []llama.Share, err error) {
	if len(c.Workers) == 0 {
		return nil, nil
	}
	alone := planFor(s, c, placement{}, c.fullContext(s))
	costs, free := slices.Clone(s.blockBytes), make([]int64, len(c.Workers))
	for i := range len(costs) - 1 {
		costs[i] += alone.allState() / int64(len(costs)-1)
	}
	for i, address := range c.Workers {
		worker, err := llama.Connect(address)
		if err != nil {
			return nil, err
		}
		shares, free[i] = append(shares, llama.Share{Device: worker}), worker.Free-alone.deviceScratch()
	}
	for i, layers := range device.Split(costs, c.Memory, free) {
		if shares[i].Layers = layers; layers > 0 {
			continue
		}
		if need := slices.Max(costs) + alone.deviceScratch(); shares[i].Device.Free < need {
			return nil, fmt.Errorf("the worker at %s offers %s, and one layer needs %s there; raise its --memory, lower --ctx or --batch, or leave it out",
				c.Workers[i], bytesize.Format(shares[i].Device.Free), bytesize.Format(need))
		}
	}
	return slices.DeleteFunc(shares, func(s llama.Share) bool { return s.Layers == 0 }), nil
}

// modelOptions tells llama.cpp where everything but the pool goes.
func (p *Plan) modelOptions() llama.ModelOptions {
	c, place := p.config, p.placement
	o := llama.ModelOptions{Plain: c.Plain, Kernels: c.ownKernels(), Shares: place.workers}
	if place.device == nil || place.device.Kind == device.CPU {
		return o
	}
	local := len(p.shape.blockBytes) - place.remoteLayers()
	o.Shares = slices.Insert(slices.Clone(o.Shares), 0, llama.Share{Device: place.device, Layers: local})
	if c.CPUExperts || !c.Plain && !place.pooled {
		// The experts' biases go with them, or the graph would cross between the two devices at each.
		o.OnCPU = llama.ExpertPattern(p.shape.expertTensors())
	}
	return o
}
