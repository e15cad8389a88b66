package bench

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"sluice/internal/bench/client"
	"sluice/internal/bench/result"
	"sluice/internal/machine"
)

const (
	// chatTokens is the length of the replies whose decoding is timed.
	chatTokens = 64
	// crowdTokens is the length of each conversation that crowds the cache.
	crowdTokens = 2000
)

// exchange is a request and its reply.
type exchange struct {
	request client.Request
	*client.Reply
}

// complete continues new text.
func (l *prefixLane) complete(ctx context.Context, s *server, in, out int) (exchange, error) {
	text, err := l.text(ctx, s, l.source.Salt(), in)
	if err != nil {
		return exchange{}, err
	}
	request := client.Request{Raw: true, Prompt: text, MaxTokens: out}
	reply, err := s.Generate(ctx, request)
	return exchange{request, reply}, err
}

// repeat sends a prompt twice, and weighs the second time to first token against a decode step.
func (l *prefixLane) repeat(ctx context.Context, rows []*result.Row) error {
	row := rows[0]
	return l.serve(ctx, rows, "off", func(s *server) error {
		for range l.Runs {
			first, err := l.complete(ctx, s, row.Context, chatTokens)
			if err != nil {
				return err
			}
			again, err := s.Generate(ctx, first.request)
			if err != nil {
				return err
			}
			row.Record(result.Run{
				"ttft_ms":        milliseconds(first.TTFT()),
				"repeat_ttft_ms": milliseconds(again.TTFT()),
				"step_ms":        1000 / again.DecodeRate(),
				"repeat_steps":   again.TTFT().Seconds() * again.DecodeRate(),
				"cached_tokens":  float64(again.CachedTokens),
			})
			l.progress.step(row, nil, "repeat_ttft_ms", "repeat_steps")
		}
		return nil
	})
}

// restart prefills a prompt in one process, and sends it again to the next.
func (l *prefixLane) restart(ctx context.Context, rows []*result.Row) error {
	row := rows[0]
	for range l.Runs {
		var first exchange
		var again *client.Reply
		err := inTemporaryDir(func(dir string) error {
			err := l.serve(ctx, rows, dir, func(s *server) (err error) {
				first, err = l.complete(ctx, s, row.Context, 1)
				return err
			})
			if err != nil {
				return err
			}
			if err := dropTree(dir); err != nil {
				return err
			}
			return l.serve(ctx, rows, dir, func(s *server) (err error) {
				again, err = s.Generate(ctx, first.request)
				return err
			})
		})
		if err != nil {
			return err
		}
		run := result.Run{
			"ttft_ms":          milliseconds(first.TTFT()),
			"restored_ttft_ms": milliseconds(again.TTFT()),
			"speedup":          first.TTFT().Seconds() / again.TTFT().Seconds(),
		}
		if again.Stats != nil {
			run["restored_tokens"] = float64(again.Stats.KV.RestoredTokens)
		}
		row.Record(run)
		l.progress.step(row, nil, "ttft_ms", "restored_ttft_ms")
	}
	return nil
}

// crowd decodes one short chat before and after the cache is filled with other conversations.
func (l *prefixLane) crowd(ctx context.Context, rows []*result.Row) error {
	row := rows[0]
	chat := l.source.Prompts("short", 1)[0].Request
	decode := func(s *server, metric string) error {
		// The first reply is a warm-up: it reads the chat's experts.
		for i := range 1 + l.Runs {
			reply, err := s.Generate(ctx, chat)
			if err != nil {
				return err
			}
			if i > 0 {
				row.Record(result.Run{metric: reply.DecodeRate()})
			}
		}
		return nil
	}
	return inTemporaryDir(func(dir string) error {
		return l.serve(ctx, rows, dir, func(s *server) error {
			if err := decode(s, "empty_tps"); err != nil {
				return err
			}
			others, err := l.fill(ctx, s, row.Context)
			if err != nil {
				return err
			}
			// A new salt puts the chat after the others in the cache, as a new user's would be.
			chat = l.source.Prompts("short", 1)[0].Request
			if err := decode(s, "crowded_tps"); err != nil {
				return err
			}
			cached, err := cachedTokens(ctx, s, others)
			if err != nil {
				return err
			}
			row.Record(result.Run{"cached_tokens": float64(cached)})
			l.progress.done += l.Runs - 1
			l.progress.step(row, nil, "empty_tps", "crowded_tps")
			return nil
		})
	})
}

func (l *prefixLane) fill(ctx context.Context, s *server, tokens int) ([]client.Request, error) {
	var requests []client.Request
	for ; tokens > 0; tokens -= crowdTokens {
		other, err := l.complete(ctx, s, min(tokens, crowdTokens), 1)
		if err != nil {
			return nil, err
		}
		requests = append(requests, other.request)
	}
	return requests, nil
}

// cachedTokens shows that a server did not keep its speed by forgetting.
func cachedTokens(ctx context.Context, s *server, requests []client.Request) (int, error) {
	total := 0
	for _, request := range requests {
		reply, err := s.Generate(ctx, request)
		if err != nil {
			return 0, err
		}
		total += reply.CachedTokens
	}
	return total, nil
}

func inTemporaryDir(work func(dir string) error) error {
	dir, err := os.MkdirTemp("", "sluice-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return work(dir)
}

// dropTree removes a folder's files from the page cache.
func dropTree(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return machine.DropCache(path)
	})
}
