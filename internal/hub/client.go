// Package hub lists and downloads the files of Hugging Face model repositories.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultPatience = time.Minute
	// maxAttempts bounds the tries in a row that bring no new bytes.
	maxAttempts = 5
)

// Client talks to one hub.
type Client struct {
	// Patience is how long a connection may stay silent before it is dropped and tried again.
	Patience time.Duration
	// RetryDelay is the wait before the second attempt; it doubles with each further one.
	RetryDelay time.Duration

	endpoint *url.URL
	http     *http.Client
	hasToken bool
}

// New returns a client of the hub at endpoint. The token may be empty.
func New(endpoint, token string) (*Client, error) {
	u, err := url.Parse(strings.TrimRight(endpoint, "/"))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("the hub address %q is not an http or https URL; check HF_ENDPOINT", endpoint)
	}
	return &Client{
		Patience:   defaultPatience,
		RetryDelay: 500 * time.Millisecond,
		endpoint:   u,
		http:       &http.Client{Transport: authorizer{origin: u, token: token}},
		hasToken:   token != "",
	}, nil
}

// FromEnvironment reads HF_ENDPOINT, HF_TOKEN and HF_HUB_DOWNLOAD_TIMEOUT.
// Proxies come from HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
func FromEnvironment() (*Client, error) {
	c, err := New(cmp.Or(os.Getenv("HF_ENDPOINT"), defaultEndpoint), strings.TrimSpace(os.Getenv("HF_TOKEN")))
	if err != nil {
		return nil, err
	}
	if seconds, err := strconv.Atoi(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT")); err == nil && seconds > 0 {
		c.Patience = time.Duration(seconds) * time.Second
	}
	return c, nil
}

// authorizer adds the token hop by hop. A header set on the first request would not do:
// net/http carries it through redirects to subdomains and to other ports.
type authorizer struct {
	origin *url.URL
	token  string
}

func (a authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("User-Agent", "sluice")
	if a.token != "" && sameOrigin(req.URL, a.origin) {
		req.Header.Set("Authorization", "Bearer "+a.token)
	}
	return http.DefaultTransport.RoundTrip(req)
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

// transient marks a failure that another attempt may get past.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// retry runs attempt until it succeeds, fails for good, or fails maxAttempts times without advancing.
func (c *Client) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
	for failures := 1; ; failures++ {
		advanced, err := attempt()
		if advanced {
			failures = 1
		}
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if !errors.As(err, new(transient)) || failures == maxAttempts {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(c.RetryDelay << (failures - 1)):
		}
	}
}

// get returns a 200 or 206 reply, whose body fails once the hub has been silent for c.Patience.
func (c *Client) get(ctx context.Context, address, byteRange string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if byteRange != "" {
		req.Header.Set("Range", "bytes="+byteRange)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{ctx: ctx, cancel: cancel, patience: c.Patience}
	body.timer = time.AfterFunc(c.Patience, func() { cancel(fmt.Errorf("no data for %s", c.Patience)) })
	resp, err := c.http.Do(req.WithContext(ctx))
	if err != nil {
		// The URL in the error may be a signed one from a redirect: long, and not for logs.
		err = cmp.Or(context.Cause(ctx), errors.Unwrap(err), err)
		body.release()
		return nil, transient{fmt.Errorf("cannot reach %s: %w; check the network, HTTPS_PROXY and HF_ENDPOINT", c.endpoint.Host, err)}
	}
	body.ReadCloser, resp.Body = resp.Body, body
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		defer body.Close()
		return nil, c.refusal(resp)
	}
	return resp, nil
}

func (c *Client) refusal(resp *http.Response) error {
	said := fmt.Sprintf("%s answered %s", c.endpoint.Host, resp.Status)
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 300))
	if reason := cmp.Or(resp.Header.Get("X-Error-Message"), strings.TrimSpace(string(text))); reason != "" && reason[0] != '<' {
		said += fmt.Sprintf(" (%q)", reason)
	}
	switch code := resp.StatusCode; {
	case code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= 500:
		return transient{errors.New(said)}
	case code == http.StatusNotFound:
		return fmt.Errorf("%s; check the name", said)
	case code != http.StatusUnauthorized && code != http.StatusForbidden:
		return errors.New(said)
	case c.hasToken:
		return fmt.Errorf("%s; check the name, and that HF_TOKEN has access to the model", said)
	}
	// The hub answers 401 for a repository that does not exist, too.
	return fmt.Errorf("%s; check the name, and set HF_TOKEN if the model is private or gated", said)
}

// watchedBody turns silence into an error, and marks read errors as transient.
type watchedBody struct {
	io.ReadCloser
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	patience time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = transient{fmt.Errorf("the connection broke: %w", cmp.Or(context.Cause(b.ctx), err))}
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

func (b *watchedBody) release() {
	b.timer.Stop()
	b.cancel(nil)
}
