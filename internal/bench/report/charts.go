package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"sluice/internal/bench/result"
)

// figures returns a result's charts. Those of one figure have the same series.
func figures(r *result.Result) [][]*chart {
	var figures [][]*chart
	switch r.Lane {
	case result.Serve, result.Experts:
		for _, rows := range groups(r.Rows, func(row *result.Row) string { return row.Workload }) {
			figures = append(figures, speedCharts(rows), streamCharts(rows), hitRateCharts(rows))
		}
	case result.Prefix:
		grid := slices.DeleteFunc(slices.Clone(r.Rows), func(row *result.Row) bool { return row.Name != result.Grid })
		for _, rows := range groups(grid, func(row *result.Row) int { return row.Context }) {
			figures = append(figures, gridCharts(rows))
		}
	case result.Cache:
		for _, rows := range groups(r.Rows, func(row *result.Row) string { return row.Name }) {
			figures = append(figures, traceCharts(rows))
		}
	}
	return slices.DeleteFunc(figures, func(charts []*chart) bool { return len(charts) == 0 || charts[0].empty() })
}

func (c *chart) empty() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(c.marks)), func(m mark) bool { return !math.IsNaN(m.value) })
}

// groups splits rows by a key, in the order in which the keys first appear.
func groups[K comparable](rows []*result.Row, key func(*result.Row) K) [][]*result.Row {
	var groups [][]*result.Row
	index := map[K]int{}
	for _, row := range rows {
		if _, seen := index[key(row)]; !seen {
			index[key(row)], groups = len(groups), append(groups, nil)
		}
		groups[index[key(row)]] = append(groups[index[key(row)]], row)
	}
	return groups
}

// memoryAxis is the setting that a chart runs over. take removes it from a case and returns it.
type memoryAxis struct {
	name  string
	take  func(*result.Case) int64
	label func(int64) string
}

var memoryAxes = []memoryAxis{
	{"RAM available", func(c *result.Case) (v int64) { v, c.RAM = c.RAM, 0; return v }, result.RAMLabel},
	{"--memory", func(c *result.Case) (v int64) { v, c.Memory = c.Memory, 0; return v }, orUnset(result.RAMLabel)},
	{"slots per layer", func(c *result.Case) (v int64) { v, c.Slots = int64(c.Slots), 0; return v },
		orUnset(func(v int64) string { return strconv.FormatInt(v, 10) })},
}

func orUnset(label func(int64) string) func(int64) string {
	return func(value int64) string {
		if value == 0 {
			return "not set"
		}
		return label(value)
	}
}

// values lists the axis' settings in ascending order, with 0, which is no limit, last.
func (a memoryAxis) values(rows []*result.Row) []int64 {
	var values []int64
	for _, row := range rows {
		c := row.Case
		values = append(values, a.take(&c))
	}
	slices.SortFunc(values, func(a, b int64) int { return cmp.Compare(cmp.Or(a, math.MaxInt64), cmp.Or(b, math.MaxInt64)) })
	return slices.Compact(values)
}

// againstMemory charts one workload's rows with the fewest streams, over the setting that varies most.
func againstMemory(rows []*result.Row, title, metric string, scale float64) *chart {
	fewest := slices.MinFunc(rows, func(a, b *result.Row) int { return a.Streams - b.Streams }).Streams
	axis := slices.MaxFunc(memoryAxes, func(a, b memoryAxis) int { return len(a.values(rows)) - len(b.values(rows)) })
	c := &chart{title: title, axis: axis.name}
	for _, value := range axis.values(rows) {
		c.categories = append(c.categories, axis.label(value))
	}
	for _, row := range rows {
		if series := row.Case; row.Streams == fewest {
			series.Workload = ""
			category := axis.label(axis.take(&series))
			c.add(series.String(), category, row, metric, scale)
		}
	}
	return c
}

func speedCharts(rows []*result.Row) []*chart {
	return []*chart{
		againstMemory(rows, "Decode, tokens/s ("+rows[0].Workload+")", "decode_tps", 1),
		againstMemory(rows, "Prefill, tokens/s ("+rows[0].Workload+")", "prefill_tps", 1),
	}
}

func hitRateCharts(rows []*result.Row) []*chart {
	cached := slices.DeleteFunc(slices.Clone(rows), func(row *result.Row) bool { return row.Raw("hit_rate") == nil })
	if len(groups(cached, func(row *result.Row) result.Case { c := row.Case; c.Streams = 0; return c })) < 2 {
		return nil
	}
	return []*chart{
		againstMemory(cached, "Hit rate in decode, %", "decode_hit_rate", 100),
		againstMemory(cached, "Decode time spent waiting for experts, %", "decode_stall_share", 100),
	}
}

func streamCharts(rows []*result.Row) []*chart {
	total := &chart{title: "All streams together, tokens/s by wall time (" + rows[0].Workload + ")", axis: "streams"}
	latency := &chart{title: "Time to first token, s", axis: "streams"}
	for _, row := range rows {
		series := row.Case
		series.Workload, series.Streams = "", 0
		total.add(series.String(), strconv.Itoa(row.Streams), row, "wall_tps", 1)
		latency.add(series.String(), strconv.Itoa(row.Streams), row, "ttft_ms", 0.001)
	}
	if len(total.categories) < 2 {
		return nil
	}
	return []*chart{total, latency}
}

func gridCharts(rows []*result.Row) []*chart {
	c := &chart{title: fmt.Sprintf("Seconds to score, with %d tokens of context", rows[0].Context), axis: "questions x candidates"}
	for _, row := range rows {
		category := fmt.Sprintf("%d x %d", row.Questions, row.Candidates)
		c.add("shared prefill", category, row, "shared_ms", 0.001)
		c.add("full prefill", category, row, "full_ms", 0.001)
	}
	return []*chart{c}
}

func traceCharts(rows []*result.Row) []*chart {
	c := &chart{title: "Hit rate, % (" + rows[0].Name + ")", axis: "slots per layer", lines: true}
	for _, row := range slices.SortedStableFunc(slices.Values(rows), func(a, b *result.Row) int { return a.Slots - b.Slots }) {
		c.add(row.Policy, strconv.Itoa(row.Slots), row, "hit_rate", 100)
	}
	return []*chart{c}
}
