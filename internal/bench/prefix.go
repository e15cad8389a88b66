package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"sluice/internal/bench/client"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
)

// A branch is a question and one candidate: 19 tokens.
const (
	questionTokens  = 16
	candidateTokens = 3
)

// PrefixPlan chooses and sizes the prefix lane's measurements. Sizes are in tokens.
type PrefixPlan struct {
	// Measure holds some of result.Grid, Repeat, Restart and Crowd.
	Measure                         []string
	Contexts, Questions, Candidates []int
	Repeat, Restart, Crowd          int
}

// prefixLane is one run of the prefix lane.
type prefixLane struct {
	Options
	source   *workload.Source
	progress *progress
}

// Prefix measures what sharing prefixes saves. If ctx ends, it returns what it has along with the error.
func Prefix(ctx context.Context, o Options, plan PrefixPlan) (*result.Result, error) {
	cases, err := plan.cases()
	if err != nil {
		return nil, err
	}
	r, err := o.begin(result.Prefix)
	if err != nil {
		return nil, err
	}
	r.Prompts = workload.Hash(workload.Prose)
	lane := &prefixLane{o, workload.NewSource(workload.Shape{OutputTokens: chatTokens}, r.Seed), newProgress(o.Progress, o.Runs*len(cases))}
	rows := map[string][]*result.Row{}
	for _, c := range cases {
		rows[c.Name] = append(rows[c.Name], r.Add(c))
	}
	for _, measurement := range []struct {
		name string
		run  func(context.Context, []*result.Row) error
	}{{result.Grid, lane.grid}, {result.Repeat, lane.repeat}, {result.Restart, lane.restart}, {result.Crowd, lane.crowd}} {
		if own := rows[measurement.name]; own != nil && ctx.Err() == nil {
			if err := measurement.run(ctx, own); err != nil && ctx.Err() == nil {
				for _, row := range own {
					row.Fail(err)
				}
				lane.progress.step(own[0], err)
			}
		}
	}
	return r, interrupted(ctx, r)
}

func (p PrefixPlan) cases() ([]result.Case, error) {
	const mostTokens = 1 << 20
	sizes := slices.Concat(p.Contexts, p.Questions, p.Candidates, []int{p.Repeat, p.Restart, p.Crowd})
	if slices.Min(sizes) < 1 || slices.Max(sizes) > mostTokens || len(p.Contexts)*len(p.Questions)*len(p.Candidates) == 0 {
		return nil, fmt.Errorf("token counts, --questions and --candidates must be from 1 to %d", mostTokens)
	}
	if len(p.Measure) == 0 {
		return nil, errors.New("--measure is empty")
	}
	var cases []result.Case
	for _, name := range p.Measure {
		tokens, single := map[string]int{result.Repeat: p.Repeat, result.Restart: p.Restart, result.Crowd: p.Crowd}[name]
		switch {
		case slices.ContainsFunc(cases, func(c result.Case) bool { return c.Name == name }):
		case single:
			cases = append(cases, result.Case{Name: name, Context: tokens})
		case name == result.Grid:
			grid := cross([]result.Case{{Name: name}}, p.Contexts, func(c *result.Case) *int { return &c.Context })
			grid = cross(grid, p.Questions, func(c *result.Case) *int { return &c.Questions })
			cases = append(cases, cross(grid, p.Candidates, func(c *result.Case) *int { return &c.Candidates })...)
		default:
			return nil, fmt.Errorf("there is no measurement %q; choose from grid, repeat, restart, crowd", name)
		}
	}
	return cases, nil
}

// serve runs work on a fresh server that has been warmed up, and notes its command in the rows.
func (l *prefixLane) serve(ctx context.Context, rows []*result.Row, cacheDir string, work func(*server) error) error {
	target := l.sluice(result.Case{}, "--cache-dir", cacheDir)
	// Decode is timed over a fixed number of tokens.
	target.Extra = client.Object{"ignore_eos": true}
	for _, row := range rows {
		row.Command = target.command()
		if cacheDir != "off" {
			row.Command = strings.Replace(row.Command, cacheDir, "TEMPORARY", 1)
		}
	}
	return target.with(ctx, l.Timeout, func(s *server) error {
		if _, err := l.complete(ctx, s, 64, 8); err != nil {
			return fmt.Errorf("warm-up: %w", err)
		}
		return work(s)
	})
}

// text returns this many tokens. With a salt for its lead, no cache holds them.
func (l *prefixLane) text(ctx context.Context, s *server, lead string, tokens int) (string, error) {
	return l.source.Fit(lead, tokens, func(text string) (int, error) { return s.Count(ctx, text) })
}

func (l *prefixLane) grid(ctx context.Context, rows []*result.Row) error {
	return l.serve(ctx, rows, "off", func(s *server) error {
		for round := range l.Runs {
			for _, row := range rows {
				run, err := l.gridCell(ctx, s, row.Case, round%2 == 0)
				switch {
				case ctx.Err() != nil:
					return ctx.Err()
				case err != nil:
					row.Fail(s.explain(err))
				default:
					row.Record(run)
				}
				l.progress.step(row, err, "full_ms", "shared_ms", "speedup")
			}
		}
		return nil
	})
}

// gridCell scores the same branches both ways. Full prefill keeps nothing, so the context is cold in either order.
func (l *prefixLane) gridCell(ctx context.Context, s *server, c result.Case, sharedFirst bool) (result.Run, error) {
	text, err := l.text(ctx, s, l.source.Salt(), c.Context)
	if err != nil {
		return nil, err
	}
	questions, err := l.questions(ctx, s, 2*c.Questions, c.Candidates)
	if err != nil {
		return nil, err
	}
	scores := map[bool]client.Scores{}
	for _, shared := range []bool{sharedFirst, !sharedFirst} {
		if scores[shared], err = s.Score(ctx, text, questions[:c.Questions], shared); err != nil {
			return nil, err
		}
	}
	// Other questions on the context, now cached, cost only their branches.
	branches, err := s.Score(ctx, text, questions[c.Questions:], true)
	if err != nil {
		return nil, err
	}
	shared, full := scores[true], scores[false]
	difference := 0.0
	for i := range shared.Logprobs {
		difference = max(difference, math.Abs(shared.Logprobs[i]-full.Logprobs[i]))
	}
	return result.Run{
		"shared_ms":        milliseconds(shared.Took),
		"full_ms":          milliseconds(full.Took),
		"speedup":          full.Took.Seconds() / shared.Took.Seconds(),
		"prefill_ms":       milliseconds(max(0, shared.Took-branches.Took)),
		"branch_ms":        milliseconds(branches.Took),
		"branch_tokens":    float64(branches.Stats.KV.ComputedTokens),
		"shared_tokens":    float64(shared.Stats.KV.ComputedTokens),
		"full_tokens":      float64(full.Stats.KV.ComputedTokens),
		"cached_tokens":    float64(shared.Stats.KV.CachedTokens),
		"cache_bytes":      float64(shared.Stats.KV.Bytes),
		"score_difference": difference,
	}, nil
}

func (l *prefixLane) questions(ctx context.Context, s *server, count, candidates int) ([]client.Question, error) {
	questions := make([]client.Question, count)
	for i := range questions {
		for _, tokens := range append([]int{questionTokens}, slices.Repeat([]int{candidateTokens}, candidates)...) {
			text, err := l.text(ctx, s, "", tokens)
			if err != nil {
				return nil, err
			}
			if questions[i].Prompt == "" {
				questions[i].Prompt = text
			} else {
				questions[i].Candidates = append(questions[i].Candidates, text)
			}
		}
	}
	return questions, nil
}
