package result

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Row names with a fixed meaning.
const (
	CacheOn  = "cache on"  // experts and perplexity: Sluice as it serves
	CacheOff = "cache off" // and its baseline, plain llama.cpp

	Grid    = "grid" // prefix: the four measurements
	Repeat  = "repeat"
	Restart = "restart"
	Crowd   = "crowd"

	LayerLRU = "layer-lru" // cache: the policy that the others are compared with
)

var layouts = map[string]func(*Result) []layout{
	Serve: serveLayouts, Experts: expertLayouts, Prefix: prefixLayouts, Perplexity: perplexityLayouts, Cache: cacheLayouts,
}

var (
	name       = column{"name", func(r *Row) string { return r.Name }}
	slots      = column{"slots", func(r *Row) string { return setCount(r.Slots) }}
	policy     = column{"policy", func(r *Row) string { return r.Policy }}
	kernels    = column{"kernels", func(r *Row) string { return r.Kernels }}
	contextLen = column{"context", func(r *Row) string { return setCount(r.Context) }}

	serverLabels = []column{
		name,
		{"RAM", func(r *Row) string { return RAMLabel(r.RAM) }},
		{"memory", func(r *Row) string { return setSize(r.Memory) }},
		slots, policy,
		{"predictor", func(r *Row) string { return r.Predictor }},
		{"reader", func(r *Row) string { return r.Reader }},
		kernels, contextLen,
		{"workload", func(r *Row) string { return r.Workload }},
		{"streams", func(r *Row) string { return setCount(r.Streams) }},
	}
)

// best returns the highest median of a metric among the matching rows, or NaN.
func (r *Result) best(metric string, match func(*Row) bool) float64 {
	best := math.NaN()
	for _, row := range where(r.Rows, match) {
		if value := row.Figure(metric); value > best || math.IsNaN(best) {
			best = value
		}
	}
	return best
}

// against is a column of each row's metric over the best of its rivals.
func (r *Result) against(header, metric string, format func(float64) string, rival func(row, other *Row) bool) column {
	return derived(header, format, func(row *Row) float64 {
		return row.Figure(metric) / r.best(metric, func(other *Row) bool { return other != row && rival(row, other) })
	})
}

func sameLoad(a, b *Row) bool { return a.Workload == b.Workload && a.Streams == b.Streams }

func (r *Result) serverLayouts(extraSpeed ...column) []layout {
	oneStream := func(row, other *Row) bool {
		single := row.Case
		single.Streams = 1
		return other.Case == single
	}
	ofBandwidth := derived("of RAM bandwidth", percent, func(row *Row) float64 {
		if r.Model == nil || r.Machine == nil || row.Streams != 1 {
			return math.NaN()
		}
		return row.Figure("decode_tps") * float64(r.Model.TokenBytes) / r.Machine.MemoryBandwidth
	})
	return []layout{
		{"Speed in tokens/s (medians, with the standard deviation)", r.Rows, serverLabels, append([]column{
			figure("in", "prompt_tokens", count), figure("out", "output_tokens", count),
			spread("prefill", "prefill_tps"), spread("decode", "decode_tps"), ofBandwidth,
		}, extraSpeed...)},
		{"All streams together, in tokens/s", r.Rows, serverLabels, []column{
			concurrent(r, spread("by wall time", "wall_tps")), concurrent(r, spread("by decode window", "window_tps")),
			r.against("window vs 1 stream", "window_tps", times, oneStream),
		}},
		{"Latency in ms", r.Rows, serverLabels, []column{
			figure("ready", "ready_ms", Number), figure("start to token", "start_to_token_ms", Number),
			spread("first token", "ttft_ms"), figure("repeated", "repeat_ttft_ms", Number),
			figure("gap p50", "itl_p50_ms", Number), figure("p95", "itl_p95_ms", Number), figure("p99", "itl_p99_ms", Number),
			{"stops", stops},
		}},
		{"Process", r.Rows, serverLabels, []column{
			figure("idle memory", "idle_bytes", size), highest("highest peak", "peak_bytes", size),
			figure("idle cores", "idle_cores", Number), figure("busy cores", "busy_cores", Number),
			figure("read at start", "start_read_bytes", size), figure("read since", "kernel_read_bytes", size),
			figure("ssd_bytes", "ssd_bytes", size), figure("of kernel's count", "ssd_share", percent),
		}},
		{"Expert cache", r.Rows, serverLabels, []column{
			figure("hit rate", "hit_rate", percent), figure("in decode", "decode_hit_rate", percent),
			figure("prefill stall ms", "prefill_stall_ms", Number), figure("decode stall ms", "decode_stall_ms", Number),
			figure("of decode", "decode_stall_share", percent),
			figure("prefetched", "prefetched", count), figure("used", "prefetch_used", count),
		}},
	}
}

// concurrent empties a column unless the result has concurrent streams.
func concurrent(r *Result, c column) column {
	if len(where(r.Rows, func(row *Row) bool { return row.Streams > 1 })) == 0 {
		c.cell = func(*Row) string { return "" }
	}
	return c
}

// highest is for bounds, which a median would hide a breach of.
func highest(header, metric string, format func(float64) string) column {
	return derived(header, format, func(row *Row) float64 { return Percentile(row.Raw(metric), 100) })
}

func stops(row *Row) string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(row.Stops)) {
		parts = append(parts, fmt.Sprintf("%d %s", row.Stops[reason], reason))
	}
	if len(row.Failures) > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", len(row.Failures)))
	}
	return strings.Join(parts, ", ")
}

// isPeer leaves out a target's own variants, whose names add flags to its name.
func isPeer(row, other *Row) bool {
	return other.Name != row.Name && !strings.HasPrefix(other.Name, row.Name+" -") && sameLoad(row, other)
}

func serveLayouts(r *Result) []layout {
	sameRAM := func(row, other *Row) bool {
		return isPeer(row, other) && other.RAM == row.RAM
	}
	allRAM := func(row, other *Row) bool {
		return isPeer(row, other) && row.RAM != 0 && other.RAM == 0
	}
	first := where(r.Rows, func(row *Row) bool { return row.Name == r.Rows[0].Name })
	return slices.Insert(r.serverLayouts(), 1, layout{"The first target against the best of the others", first, serverLabels, []column{
		r.against("prefill, same RAM", "prefill_tps", times, sameRAM), r.against("decode, same RAM", "window_tps", times, sameRAM),
		r.against("prefill, all RAM", "prefill_tps", times, allRAM), r.against("decode, all RAM", "window_tps", times, allRAM),
	}})
}

func expertLayouts(r *Result) []layout {
	off := func(row, other *Row) bool {
		return other.Name == CacheOff && other.RAM == row.RAM && sameLoad(row, other)
	}
	// sameText compares a row with the first measured row of a name.
	sameText := func(header, name string) column {
		return column{header, func(row *Row) string {
			rows := where(r.Rows, func(other *Row) bool { return other.Name == name && other.Skipped == "" && sameLoad(row, other) })
			if row.Name == CacheOff || len(rows) == 0 || rows[0] == row {
				return ""
			}
			return compareTexts(row.Texts, rows[0].Texts)
		}}
	}
	return r.serverLayouts(
		r.against("prefill vs off", "prefill_tps", times, off), r.against("decode vs off", "decode_tps", times, off),
		sameText("text vs off", CacheOff), sameText("text vs first", CacheOn))
}

func compareTexts(a, b []string) string {
	verdict := ""
	for run := range min(len(a), len(b)) {
		switch {
		case a[run] == "" || b[run] == "":
		case a[run] != b[run]:
			return "differs"
		default:
			verdict = "same"
		}
	}
	return verdict
}

func prefixLayouts(r *Result) []layout {
	named := func(name string) []*Row { return where(r.Rows, func(row *Row) bool { return row.Name == name }) }
	tokens := []column{contextLen}
	return []layout{
		{"Shared against full prefill, from a cold context", named(Grid), []column{
			contextLen,
			{"questions", func(r *Row) string { return setCount(r.Questions) }},
			{"candidates", func(r *Row) string { return setCount(r.Candidates) }},
		}, []column{
			figure("full ms", "full_ms", Number), figure("shared ms", "shared_ms", Number), figure("speed-up", "speedup", times),
			figure("prefill ms", "prefill_ms", Number), figure("branch ms", "branch_ms", Number),
			figure("branch tokens", "branch_tokens", count), figure("full tokens", "full_tokens", count),
			figure("cache", "cache_bytes", size), highest("largest score difference", "score_difference", Number),
		}},
		{"A repeated prompt", named(Repeat), tokens, []column{
			figure("first time ms", "ttft_ms", Number), figure("repeated ms", "repeat_ttft_ms", Number),
			figure("decode step ms", "step_ms", Number), figure("repeated, in steps", "repeat_steps", Number),
			figure("cached tokens", "cached_tokens", count),
		}},
		{"A prefix from disk, after a restart", named(Restart), tokens, []column{
			figure("prefill ms", "ttft_ms", Number), figure("restored ms", "restored_ttft_ms", Number),
			figure("speed-up", "speedup", times), figure("restored tokens", "restored_tokens", count),
		}},
		{"A short chat beside other cached conversations", named(Crowd), tokens, []column{
			spread("empty cache tokens/s", "empty_tps"), spread("crowded tokens/s", "crowded_tps"),
			derived("change", change, func(row *Row) float64 { return row.Figure("crowded_tps") / row.Figure("empty_tps") }),
			figure("tokens still cached", "cached_tokens", count),
		}},
	}
}

func perplexityLayouts(r *Result) []layout {
	fine := func(value float64) string { return fmt.Sprintf("%+.3f%%", 100*(value-1)) }
	return []layout{{"Perplexity", r.Rows, []column{name, kernels}, []column{
		figure("tokens", "tokens", count),
		figure("perplexity", "perplexity", func(value float64) string { return fmt.Sprintf("%.4f", value) }),
		r.against("vs cache off", "perplexity", fine, func(_, other *Row) bool { return other.Name == CacheOff }),
	}}}
}

func cacheLayouts(r *Result) []layout {
	missRatio := func(row *Row) float64 {
		lru := Case{Name: row.Name, Slots: row.Slots, Policy: LayerLRU}
		return row.Figure("misses") / r.best("misses", func(other *Row) bool { return other != row && other.Case == lru })
	}
	// overTraces is a mean over all traces, shown in the row of the first.
	overTraces := func(value func(*Row) float64) func(*Row) float64 {
		return func(row *Row) float64 {
			var values []float64
			for _, other := range r.Rows {
				if other.Slots == row.Slots && other.Policy == row.Policy {
					values = append(values, value(other))
				}
			}
			if row.Name != r.Rows[0].Name || len(values) < 2 {
				return math.NaN()
			}
			return Mean(values)
		}
	}
	return []layout{
		{"Replayed routing, from a cold cache", r.Rows, []column{{"trace", name.cell}, slots, policy}, []column{
			figure("hit rate", "hit_rate", percent), figure("misses", "misses", count), derived("misses vs "+LayerLRU, change, missRatio),
		}},
		{"Mean over the traces", r.Rows, []column{slots, policy}, []column{
			derived("hit rate", percent, overTraces(func(row *Row) float64 { return row.Figure("hit_rate") })),
			derived("misses vs "+LayerLRU, change, overTraces(missRatio)),
		}},
	}
}
