package engine

import (
	"fmt"
	"strings"

	"sluice/internal/bytesize"
)

// String describes the plan in a few lines.
func (p Plan) String() string {
	if p.config.Plain {
		return fmt.Sprintf("Memory plan: none, since the expert cache is off; the context holds %d tokens\n", p.Context)
	}
	var b strings.Builder
	line := func(name string, bytes int64, format string, args ...any) {
		fmt.Fprintf(&b, "  %-13s %9s  %s\n", name, bytesize.Format(bytes), fmt.Sprintf(format, args...))
	}
	fmt.Fprintf(&b, "Memory plan for a ceiling of %s:\n", bytesize.Format(p.Ceiling))
	if p.Device == nil {
		line("dense weights", p.Weights, "always in memory")
	} else {
		line("embeddings", p.shape.embeddingBytes, "always in memory")
	}
	line("runtime", p.Runtime, "%d threads, %d requests at once", p.config.Threads, p.config.Parallel)
	switch {
	case p.Experts == 0:
	case !p.placement.pooled:
		line("expert pool", p.Pool, "%.1f of %d experts per layer; %.1f with a full context", p.Slots, p.ExpertsPerLayer, p.SlotsWhenFull)
	case !p.placement.rules.Mapped:
		line("experts", p.Pool, "between the SSD and the device")
	}
	if p.Device == nil {
		line("context", p.State, "at most, for %d tokens; taken as they are used", p.Context)
	}
	line("batch", p.Scratch, "at most, for %d tokens; taken during prefill", p.config.Batch)
	if d := p.Device; d != nil {
		if p.placement.rules.SharesRAM {
			fmt.Fprintf(&b, "On %s, within that ceiling:\n", d.Name)
		} else {
			fmt.Fprintf(&b, "On %s, within %s:\n", d.Name, bytesize.Format(d.Budget))
		}
		line("dense weights", d.Weights, "always there")
		if p.placement.pooled {
			line("expert pool", d.Pool, "%.1f of %d experts per layer", p.Slots, p.ExpertsPerLayer)
		}
		line("context", d.State, "for %d tokens", p.Context)
		line("batch", d.Scratch, "for %d tokens", p.config.Batch)
	}
	for _, w := range p.Workers {
		fmt.Fprintf(&b, "On %s: %d layers\n", w.Address, w.Layers)
	}
	return b.String()
}
