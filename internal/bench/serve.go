package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/bench/client"
	"sluice/internal/bench/launch"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
	"sluice/internal/machine"
)

const maxStreams = 1024

// Load is the requests that each target gets in one round: every workload at every number of streams.
type Load struct {
	workload.Shape
	Workloads []string
	Streams   []int
	// Cold starts a fresh process for each measurement, with the model and the files of Drop
	// out of the page cache, and sends no warm-up.
	Cold bool
	Drop []string
}

// Serve measures the targets in turns. If ctx ends, it returns what it has along with the error.
func Serve(ctx context.Context, o Options, load Load, targets []Target) (*result.Result, error) {
	return compare(ctx, result.Serve, o, load, targets)
}

// comparison is one run of the serve or the experts lane.
type comparison struct {
	Options
	Load
	result   *result.Result
	ballast  launch.Ballast
	progress *progress
}

// cell is the prompts of one measurement. All targets get the same.
type cell struct {
	workload string
	prompts  []workload.Prompt
}

func compare(ctx context.Context, lane string, o Options, load Load, targets []Target) (*result.Result, error) {
	if o.Model != nil {
		load.Drop = slices.Concat(o.Model.Paths, load.Drop)
	}
	if err := load.check(targets); err != nil {
		return nil, err
	}
	r, err := o.begin(lane)
	if err != nil {
		return nil, err
	}
	c := &comparison{Options: o, Load: load, result: r, ballast: launch.Ballast{Command: []string{o.Self, "bench", "hold"}}}
	defer c.ballast.Release()
	c.addRows(targets)
	c.progress = newProgress(o.Progress, o.Runs*len(r.Rows))

	// Rivals with the same RAM follow one another, which also spares the ballast work.
	targets = slices.SortedStableFunc(slices.Values(targets), func(a, b Target) int { return cmp.Compare(a.RAM, b.RAM) })
	source := workload.NewSource(load.Shape, r.Seed)
	for round := range o.Runs {
		cells := c.cells(source)
		warmUp := source.WarmUp(load.Workloads[0])
		// Each round starts one target later, so that none always follows the same other.
		for turn := range targets {
			target := targets[(turn+round)%len(targets)]
			if load.Cold {
				for _, one := range cells {
					c.turn(ctx, target, nil, one)
				}
			} else {
				c.turn(ctx, target, &warmUp, cells...)
			}
		}
	}
	return r, interrupted(ctx, r)
}

// interrupted marks the rows that a cancellation left empty.
func interrupted(ctx context.Context, r *result.Result) error {
	if ctx.Err() == nil {
		return nil
	}
	for _, row := range r.Rows {
		if len(row.Figures) == 0 {
			row.Skipped = cmp.Or(row.Skipped, "interrupted")
		}
	}
	r.Note("The benchmark was interrupted, so some runs are missing.")
	return errors.New("interrupted")
}

func (l Load) check(targets []Target) error {
	if len(l.Workloads) == 0 || len(l.Streams) == 0 || slices.Min(l.Streams) < 1 || slices.Max(l.Streams) > maxStreams {
		return fmt.Errorf("give at least one --workload, and --streams from 1 to %d", maxStreams)
	}
	if l.Cold && len(l.Drop) == 0 {
		return errors.New("--cold needs the files to drop from the page cache; give --gguf or --drop")
	}
	for _, target := range targets {
		if _, err := client.New(strings.ReplaceAll(cmp.Or(target.URL, localURL), "{port}", "1")); err != nil {
			return fmt.Errorf("target %s: %w", target.Name, err)
		}
		if target.Command == nil && (l.Cold || target.RAM != 0) {
			return fmt.Errorf("target %s is already running, so --cold and --ram cannot apply; give --start %[1]s=COMMAND", target.Name)
		}
	}
	return errors.Join(l.Check(l.Workloads), l.drop())
}

func (l Load) drop() error {
	if l.Cold {
		for _, path := range l.Drop {
			if err := machine.DropCache(path); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *comparison) addRows(targets []Target) {
	c.result.Prompts = c.Hash(c.Workloads)
	if slices.Contains(c.Workloads, workload.Replay) {
		c.result.Note("The replay workload runs a synthetic model: it is right for time, memory and bytes read, and says nothing of quality.")
	}
	if c.Cold {
		c.result.Note("Every run started a fresh process, with the model out of the page cache.")
	}
	for _, name := range c.Workloads {
		for _, streams := range c.Streams {
			for _, target := range targets {
				c.row(target, name, streams)
			}
		}
	}
}

// row finds or adds the row of one measurement.
func (c *comparison) row(target Target, name string, streams int) *result.Row {
	key := target.Case
	key.Workload, key.Streams = name, streams
	if i := slices.IndexFunc(c.result.Rows, func(row *result.Row) bool { return row.Case == key }); i >= 0 {
		return c.result.Rows[i]
	}
	row := c.result.Add(key)
	row.Command = target.command()
	return row
}

func (c *comparison) cells(source *workload.Source) []cell {
	var cells []cell
	for _, name := range c.Workloads {
		for _, streams := range c.Streams {
			if c.Cold {
				source.Rewind()
			}
			cells = append(cells, cell{name, source.Prompts(name, streams)})
		}
	}
	return cells
}

// turn measures cells on one life of a target.
func (c *comparison) turn(ctx context.Context, target Target, warmUp *workload.Prompt, cells ...cell) {
	if ctx.Err() != nil {
		return
	}
	s, started, err := c.start(ctx, target, warmUp)
	if err == nil {
		defer s.close()
	}
	for _, cell := range cells {
		row, failure := c.row(target, cell.workload, len(cell.prompts)), err
		if err == nil {
			failure = s.explain(c.measure(ctx, s, row, cell.prompts, started))
		}
		if ctx.Err() != nil {
			return
		}
		if failure != nil {
			row.Fail(failure)
			row.Texts = append(row.Texts, "")
		}
		c.progress.step(row, failure, "ready_ms", "ttft_ms", "prefill_tps", "decode_tps", "hit_rate")
	}
}

// start returns a server that is ready to be measured, and the figures of its start.
func (c *comparison) start(ctx context.Context, target Target, warmUp *workload.Prompt) (*server, result.Run, error) {
	if err := errors.Join(c.drop(), c.ballast.Leave(target.RAM)); err != nil {
		return nil, nil, err
	}
	s, err := target.open(ctx, c.Timeout)
	if err != nil {
		return nil, nil, err
	}
	run := result.Run{}
	if usage, known := s.usage(); known && s.process != nil {
		run["ready_ms"], run["available_bytes"] = milliseconds(s.ready), float64(s.available)
		run["start_read_bytes"] = float64(usage.ReadBytes)
	}
	if warmUp != nil {
		reply, err := s.Generate(ctx, warmUp.Request)
		if err != nil {
			defer s.close()
			return nil, nil, s.explain(fmt.Errorf("warm-up: %w", err))
		}
		s.addFirstToken(run, reply.First)
	}
	return s, run, nil
}
