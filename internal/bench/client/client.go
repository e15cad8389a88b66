// Package client speaks to inference servers, and times them all on its own clock.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Object is a JSON object.
type Object = map[string]any

// Client is one server. Its methods are safe for concurrent use once Prepare has returned.
type Client struct {
	// Model is sent with every request. Prepare fills it in if it is empty.
	Model string
	// Key is sent as a bearer token.
	Key string
	// Extra is merged into every request, one level deep.
	Extra Object
	// Timeout bounds one request; 0 is no bound.
	Timeout time.Duration

	root   string
	ollama bool
}

// transport keeps a connection for each stream, and leaves out compression, which would buffer tokens.
var transport = &http.Client{Transport: &http.Transport{
	Proxy: http.ProxyFromEnvironment, DisableCompression: true, MaxIdleConnsPerHost: 64,
	// llama-server closes idle connections after 5 s, and a POST that meets the close is not retried.
	IdleConnTimeout: time.Second,
}}

// New returns a client for Ollama's own API if the address ends in /api, and otherwise for OpenAI's.
func New(address string) (*Client, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("%q is not a URL; write it like http://127.0.0.1:8080, or http://127.0.0.1:11434/api for Ollama", address)
	}
	root, ollama := strings.CutSuffix(strings.TrimRight(address, "/"), "/api")
	return &Client{root: strings.TrimSuffix(root, "/v1"), ollama: ollama}, nil
}

// StatusError is a reply other than 200.
type StatusError struct {
	Code    int
	Message string
}

func (e *StatusError) Error() string { return fmt.Sprintf("HTTP %d: %s", e.Code, e.Message) }

// send posts body, or gets if it is nil, and hands a successful reply to read.
func (c *Client) send(ctx context.Context, path string, body Object, read func(io.Reader) error) error {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("no whole reply in %s; raise --timeout", c.Timeout))
		defer cancel()
	}
	method, payload := http.MethodGet, []byte(nil)
	if body != nil {
		var err error
		if payload, err = json.Marshal(c.withExtra(body)); err != nil {
			return err
		}
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, c.root+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := transport.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
		return &StatusError{response.StatusCode, errorText(text)}
	}
	return read(response.Body)
}

func (c *Client) withExtra(body Object) Object {
	for key, value := range c.Extra {
		inner, nested := body[key].(Object)
		if extra, ok := value.(Object); ok && nested {
			maps.Copy(inner, extra)
		} else {
			body[key] = value
		}
	}
	return body
}

// errorText finds the message in any of the shapes that servers give errors.
func errorText(data []byte) string {
	var shape struct {
		Error   json.RawMessage
		Message string
	}
	var text string
	switch {
	case json.Unmarshal(data, &text) == nil:
	case json.Unmarshal(data, &shape) == nil && shape.Error != nil:
		return errorText(shape.Error)
	default:
		text = cmp.Or(shape.Message, string(data))
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}

func (c *Client) call(ctx context.Context, path string, body Object, reply any) error {
	return c.send(ctx, path, body, func(r io.Reader) error {
		if reply == nil {
			return nil
		}
		if err := json.NewDecoder(r).Decode(reply); err != nil {
			return fmt.Errorf("%s gave no JSON of the expected shape: %w", path, err)
		}
		return nil
	})
}

// Ready returns nil if the server takes requests.
func (c *Client) Ready(ctx context.Context) error {
	if c.ollama {
		return c.call(ctx, "/api/version", nil, nil)
	}
	err := c.call(ctx, "/health", nil, nil)
	if status := (*StatusError)(nil); errors.As(err, &status) && status.Code < http.StatusInternalServerError {
		return c.call(ctx, "/v1/models", nil, nil)
	}
	return err
}

// Prepare chooses the first model if none is named, and has Ollama load it, as the others have by now.
func (c *Client) Prepare(ctx context.Context) error {
	if c.Model == "" {
		path := "/v1/models"
		if c.ollama {
			path = "/api/tags"
		}
		var list struct{ Data, Models []struct{ ID, Name string } }
		if err := c.call(ctx, path, nil, &list); err != nil {
			return fmt.Errorf("list the models: %w; name one with --model", err)
		}
		models := append(list.Data, list.Models...) //nolint:gocritic // a server fills one list or the other
		if len(models) == 0 {
			return errors.New("the server lists no model; name one with --model")
		}
		c.Model = cmp.Or(models[0].ID, models[0].Name)
	}
	if c.ollama {
		return c.call(ctx, "/api/generate", Object{"model": c.Model, "stream": false}, &Object{})
	}
	return nil
}

// Build returns the version that Ollama or llama-server gives, or "".
func (c *Client) Build(ctx context.Context) string {
	path := "/props"
	if c.ollama {
		path = "/api/version"
	}
	var reply struct {
		Version   string
		BuildInfo string `json:"build_info"`
	}
	_ = c.call(ctx, path, nil, &reply)
	return cmp.Or(reply.Version, reply.BuildInfo)
}
