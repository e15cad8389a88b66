package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"sluice/internal/bench/result"
)

// chart is series of values over named categories, as grouped bars or as lines.
type chart struct {
	title, axis string
	lines       bool
	// categories and series keep the order in which they were added.
	categories, series []string
	marks              map[[2]string]mark
}

// mark is a median and the range of its runs. A NaN value is a case that could not run.
type mark struct{ value, low, high float64 }

func (c *chart) add(series, category string, row *result.Row, metric string, scale float64) {
	if !slices.Contains(c.series, series) {
		c.series = append(c.series, series)
	}
	if !slices.Contains(c.categories, category) {
		c.categories = append(c.categories, category)
	}
	if c.marks == nil {
		c.marks = map[[2]string]mark{}
	}
	raw := row.Raw(metric)
	c.marks[[2]string{series, category}] = mark{
		scale * row.Figure(metric), scale * result.Percentile(raw, 0), scale * result.Percentile(raw, 100),
	}
}

// The layout of one chart, in pixels.
const (
	chartWidth  = 480
	chartHeight = 290
	plotLeft    = 44
	plotRight   = chartWidth - 12
	plotTop     = 44
	plotBottom  = chartHeight - 50
	lineHeight  = 22
	// letterWidth is generous, because the reader's font is not known.
	letterWidth = 7.2
	colours     = 8
)

// canvas is an SVG image being written.
type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, class, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" class="%s">%s</text>`+"\n", x, y, class, html.EscapeString(text))
}

func (c *canvas) line(x1, y1, x2, y2 float64, class string) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fL%.1f %.1f" class="%s"/>`+"\n", x1, y1, x2, y2, class)
}

func (c *canvas) box(x, y, width, height float64, series int, tip string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" rx="2" class="s%d"><title>%s</title></rect>`+"\n",
		x, y, width, height, series%colours, html.EscapeString(tip))
}

// figure draws charts of the same series side by side, under one legend and above a caption.
func figure(charts []*chart, caption []string, style string) string {
	var body canvas
	width := float64(chartWidth * len(charts))
	y := body.legend(charts[0].series, width)
	var titles []string
	for i, c := range charts {
		fmt.Fprintf(&body, `<g transform="translate(%d %.0f)">`+"\n", i*chartWidth, y)
		c.draw(&body)
		body.WriteString("</g>\n")
		titles = append(titles, c.title)
	}
	y += chartHeight
	for _, line := range wrap(caption, int(width/6)) {
		body.text(12, y+10, "note", line)
		y += 17
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" class="chart" viewBox="0 0 %.0f %.0f" width="%.0[1]f" height="%.0[2]f" role="img" aria-label="%s">`+"\n%s%s</svg>\n",
		width, y+6, html.EscapeString(strings.Join(titles, "; ")), style, &body)
}

func wrap(paragraphs []string, letters int) []string {
	var lines []string
	for _, paragraph := range paragraphs {
		line := ""
		for word := range strings.FieldsSeq(paragraph) {
			if line != "" && len(line)+len(word) >= letters {
				lines, line = append(lines, line), ""
			}
			line = strings.TrimSpace(line + " " + word)
		}
		lines = append(lines, line)
	}
	return lines
}

// legend returns its height.
func (c *canvas) legend(series []string, width float64) float64 {
	x, y := 12.0, float64(lineHeight)
	for i, name := range series {
		needed := 34 + letterWidth*float64(len(name))
		if x > 12 && x+needed > width+20 {
			x, y = 12, y+lineHeight
		}
		c.box(x, y-10, 11, 11, i, name)
		c.text(x+16, y, "key", name)
		x += needed
	}
	return y + 8
}

// scale maps values to heights.
type scale struct{ low, high, step float64 }

func (s scale) y(value float64) float64 {
	return plotBottom - (value-s.low)/(s.high-s.low)*(plotBottom-plotTop)
}

// scale chooses round ticks. Bars start at zero; lines need not.
func (c *chart) scale() scale {
	low, high := math.Inf(1), 1e-9
	for _, m := range c.marks {
		if !math.IsNaN(m.value) {
			low, high = min(low, m.low), max(high, m.high)
		}
	}
	if !c.lines || low >= high {
		low = 0
	}
	rough := (high - low) / 5
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step*factor >= rough {
			step *= factor
			break
		}
	}
	return scale{math.Floor(low/step) * step, math.Ceil(high/step) * step, step}
}

func (c *chart) draw(out *canvas) {
	s := c.scale()
	out.text(12, 20, "title", c.title)
	for i := range min(10, int(math.Round((s.high-s.low)/s.step))+1) {
		tick := s.low + float64(i)*s.step
		out.line(plotLeft, s.y(tick), plotRight, s.y(tick), "grid")
		out.text(plotLeft-7, s.y(tick)+4, "tick end", fmt.Sprintf("%.6g", tick))
	}
	band := float64(plotRight-plotLeft) / float64(len(c.categories))
	for i, category := range c.categories {
		centre := plotLeft + band*(float64(i)+0.5)
		out.text(centre, plotBottom+18, "key middle", category)
		if c.lines {
			c.drawPoints(out, s, i, centre, band)
		} else {
			c.drawBars(out, s, category, centre, band)
		}
	}
	out.text((plotLeft+plotRight)/2, plotBottom+37, "tick middle", c.axis)
}

func (c *chart) drawBars(out *canvas, s scale, category string, centre, band float64) {
	width := min(44, band*0.86/float64(len(c.series)))
	present := slices.DeleteFunc(slices.Clone(c.series), func(series string) bool {
		_, ok := c.marks[[2]string{series, category}]
		return !ok
	})
	for i, series := range present {
		m, colour := c.marks[[2]string{series, category}], slices.Index(c.series, series)
		x := centre + width*(float64(i)+0.5-float64(len(present))/2)
		if math.IsNaN(m.value) {
			fmt.Fprintf(out, `<text transform="translate(%.1f %d) rotate(-90)" class="note s%d">did not run</text>`+"\n", x+4, plotBottom-5, colour%colours)
			continue
		}
		label := barLabel(m.value)
		out.box(x-width/2+1, s.y(m.value), max(1, width-2), plotBottom-s.y(m.value), colour, series+": "+result.Number(m.value))
		if m.high > m.low {
			out.line(x, s.y(m.low), x, s.y(m.high), "range")
		}
		if width >= 5.2*float64(len(label)) {
			out.text(x, s.y(m.high)-4, "value middle", label)
		}
	}
}

// barLabel is short enough for narrow bars.
func barLabel(value float64) string {
	switch {
	case value >= 9.95:
		return fmt.Sprintf("%.0f", value)
	case value >= 0.995:
		return fmt.Sprintf("%.1f", value)
	}
	return result.Number(value)
}

// drawPoints joins each series' point to its point in the category before.
func (c *chart) drawPoints(out *canvas, s scale, category int, x, band float64) {
	for i, series := range c.series {
		m, ok := c.marks[[2]string{series, c.categories[category]}]
		if !ok || math.IsNaN(m.value) {
			continue
		}
		if category > 0 {
			if before, ok := c.marks[[2]string{series, c.categories[category-1]}]; ok && !math.IsNaN(before.value) {
				out.line(x-band, s.y(before.value), x, s.y(m.value), fmt.Sprintf("curve s%d", i%colours))
			}
		}
		out.box(x-3, s.y(m.value)-3, 6, 6, i, series+": "+result.Number(m.value))
	}
}
