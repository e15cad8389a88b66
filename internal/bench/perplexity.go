package bench

import (
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"sluice/internal/bench/client"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
)

const (
	// Text is scored in passages of about 400 tokens, each after a lead-in that is not scored.
	passageWords = 300
	leadInWords  = 16
)

// word takes the space before it, as most vocabularies do. Scripts without spaces are cut every 16 characters.
var word = regexp.MustCompile(`\s*\S{1,16}`)

// Perplexity scores a text under plain llama.cpp, and under the expert cache with each set of kernels.
// If ctx ends, it returns what it has along with the error.
func Perplexity(ctx context.Context, o Options, text string) (*result.Result, error) {
	words := word.FindAllString(text, -1)
	if len(words) <= leadInWords || !utf8.ValidString(text) {
		return nil, errors.New("the text must be UTF-8, and longer than 16 words")
	}
	r, err := o.begin(result.Perplexity)
	if err != nil {
		return nil, err
	}
	r.Prompts, r.Seed = workload.Hash(text), 0
	cases := []result.Case{{Name: result.CacheOff}, {Name: result.CacheOn, Kernels: "ggml"}, {Name: result.CacheOn, Kernels: "auto"}}
	progress := newProgress(o.Progress, len(cases))
	for _, c := range cases {
		row, target := r.Add(c), o.sluice(c, serveFlags(c)...)
		row.Command = target.command()
		if ctx.Err() != nil {
			continue
		}
		err := target.with(ctx, o.Timeout, func(s *server) error { return scoreWords(ctx, s, words, row) })
		if err != nil && ctx.Err() == nil {
			row.Fail(err)
		}
		progress.step(row, err, "perplexity")
	}
	return r, interrupted(ctx, r)
}

func scoreWords(ctx context.Context, s *server, words []string, row *result.Row) error {
	var logprob, tokens float64
	for passage := range slices.Chunk(words, passageWords) {
		if len(passage) <= leadInWords {
			break
		}
		scored := strings.Join(passage[leadInWords:], "")
		question := client.Question{Prompt: passage[leadInWords-1], Candidates: []string{scored}}
		scores, err := s.Score(ctx, strings.Join(passage[:leadInWords-1], ""), []client.Question{question}, false)
		if err != nil {
			return err
		}
		count, err := s.Count(ctx, scored)
		if err != nil {
			return err
		}
		logprob, tokens = logprob+scores.Logprobs[0], tokens+float64(count)
	}
	row.Record(result.Run{"tokens": tokens, "perplexity": math.Exp(-logprob / tokens)})
	return nil
}
