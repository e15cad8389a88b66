package termchat

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"sluice/engine"
)

const maxEventBytes = 4 << 20

// Client asks one model of one server for chat completions.
type Client struct {
	// URL is the server's address, with or without a scheme and /v1.
	URL, APIKey, Model string
	// Temperature and MaxTokens are left to the server when nil and 0.
	Temperature *float64
	MaxTokens   int
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type serverError struct{ Message string }

// chunk is one event of the stream.
type chunk struct {
	Choices []struct {
		Delta struct {
			Content, Reasoning string
			ReasoningContent   string `json:"reasoning_content"`
		}
		FinishReason string `json:"finish_reason"`
	}
	Progress *struct{ Total, Cache, Processed int } `json:"prompt_progress"`
	Usage    *usage
	Stats    *engine.Stats
	Error    *serverError
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
}

// stream hands each chunk of the reply to receive.
func (c *Client) stream(ctx context.Context, messages []message, receive func(chunk)) error {
	body, err := c.post(ctx, messages)
	if err != nil {
		return err
	}
	defer body.Close()
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxEventBytes)
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data:")
		if !isData {
			continue
		}
		if strings.TrimSpace(data) == "[DONE]" {
			return nil
		}
		var next chunk
		if err := json.Unmarshal([]byte(data), &next); err != nil {
			return fmt.Errorf("cannot read the server's reply: %w", err)
		}
		if next.Error != nil {
			return errors.New(next.Error.Message)
		}
		receive(next)
	}
	return fmt.Errorf("the server's reply broke off: %w", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

func (c *Client) post(ctx context.Context, messages []message) (io.ReadCloser, error) {
	fields := map[string]any{
		"model": c.Model, "messages": messages,
		"stream": true, "stream_options": map[string]bool{"include_usage": true}, "return_progress": true,
	}
	if c.Temperature != nil {
		fields["temperature"] = *c.Temperature
	}
	if c.MaxTokens != 0 {
		fields["max_tokens"] = c.MaxTokens
	}
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w; is 'sluice serve' running there?", c.URL, errors.Unwrap(err))
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		var reply struct{ Error serverError }
		_ = json.NewDecoder(io.LimitReader(resp.Body, maxEventBytes)).Decode(&reply) // the status will do
		return nil, errors.New(cmp.Or(reply.Error.Message, req.URL.Redacted()+" answered "+resp.Status))
	}
	return resp.Body, nil
}

func (c *Client) endpoint() string {
	base := strings.TrimSuffix(strings.TrimRight(c.URL, "/"), "/v1")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	return base + "/v1/chat/completions"
}
