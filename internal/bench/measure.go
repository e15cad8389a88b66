package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"sluice/internal/bench/client"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
)

// idleTime is how long an idle server's CPU is watched. Linux counts in hundredths of a second.
const idleTime = 250 * time.Millisecond

// measure sends the prompts at once and records them as one run. If any fails the run has no figures,
// because the others then had the server to themselves.
func (c *comparison) measure(ctx context.Context, s *server, row *result.Row, prompts []workload.Prompt, started result.Run) error {
	before, _ := s.usage()
	start := time.Now()
	replies, err := s.generateAll(ctx, prompts)
	if err != nil {
		return err
	}
	wall := time.Since(start)
	after, local := s.usage()

	run := speedFigures(replies, wall)
	maps.Copy(run, started)
	maps.Copy(run, expertFigures(replies))
	if c.Cold {
		s.addFirstToken(run, slices.MinFunc(replies, byFirstToken).First)
	}
	if local {
		run["peak_bytes"] = float64(after.Peak)
		run["busy_cores"] = (after.CPU - before.CPU).Seconds() / wall.Seconds()
		run["kernel_read_bytes"] = float64(after.ReadBytes - before.ReadBytes)
		if reported, ok := run["ssd_bytes"]; ok {
			run["ssd_share"] = reported / run["kernel_read_bytes"]
		}
		s.addIdle(run)
	}
	if len(prompts) == 1 {
		if again, err := s.repeat(ctx, prompts[0].Request, replies[0]); err == nil {
			run["repeat_ttft_ms"] = milliseconds(again.TTFT())
		} else if ctx.Err() == nil {
			row.Fail(fmt.Errorf("the repeated prompt: %w", err))
		}
	}
	if err := c.ballast.Check(); err != nil {
		return err
	}
	row.Record(run)
	row.Build = cmp.Or(row.Build, replies[0].Fingerprint)
	if row.Build == "" {
		row.Build = s.Build(ctx)
	}
	c.recordTexts(row, prompts, replies)
	return nil
}

// repeat asks again for few tokens, but enough to pass those that some models open with and show no text for.
func (s *server) repeat(ctx context.Context, request client.Request, first *client.Reply) (*client.Reply, error) {
	silent := first.OutputTokens - len(first.Gaps) - 1
	request.MaxTokens = min(request.MaxTokens, 2+max(0, silent))
	return s.Generate(ctx, request)
}

func (s *server) generateAll(ctx context.Context, prompts []workload.Prompt) ([]*client.Reply, error) {
	replies := make([]*client.Reply, len(prompts))
	group, ctx := errgroup.WithContext(ctx)
	for i, prompt := range prompts {
		group.Go(func() (err error) {
			replies[i], err = s.Generate(ctx, prompt.Request)
			return err
		})
	}
	return replies, group.Wait()
}

func (s *server) addFirstToken(run result.Run, first time.Time) {
	if s.process != nil {
		run["start_to_token_ms"] = milliseconds(first.Sub(s.process.Started))
	}
}

func (s *server) addIdle(run result.Run) {
	before, _ := s.usage()
	start := time.Now()
	time.Sleep(idleTime)
	if after, ok := s.usage(); ok {
		run["idle_bytes"] = float64(after.Resident)
		run["idle_cores"] = (after.CPU - before.CPU).Seconds() / time.Since(start).Seconds()
	}
}

func (c *comparison) recordTexts(row *result.Row, prompts []workload.Prompt, replies []*client.Reply) {
	if row.Stops == nil {
		row.Stops = map[string]int{}
	}
	var texts []string
	for i, reply := range replies {
		texts = append(texts, reply.Text)
		row.Stops[reply.Stop]++
		if expected := prompts[i].Expected; expected != "" && !slices.Equal(strings.Fields(reply.Text), strings.Fields(expected)) {
			c.result.Note(fmt.Sprintf("%s did not continue the replay as the replay model does, so it chose other experts.", row.Name))
		}
		if reply.CachedTokens > reply.PromptTokens*3/4 {
			c.result.Note(fmt.Sprintf("%s had most of a new prompt cached, which flatters its time to first token; turn its disk cache off.", row.Name))
		}
	}
	row.Texts = append(row.Texts, workload.Hash(texts...))
}

func byFirstToken(a, b *client.Reply) int { return a.First.Compare(b.First) }

// speedFigures gives means over the streams, and totals for the two aggregate rates.
func speedFigures(replies []*client.Reply, wall time.Duration) result.Run {
	run, streams := result.Run{}, float64(len(replies))
	var gaps []float64
	for _, reply := range replies {
		run["prompt_tokens"] += float64(reply.PromptTokens) / streams
		run["cached_tokens"] += float64(reply.CachedTokens) / streams
		run["output_tokens"] += float64(reply.OutputTokens) / streams
		run["ttft_ms"] += milliseconds(reply.TTFT()) / streams
		run["prefill_tps"] += reply.PrefillRate() / streams
		run["decode_tps"] += reply.DecodeRate() / streams
		for _, gap := range reply.Gaps {
			gaps = append(gaps, milliseconds(gap))
		}
	}
	for _, percent := range []float64{50, 95, 99} {
		run[fmt.Sprintf("itl_p%g_ms", percent)] = result.Percentile(gaps, percent)
	}
	first := slices.MinFunc(replies, byFirstToken).First
	last := slices.MaxFunc(replies, func(a, b *client.Reply) int { return a.Last.Compare(b.Last) }).Last
	run["wall_tps"] = streams * run["output_tokens"] / wall.Seconds()
	run["window_tps"] = streams * (run["output_tokens"] - 1) / last.Sub(first).Seconds()
	return run
}

// expertFigures adds up Sluice's own counters. It is empty without an expert cache.
func expertFigures(replies []*client.Reply) result.Run {
	run := result.Run{}
	var hits, misses, decodeHits, decodeMisses, decodeMS float64
	for _, reply := range replies {
		if reply.Stats == nil {
			return nil
		}
		e := reply.Stats.Experts
		hits, misses = hits+e.Hits, misses+e.Misses
		decodeHits, decodeMisses = decodeHits+e.Decode.Hits, decodeMisses+e.Decode.Misses
		decodeMS += reply.Stats.DecodeMS
		run["ssd_bytes"] += e.SSDBytes
		run["prefetched"] += e.Prefetched
		run["prefetch_used"] += e.PrefetchUsed
		run["prefill_stall_ms"] += e.Prefill.StallMS
		run["decode_stall_ms"] += e.Decode.StallMS
	}
	if hits+misses == 0 {
		return nil
	}
	run["hit_rate"] = hits / (hits + misses)
	run["decode_hit_rate"] = decodeHits / (decodeHits + decodeMisses)
	run["decode_stall_share"] = run["decode_stall_ms"] / decodeMS
	return run
}
