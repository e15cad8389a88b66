package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// Request asks for one greedy continuation, streamed.
type Request struct {
	// Raw sends Prompt as it is. Otherwise it is a user's message, after System.
	Raw            bool
	System, Prompt string
	MaxTokens      int
}

// Reply is one continuation, with the server's token counts and the client's times.
type Reply struct {
	// Text holds reasoning and content alike.
	Text, Stop string
	// Fingerprint is the server's name for its build.
	Fingerprint                              string
	PromptTokens, CachedTokens, OutputTokens int
	// First and Last are when the first and the last token arrived.
	Sent, First, Last time.Time
	// Gaps lie between the chunks that carried text.
	Gaps []time.Duration
	// Stats comes from Sluice only.
	Stats *Stats
}

// Stats is the part of Sluice's stats that benchmarks use.
type Stats struct {
	DecodeMS float64 `json:"decode_ms"`
	Experts  struct {
		ExpertCounts
		Prefill, Decode ExpertCounts
	}
	KV struct {
		CachedTokens   int `json:"cached_tokens"`
		ComputedTokens int `json:"computed_tokens"`
		RestoredTokens int `json:"restored_tokens"`
		Bytes          int64
	}
}

// ExpertCounts is the expert cache's work in one phase.
type ExpertCounts struct {
	Hits, Misses, Prefetched float64
	PrefetchUsed             float64 `json:"prefetch_used"`
	StallMS                  float64 `json:"stall_ms"`
	SSDBytes                 float64 `json:"ssd_bytes"`
}

// TTFT is the time to the first token.
func (r *Reply) TTFT() time.Duration { return r.First.Sub(r.Sent) }

// PrefillRate is the prompt tokens computed per second, up to the first token.
func (r *Reply) PrefillRate() float64 {
	return float64(r.PromptTokens-r.CachedTokens) / r.TTFT().Seconds()
}

// DecodeRate is the tokens per second after the first. It is not finite if all came in one chunk.
func (r *Reply) DecodeRate() float64 {
	return float64(r.OutputTokens-1) / r.Last.Sub(r.First).Seconds()
}

// Generate sends a request and reads its stream to the end.
func (c *Client) Generate(ctx context.Context, request Request) (*Reply, error) {
	path, body := c.encode(request)
	reply := &Reply{Sent: time.Now()}
	if err := c.send(ctx, path, body, reply.read); err != nil {
		return nil, err
	}
	return reply, nil
}

func (c *Client) encode(r Request) (path string, body Object) {
	body = Object{"model": c.Model, "stream": true}
	if r.Raw {
		body["prompt"] = r.Prompt
	} else {
		body["messages"] = []Object{{"role": "system", "content": r.System}, {"role": "user", "content": r.Prompt}}
	}
	if c.ollama {
		// Ollama alone penalizes repeats by default, which would change the text.
		body["options"] = Object{"temperature": 0, "repeat_penalty": 1, "num_predict": r.MaxTokens}
		if r.Raw {
			body["raw"] = true
			return "/api/generate", body
		}
		return "/api/chat", body
	}
	body["temperature"], body["max_tokens"], body["stream_options"] = 0, r.MaxTokens, Object{"include_usage": true}
	if r.Raw {
		return "/v1/completions", body
	}
	return "/v1/chat/completions", body
}

// delta is a piece of a message, under every name that servers give its reasoning.
type delta struct {
	Content, Reasoning, Thinking string
	ReasoningContent             string `json:"reasoning_content"`
}

func (d delta) text() string { return cmp.Or(d.ReasoningContent, d.Reasoning, d.Thinking) + d.Content }

// chunk is one line of a stream, in either dialect.
type chunk struct {
	Error json.RawMessage

	Choices []struct {
		Text         string
		Delta        delta
		FinishReason string `json:"finish_reason"`
	}
	Fingerprint string `json:"system_fingerprint"`
	Usage       *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    *struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	// Timings is llama-server's. Some builds say only here what was cached.
	Timings struct {
		Computed int `json:"prompt_n"`
	}
	Stats *Stats

	// The rest is Ollama's.
	Response, Thinking string
	Message            delta
	Done               bool
	DoneReason         string `json:"done_reason"`
	PromptEvalCount    int    `json:"prompt_eval_count"`
	EvalCount          int    `json:"eval_count"`
}

// read takes server-sent events or Ollama's lines of JSON.
func (r *Reply) read(body io.Reader) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		now := time.Now()
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("data:")))
		if text, failed := bytes.CutPrefix(line, []byte("error:")); failed {
			return errors.New(errorText(text))
		}
		if !bytes.HasPrefix(line, []byte("{")) {
			continue
		}
		var c chunk
		if err := json.Unmarshal(line, &c); err != nil {
			return fmt.Errorf("the stream has a malformed chunk: %w", err)
		}
		if len(c.Error) > 0 && string(c.Error) != "null" {
			return errors.New(errorText(c.Error))
		}
		r.addTokens(&c, now)
		r.addCounts(&c)
	}
	switch {
	case lines.Err() != nil:
		return fmt.Errorf("the stream broke off: %w", lines.Err())
	case r.Stop == "":
		return errors.New("the stream ended without a stop reason")
	case r.PromptTokens == 0:
		return errors.New("the server gave no token counts; it must support stream_options.include_usage")
	}
	return nil
}

func (r *Reply) addTokens(c *chunk, now time.Time) {
	text, stop := c.Thinking+c.Response+c.Message.text(), ""
	if c.Done {
		stop = cmp.Or(c.DoneReason, "stop")
	}
	for _, choice := range c.Choices {
		text, stop = choice.Text+choice.Delta.text(), choice.FinishReason
	}
	if text != "" && r.Text != "" {
		r.Gaps = append(r.Gaps, now.Sub(r.Last))
	}
	// A model's end token is counted, and took a step, but has no text.
	if text != "" || stop != "" && (stop != "length" || r.Text == "") {
		r.First, r.Last = cmp.Or(r.First, now), now
	}
	r.Text += text
	r.Stop = cmp.Or(stop, r.Stop)
}

func (r *Reply) addCounts(c *chunk) {
	r.Fingerprint = cmp.Or(c.Fingerprint, r.Fingerprint)
	r.Stats = cmp.Or(c.Stats, r.Stats)
	if c.Done {
		r.PromptTokens, r.OutputTokens = c.PromptEvalCount, c.EvalCount
	}
	if c.Usage == nil {
		return
	}
	r.PromptTokens, r.OutputTokens = c.Usage.Prompt, c.Usage.Completion
	if c.Usage.Details != nil {
		r.CachedTokens = c.Usage.Details.Cached
	} else if c.Timings.Computed > 0 {
		r.CachedTokens = max(0, r.PromptTokens-c.Timings.Computed)
	}
}
