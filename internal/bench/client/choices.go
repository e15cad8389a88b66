package client

import (
	"context"
	"io"
	"math"
)

// Choice is one reply to a chat. It has log-probabilities if the request asked for them.
type Choice struct {
	Message  struct{ Content string }
	Logprobs struct {
		Content []struct {
			Token   string
			Logprob float64
		}
	}
}

// Choices sends a chat request that is not streamed.
func (c *Client) Choices(ctx context.Context, body Object) ([]Choice, error) {
	var reply struct{ Choices []Choice }
	body["model"] = c.Model
	err := c.call(ctx, "/v1/chat/completions", body, &reply)
	return reply.Choices, err
}

// ChanceAfter is the probability of the reply's text past this many bytes.
func (c Choice) ChanceAfter(bytes int) float64 {
	logprob := 0.0
	for _, t := range c.Logprobs.Content {
		if bytes -= len(t.Token); bytes < 0 && t.Token != "" {
			logprob += t.Logprob
		}
	}
	return math.Exp(logprob)
}

// HangUp streams a chat request, and drops the connection after this many bytes.
func (c *Client) HangUp(ctx context.Context, body Object, bytes int64) error {
	body["model"], body["stream"] = c.Model, true
	return c.send(ctx, "/v1/chat/completions", body, func(r io.Reader) error {
		_, err := io.Copy(io.Discard, io.LimitReader(r, bytes))
		return err
	})
}
