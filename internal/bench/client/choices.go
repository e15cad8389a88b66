package client

import (
	"context"
	"io"
)

// Choices returns the text of each choice of a chat request that is not streamed.
func (c *Client) Choices(ctx context.Context, body Object) (texts []string, err error) {
	var reply struct {
		Choices []struct{ Message struct{ Content string } }
	}
	body["model"] = c.Model
	err = c.call(ctx, "/v1/chat/completions", body, &reply)
	for _, choice := range reply.Choices {
		texts = append(texts, choice.Message.Content)
	}
	return texts, err
}

// HangUp streams a chat request, and drops the connection after this many bytes.
func (c *Client) HangUp(ctx context.Context, body Object, bytes int64) error {
	body["model"], body["stream"] = c.Model, true
	return c.send(ctx, "/v1/chat/completions", body, func(r io.Reader) error {
		_, err := io.Copy(io.Discard, io.LimitReader(r, bytes))
		return err
	})
}
