package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"sluice/internal/bench/result"
	"sluice/internal/bench/routing"
	"sluice/internal/trace"
	"sluice/moe"
)

// references are the policies that the server's own are shown beside.
var references = map[string]routing.Policy{result.LayerLRU: routing.LRU, "layer-count": routing.UseCount, "belady": routing.Belady}

// Cache replays traces through each policy with each mean number of slots to a layer.
// If ctx ends, it returns what it has along with the error.
func Cache(ctx context.Context, paths []string, slots []int, out io.Writer) (*result.Result, error) {
	if len(slots) == 0 || slices.Min(slots) < 1 {
		return nil, errors.New("--slots must be above 0")
	}
	traces := make([]*trace.Trace, len(paths))
	for i, path := range paths {
		var err error
		if traces[i], err = trace.Read(path); err != nil {
			return nil, err
		}
	}
	r := result.New(result.Cache)
	policies := slices.Concat([]string{result.LayerLRU, "layer-count"}, moe.Policies(), []string{"belady"})
	progress := newProgress(out, len(paths)*len(slots)*len(policies))
	for i, t := range traces {
		name := traceName(paths, i)
		if t.Truncated {
			r.Note(fmt.Sprintf("%s ends early; its first %d tokens were replayed.", name, t.Tokens()))
		}
		cases := cross([]result.Case{{Name: name}}, slots, func(c *result.Case) *int { return &c.Slots })
		for _, c := range cross(cases, policies, func(c *result.Case) *string { return &c.Policy }) {
			row := r.Add(c)
			if ctx.Err() != nil {
				continue
			}
			hits, misses, err := replay(t, c.Policy, c.Slots)
			if err != nil {
				row.Skipped = err.Error()
			} else {
				row.Record(result.Run{"hits": float64(hits), "misses": float64(misses), "hit_rate": float64(hits) / float64(hits+misses)})
			}
			progress.step(row, err, "hit_rate")
		}
	}
	r.Note("layer-lru, layer-count and belady give every layer the same slots. The other policies are the server's.")
	return r, interrupted(ctx, r)
}

// traceName is the file's name, or its whole path if another trace has the same name.
func traceName(paths []string, i int) string {
	name := filepath.Base(paths[i])
	if slices.ContainsFunc(paths, func(path string) bool { return path != paths[i] && filepath.Base(path) == name }) {
		return paths[i]
	}
	return name
}

func replay(t *trace.Trace, policy string, slots int) (hits, misses int64, err error) {
	if slots < t.Used {
		return 0, 0, fmt.Errorf("a token uses %d experts in a layer, so --slots must be at least that", t.Used)
	}
	slots = min(slots, t.Experts)
	reference, ok := references[policy]
	if !ok {
		return moe.Replay(moe.ReplayConfig{Layers: t.Layers, Experts: t.Experts, Slots: slots, Policy: policy}, t.Tokens(), t.At)
	}
	choices := make(routing.Layer, t.Tokens())
	for layer := range t.Layers {
		for token := range choices {
			choices[token] = t.At(token, layer)
		}
		h, m := routing.Replay(reference, choices, t.Experts, slots)
		hits, misses = hits+h, misses+m
	}
	return hits, misses, nil
}
