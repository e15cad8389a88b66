package result

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"sluice/internal/bytesize"
)

// Table is formatted figures. Its first Labels columns name the case.
type Table struct {
	Title  string
	Header []string
	Labels int
	Rows   [][]string
}

// column formats one cell of a row; "" means that the row has nothing to say.
type column struct {
	header string
	cell   func(*Row) string
}

// layout is a table before it is filled.
type layout struct {
	title   string
	rows    []*Row
	labels  []column
	figures []column
}

// Tables returns the lane's tables, without the rows and columns that would be empty.
func (r *Result) Tables() []Table {
	var tables []Table
	for _, l := range layouts[r.Lane](r) {
		rows := where(l.rows, func(row *Row) bool {
			return row.Skipped == "" && slices.ContainsFunc(l.figures, func(c column) bool { return c.cell(row) != "" })
		})
		if len(rows) == 0 {
			continue
		}
		table := Table{Title: l.title, Rows: make([][]string, len(rows))}
		table.fill(l.labels, rows)
		table.Labels = len(table.Header)
		table.fill(l.figures, rows)
		tables = append(tables, table)
	}
	return tables
}

func (t *Table) fill(columns []column, rows []*Row) {
	for _, c := range columns {
		if !slices.ContainsFunc(rows, func(row *Row) bool { return c.cell(row) != "" }) {
			continue
		}
		t.Header = append(t.Header, c.header)
		for i, row := range rows {
			cell := c.cell(row)
			if cell == "" {
				cell = "-"
			}
			t.Rows[i] = append(t.Rows[i], cell)
		}
	}
}

func where(rows []*Row, keep func(*Row) bool) []*Row {
	return slices.DeleteFunc(slices.Clone(rows), func(row *Row) bool { return !keep(row) })
}

// Setting describes the machine and the model in a line each.
func (r *Result) Setting() []string {
	var lines []string
	if m := r.Machine; m != nil {
		line := fmt.Sprintf("%s, %d cores (%s), %s RAM at %.1f GB/s", m.CPU, m.Cores, m.Vector, bytesize.Format(m.Memory), m.MemoryBandwidth/1e9)
		if m.ReadBandwidth > 0 {
			line += fmt.Sprintf(", storage at %.1f GB/s", m.ReadBandwidth/1e9)
		}
		lines = append(lines, line+", "+m.System)
	}
	if m := r.Model; m != nil {
		lines = append(lines, fmt.Sprintf("%s: %s %s, %s, of which a token reads %s",
			m.File, m.Architecture, m.Quantization, bytesize.Format(m.Bytes), bytesize.Format(m.TokenBytes)))
	}
	return lines
}

// Problems lists the cases that were skipped and the runs that failed, with the reasons.
func (r *Result) Problems() []string {
	var lines []string
	for _, row := range r.Rows {
		if row.Skipped != "" {
			lines = append(lines, fmt.Sprintf("Skipped %s: %s", row.Case, row.Skipped))
		} else if len(row.Failures) > 0 {
			lines = append(lines, fmt.Sprintf("%d failed in %s, the first with: %s", len(row.Failures), row.Case, row.Failures[0]))
		}
	}
	return lines
}

// Print writes the result for a terminal.
func (r *Result) Print(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	paragraph := func(lines []string) {
		if len(lines) > 0 {
			fmt.Fprintf(out, "%s\n\n", strings.Join(lines, "\n"))
		}
	}
	paragraph(r.Setting())
	for _, table := range r.Tables() {
		lines := []string{table.Title, strings.Join(table.Header, "\t")}
		for _, row := range table.Rows {
			lines = append(lines, strings.Join(row, "\t"))
		}
		paragraph(lines)
	}
	paragraph(slices.Concat(r.Problems(), r.Notes))
	return out.Flush()
}

// String names the case in a few words.
func (c Case) String() string {
	var parts []string
	add := func(pattern, value string) {
		if value != "" {
			parts = append(parts, fmt.Sprintf(pattern, value))
		}
	}
	add("%s", c.Name)
	add("%s RAM", setSize(c.RAM))
	add("memory %s", setSize(c.Memory))
	add("%s slots", setCount(c.Slots))
	add("%s", c.Policy)
	add("predictor %s", c.Predictor)
	add("%s reader", c.Reader)
	add("%s kernels", c.Kernels)
	add("context %s", setCount(c.Context))
	add("%s", c.Workload)
	if c.Streams > 1 {
		add("%s streams", setCount(c.Streams))
	}
	if c.Questions > 0 {
		add("%s", fmt.Sprintf("%d x %d branches", c.Questions, c.Candidates))
	}
	return strings.Join(parts, ", ")
}

// RAMLabel names an amount of RAM left, where 0 is all of it.
func RAMLabel(ram int64) string {
	if ram == 0 {
		return "all"
	}
	return setSize(ram)
}

// setSize and setCount format a setting, where 0 means that it was not set.
func setSize(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	return strings.NewReplacer(".00 ", " ", ".0 ", " ").Replace(bytesize.Format(bytes))
}

func setCount(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// Number formats a figure to three significant digits, or whole if it is larger.
func Number(value float64) string {
	switch size := math.Abs(value); {
	case size >= 99.95 || size == 0:
		return fmt.Sprintf("%.0f", value)
	case size >= 9.995:
		return fmt.Sprintf("%.1f", value)
	case size >= 0.1:
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.2g", value)
}

func size(value float64) string    { return bytesize.Format(int64(value)) }
func count(value float64) string   { return fmt.Sprintf("%.0f", value) }
func percent(value float64) string { return fmt.Sprintf("%.1f%%", 100*value) }
func change(value float64) string  { return fmt.Sprintf("%+.1f%%", 100*(value-1)) }
func times(value float64) string   { return fmt.Sprintf("%.2fx", value) }

// derived is a column computed from a row's figures, and empty where one of them is missing.
func derived(header string, format func(float64) string, compute func(*Row) float64) column {
	return column{header, func(row *Row) string {
		if value := compute(row); !math.IsNaN(value) && !math.IsInf(value, 0) {
			return format(value)
		}
		return ""
	}}
}

func figure(header, metric string, format func(float64) string) column {
	return derived(header, format, func(row *Row) float64 { return row.Figure(metric) })
}

// spread is a median with its standard deviation.
func spread(header, metric string) column {
	median := figure(header, metric, Number)
	return column{header, func(row *Row) string {
		if summary, ok := row.Runs[metric]; ok {
			return fmt.Sprintf("%s ±%.0f%%", median.cell(row), 100*summary.Deviation/max(summary.Mean, 1e-9))
		}
		return median.cell(row)
	}}
}
