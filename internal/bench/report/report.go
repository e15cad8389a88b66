// Package report draws benchmark results, as a page or an image that needs no other file.
package report

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"sluice/internal/bench/result"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed chart.css
	chartStyle string

	page = template.Must(template.New("page").Parse(pageSource))
)

var titles = map[string]string{
	result.Serve: "Servers side by side", result.Experts: "The expert cache", result.Prefix: "Shared prefixes",
	result.Perplexity: "Perplexity", result.Cache: "Cache policies",
}

// Input is a result, or else plain text.
type Input struct {
	Name   string
	Result *result.Result
	Text   string
}

// Read opens results and text files. What is named or starts like JSON has to be a result.
func Read(paths []string) ([]Input, error) {
	inputs := make([]Input, len(paths))
	for i, path := range paths {
		const largest = 64 << 20
		if info, err := os.Stat(path); err == nil && info.Size() > largest {
			return nil, fmt.Errorf("%s is too large to be a benchmark result", path)
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		inputs[i].Name = filepath.Base(path)
		switch {
		case filepath.Ext(path) == ".json" || bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
			if inputs[i].Result, err = result.Read(path); err != nil {
				return nil, err
			}
		case utf8.Valid(data) && !bytes.Contains(data, []byte{0}):
			inputs[i].Text = string(data)
		default:
			return nil, fmt.Errorf("%s is neither a benchmark result nor text", path)
		}
	}
	return inputs, nil
}

type section struct {
	Input
	Title   string
	Figures []template.HTML
	// Commands holds each server's command and build, once.
	Commands []string
}

// HTML returns a page with a section for each input.
func HTML(inputs []Input) ([]byte, error) {
	var sections []section
	for _, input := range inputs {
		s := section{Input: input, Title: strings.TrimSuffix(input.Name, filepath.Ext(input.Name))}
		if r := input.Result; r != nil {
			s.Title, s.Commands = titles[r.Lane], commands(r)
			for _, charts := range figures(r) {
				s.Figures = append(s.Figures, template.HTML(figure(charts, nil, ""))) // figure escapes its text
			}
		}
		sections = append(sections, s)
	}
	var out bytes.Buffer
	err := page.Execute(&out, map[string]any{"Sections": sections, "ChartStyle": template.CSS(chartStyle)})
	return out.Bytes(), err
}

func commands(r *result.Result) []string {
	lines := []string{r.Command}
	for _, row := range r.Rows {
		line := row.Command
		if row.Build != "" {
			line = strings.TrimSpace(fmt.Sprintf("%s  # %s %s", line, row.Name, row.Build))
		}
		if line != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// SVG draws decode and prefill speed against memory, for the first workload of the serve and
// experts results. Several results are drawn as one; of two rows for the same case, the later counts.
func SVG(inputs []Input) ([]byte, error) {
	var rows []*result.Row
	var caption []string
	for _, input := range inputs {
		if r := input.Result; r != nil && (r.Lane == result.Serve || r.Lane == result.Experts) {
			rows = append(rows, r.Rows...)
			for _, line := range slices.Concat(r.Setting(), r.Notes) {
				// Each result has measured the bandwidths anew; the first one's stand for all.
				if !slices.Contains(caption, line) && (len(rows) == len(r.Rows) || slices.Contains(r.Notes, line)) {
					caption = append(caption, line)
				}
			}
		}
	}
	if len(rows) == 0 {
		return nil, errors.New("--svg needs a result of 'bench serve' or 'bench experts'")
	}
	charts := speedCharts(groups(rows, func(row *result.Row) string { return row.Workload })[0])
	if charts[0].empty() {
		return nil, errors.New("the results hold no speeds to draw")
	}
	// The image brings its own background, because the page that shows it may not follow the system's theme.
	backdrop := "<style>\n" + chartStyle + "</style>\n" + `<rect width="100%" height="100%" rx="8" class="backdrop"/>` + "\n"
	return []byte(figure(charts, append(caption, "Bars are medians; lines span the runs."), backdrop)), nil
}
