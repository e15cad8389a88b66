package client

import (
	"context"
	"errors"
	"time"
)

// Question is a prompt and its possible answers.
type Question struct {
	Prompt     string   `json:"prompt"`
	Candidates []string `json:"candidates"`
}

// Scores is the reply of Sluice's /v1/score.
type Scores struct {
	// Logprobs holds every candidate's score, question after question.
	Logprobs []float64
	Stats    Stats
	Took     time.Duration
}

// Score asks how likely each candidate is. Unless shared, every branch is prefilled in full.
func (c *Client) Score(ctx context.Context, text string, questions []Question, shared bool) (Scores, error) {
	var reply struct {
		Results []struct{ Logprobs []float64 }
		Stats   Stats
	}
	start := time.Now()
	body := Object{"model": c.Model, "context": text, "questions": questions, "cache_prompt": shared}
	if err := c.call(ctx, "/v1/score", body, &reply); err != nil {
		return Scores{}, err
	}
	scores := Scores{Stats: reply.Stats, Took: time.Since(start)}
	for i, question := range questions {
		if i >= len(reply.Results) || len(reply.Results[i].Logprobs) != len(question.Candidates) {
			return Scores{}, errors.New("/v1/score did not score every candidate")
		}
		scores.Logprobs = append(scores.Logprobs, reply.Results[i].Logprobs...)
	}
	return scores, nil
}

// Count returns the number of tokens in a text.
func (c *Client) Count(ctx context.Context, text string) (int, error) {
	var reply struct{ Tokens []int }
	err := c.call(ctx, "/tokenize", Object{"model": c.Model, "content": text}, &reply)
	return len(reply.Tokens), err
}
