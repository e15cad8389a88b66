// Package workload makes the prompts of the benchmarks.
package workload

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"sluice/internal/bench/client"
)

// Prose is about a thousand tokens of English. It and the code were written by a model for this project.
//
//go:embed prose.txt
var Prose string

//go:embed code.txt
var code string

// Replay names the workload of the replay model, which continues "t0000 t0001 " with "t0002 ".
const Replay = "replay"

// The tasks ask for more than any run lets the model write.
const (
	proseTask = "\n\nWrite a long essay on what this history teaches about planning for scarce resources."
	codeTask  = "\n\nExplain this code line by line, then rewrite it in Rust with full tests."
)

var chats = map[string]string{
	"short":       "Write a long, detailed guide to planning a week of walking in the mountains, from the route to the food.",
	"medium":      Excerpt(Prose, 0, 2200) + proseTask,
	"long":        Excerpt(Prose, 0, 9000) + proseTask,
	"short-code":  "Write a complete Python module for a thread-safe LRU cache with expiry, with docstrings and unit tests.",
	"medium-code": Excerpt(code, 0, 1700) + codeTask,
	"long-code":   Excerpt(code, 0, 6500) + codeTask,
}

// Names lists the workloads.
func Names() []string {
	return []string{"short", "medium", "long", "short-code", "medium-code", "long-code", Replay}
}

// Excerpt returns length bytes of an ASCII text from an offset, starting over at its end.
func Excerpt(text string, offset, length int) string {
	offset %= len(text)
	return strings.Repeat(text, (offset+length)/len(text)+1)[offset:][:length]
}

// Hash identifies texts in a few characters.
func Hash(texts ...string) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(texts, "\x00"))))
}

// Shape sets the length of replies, and of the replay workload's prompts.
type Shape struct {
	OutputTokens int
	// A replay prompt is ReplayTokens long, from step ReplayOffset of a model that has ReplaySteps.
	ReplayTokens, ReplayOffset, ReplaySteps int
}

// Check returns an error for an unknown workload or an impossible shape.
func (s Shape) Check(names []string) error {
	for _, name := range names {
		if !slices.Contains(Names(), name) {
			return fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(Names(), ", "))
		}
	}
	if s.OutputTokens < 2 || s.ReplayTokens < 1 || s.ReplaySteps < 1 || s.ReplayOffset < 0 {
		return fmt.Errorf("--output-tokens must be 2 or more, --replay-tokens and --replay-steps 1 or more, and --replay-offset 0 or more")
	}
	return nil
}

// Hash identifies the workloads' prompts, unsalted.
func (s Shape) Hash(names []string) string {
	texts := []string{fmt.Sprint(s.OutputTokens)}
	for _, name := range names {
		if name == Replay {
			texts = append(texts, s.steps(s.ReplayOffset, s.ReplayTokens))
		} else {
			texts = append(texts, chats[name])
		}
	}
	return Hash(texts...)
}

func (s Shape) steps(start, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "t%04d ", (start+i)%s.ReplaySteps)
	}
	return text.String()
}

// Prompt is a request, with the reply that it must get if that is known.
type Prompt struct {
	client.Request
	Expected string
}

// Source hands out prompts that share no prefix, so that no server's cache can answer them.
type Source struct {
	Shape
	random *rand.Rand
	starts map[int]bool
}

// NewSource returns a source whose salts follow from the seed.
func NewSource(shape Shape, seed uint32) *Source {
	return &Source{shape, rand.New(rand.NewPCG(uint64(seed), 0)), map[int]bool{}}
}

// Salt returns a new number of constant width to start a text with.
func (s *Source) Salt() string { return fmt.Sprintf("%d.", 100000+s.random.IntN(900000)) }

// Rewind lets replay prompts be handed out again, for servers that have never seen them.
func (s *Source) Rewind() { clear(s.starts) }

// Prompts returns one prompt for each of several streams.
func (s *Source) Prompts(name string, streams int) []Prompt {
	prompts := make([]Prompt, streams)
	for i := range prompts {
		if name == Replay {
			// Streams are spread over the steps, so that they choose different experts.
			prompts[i] = s.replay(s.ReplayOffset+i*s.ReplaySteps/streams, s.ReplayTokens, s.OutputTokens)
		} else {
			prompts[i].Request = client.Request{System: s.Salt() + " Answer at length.", Prompt: chats[name], MaxTokens: s.OutputTokens}
		}
	}
	return prompts
}

// WarmUp returns a small prompt of the same kind as a workload's.
func (s *Source) WarmUp(name string) Prompt {
	const tokens = 16
	if name == Replay {
		return s.replay(s.ReplayOffset+s.ReplaySteps*7/8, 2*tokens, tokens)
	}
	prompt := s.Prompts("short", 1)[0]
	prompt.MaxTokens = tokens
	return prompt
}

// replay cannot salt its prompt, so it starts at the next step that no prompt has started at.
func (s *Source) replay(start, in, out int) Prompt {
	if len(s.starts) == s.ReplaySteps {
		s.Rewind()
	}
	for s.starts[start%s.ReplaySteps] {
		start++
	}
	s.starts[start%s.ReplaySteps] = true
	return Prompt{client.Request{Raw: true, Prompt: s.steps(start, in), MaxTokens: out}, s.steps(start+in, out)}
}

// Fit returns lead and then prose from a random word on, about this many tokens in all, as count counts them.
func (s *Source) Fit(lead string, tokens int, count func(string) (int, error)) (string, error) {
	const mostBytesPerToken = 8
	start := strings.LastIndexByte(Prose[:s.random.IntN(len(Prose))], ' ')
	text := lead + Excerpt(Prose, max(0, start), tokens*mostBytesPerToken)
	fits, tooLong := 1, len(text)+1
	for tooLong-fits > 1 {
		middle := (fits + tooLong) / 2
		n, err := count(text[:middle])
		if err != nil {
			return "", fmt.Errorf("count tokens: %w", err)
		}
		if n <= tokens {
			fits = middle
		} else {
			tooLong = middle
		}
	}
	return text[:fits], nil
}
