package result

import (
	"math"
	"slices"
	"strconv"
)

// Summary holds a metric's raw values, in the order measured, and their spread.
type Summary struct {
	Raw       []float64 `json:"raw"`
	Mean      float64   `json:"mean"`
	P90       float64   `json:"p90"`
	P95       float64   `json:"p95"`
	Deviation float64   `json:"deviation"`
}

// Run is one measurement of several metrics.
type Run map[string]float64

// Record adds a run. Values that are not finite, such as a rate over no time, are left out.
func (r *Row) Record(run Run) {
	if r.Figures == nil {
		r.Figures = map[string]float64{}
	}
	r.Skipped = ""
	for metric, value := range run {
		if math.IsNaN(value) || math.IsInf(value, 0) {
			continue
		}
		raw := append(r.Raw(metric), round(value))
		r.Figures[metric] = round(Percentile(raw, 50))
		if len(raw) > 1 {
			if r.Runs == nil {
				r.Runs = map[string]Summary{}
			}
			r.Runs[metric] = summarize(raw)
		}
	}
}

// Raw returns every value of a metric.
func (r *Row) Raw(metric string) []float64 {
	if raw := r.Runs[metric].Raw; len(raw) > 0 {
		return raw
	}
	if value, ok := r.Figures[metric]; ok {
		return []float64{value}
	}
	return nil
}

// Figure returns a metric's median, or NaN if it was not measured. The row may be nil.
func (r *Row) Figure(metric string) float64 {
	if r != nil {
		if value, ok := r.Figures[metric]; ok {
			return value
		}
	}
	return math.NaN()
}

func summarize(raw []float64) Summary {
	mean, squares := Mean(raw), 0.0
	for _, value := range raw {
		squares += (value - mean) * (value - mean)
	}
	return Summary{
		Raw:       raw,
		Mean:      round(mean),
		P90:       round(Percentile(raw, 90)),
		P95:       round(Percentile(raw, 95)),
		Deviation: round(math.Sqrt(squares / float64(len(raw)-1))),
	}
}

// Mean returns NaN for no values.
func Mean(values []float64) float64 {
	sum := 0.0
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

// Percentile interpolates between the nearest ranks. It returns NaN for no values.
func Percentile(values []float64, percent float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	whole, fraction := math.Modf(percent / 100 * float64(len(sorted)-1))
	below, above := sorted[int(whole)], sorted[min(int(whole)+1, len(sorted)-1)]
	return below + fraction*(above-below)
}

// round keeps six significant digits, and all of a count.
func round(value float64) float64 {
	if math.Abs(value) >= 1e5 {
		return math.Round(value)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 6, 64), 64)
	return rounded
}
