package bench

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"sluice/internal/bench/result"
)

// Sweep lists the settings to cross. An empty list leaves that setting to the server.
type Sweep struct {
	// RAM is what the server is left, where 0 is all of it.
	RAM []int64
	// Memory and Slots are two ways to size the pool: they add up rather than cross.
	Memory                                 []int64
	Slots, Contexts                        []int
	Policies, Predictors, Readers, Kernels []string
	// Baseline adds --expert-cache off for each amount of RAM.
	Baseline bool
}

// Experts measures the expert cache in every setting of the sweep, always from a cold start.
func Experts(ctx context.Context, o Options, load Load, sweep Sweep) (*result.Result, error) {
	if slices.ContainsFunc(slices.Concat(sweep.Slots, sweep.Contexts), func(n int) bool { return n < 1 }) {
		return nil, errors.New("--slots and --ctx must be above 0")
	}
	var targets []Target
	for _, c := range sweep.cases() {
		targets = append(targets, o.sluice(c, serveFlags(c)...))
	}
	if !slices.ContainsFunc(targets, func(t Target) bool { return t.Name == result.CacheOn }) {
		return nil, errors.New("every --memory is more than every --ram, which leaves nothing to measure")
	}
	load.Cold = true
	return compare(ctx, result.Experts, o, load, targets)
}

func (s Sweep) cases() []result.Case {
	on := []result.Case{{Name: result.CacheOn}}
	if len(s.Memory)+len(s.Slots) > 0 {
		var sized []result.Case
		for _, memory := range s.Memory {
			sized = append(sized, result.Case{Name: result.CacheOn, Memory: memory})
		}
		for _, slots := range s.Slots {
			sized = append(sized, result.Case{Name: result.CacheOn, Slots: slots})
		}
		on = sized
	}
	on = cross(on, s.Policies, func(c *result.Case) *string { return &c.Policy })
	on = cross(on, s.Predictors, func(c *result.Case) *string { return &c.Predictor })
	on = cross(on, s.Readers, func(c *result.Case) *string { return &c.Reader })
	on = cross(on, s.Kernels, func(c *result.Case) *string { return &c.Kernels })
	on = cross(on, s.Contexts, func(c *result.Case) *int { return &c.Context })
	if s.Baseline {
		on = append(on, result.Case{Name: result.CacheOff})
	}
	// RAM varies slowest, because changing it takes seconds.
	var cases []result.Case
	for _, machine := range cross([]result.Case{{}}, s.RAM, func(c *result.Case) *int64 { return &c.RAM }) {
		for _, c := range on {
			if c.RAM = machine.RAM; (c.RAM == 0 || c.Memory <= c.RAM) && !slices.Contains(cases, c) {
				cases = append(cases, c)
			}
		}
	}
	return cases
}

// cross returns a copy of each case for each value of a field.
func cross[T any](cases []result.Case, values []T, field func(*result.Case) *T) []result.Case {
	if len(values) == 0 {
		return cases
	}
	var crossed []result.Case
	for _, c := range cases {
		for _, value := range values {
			*field(&c) = value
			crossed = append(crossed, c)
		}
	}
	return crossed
}

// serveFlags turns the disk tier off, so that nothing of one run helps the next.
func serveFlags(c result.Case) []string {
	flags := []string{"--cache-dir", "off"}
	if c.Name == result.CacheOff {
		flags = append(flags, "--expert-cache", "off")
	}
	for _, flag := range [][]string{
		{"--memory", strconv.FormatInt(c.Memory, 10)},
		{"--expert-slots", strconv.Itoa(c.Slots)},
		{"--expert-policy", c.Policy},
		{"--expert-predictor", c.Predictor},
		{"--expert-io", c.Reader},
		{"--kernels", c.Kernels},
		{"--ctx", strconv.Itoa(c.Context)},
	} {
		if flag[1] != "" && flag[1] != "0" {
			flags = append(flags, flag...)
		}
	}
	return flags
}
