package client

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"
)

func connect(t *testing.T, suffix string, handler http.HandlerFunc) *Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := New(server.URL + suffix)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func events(chunks ...string) string { return "data: " + strings.Join(chunks, "\n\ndata: ") + "\n\n" }

func TestDialectsGiveTheSameReply(t *testing.T) {
	const usage = `"usage":{"prompt_tokens":9,"completion_tokens":3}`
	for _, test := range []struct {
		name, suffix, path, stream string
		raw                        bool
		cached                     int
	}{
		{name: "chat with reasoning", suffix: "/v1/", path: "/v1/chat/completions", cached: 2, stream: ": keep-alive\n\n" + events(
			`{"choices":[{"delta":{"role":"assistant","content":null}}],"usage":null,"error":null}`,
			`{"choices":[{"delta":{"reasoning_content":"a","reasoning":"a"}}]}`, `{"choices":[{"delta":{"reasoning":"b"}}]}`,
			`{"choices":[{"delta":{"content":"c"},"finish_reason":"length"}]}`,
			`{"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":2}}}`, "[DONE]")},
		{name: "llama-server completion", path: "/v1/completions", raw: true, cached: 4, stream: events(
			`{"choices":[{"text":"a"}]}`, `{"choices":[{"text":"b"}]}`, `{"choices":[{"text":"c"}]}`,
			`{"choices":[{"text":"","finish_reason":"length"}],`+usage+`,"timings":{"prompt_n":5}}`)},
		{name: "Ollama chat", suffix: "/api", path: "/api/chat", stream: `{"message":{"thinking":"a"}}
			{"message":{"content":"b"}}
			{"message":{"content":"c"}}
			{"message":{"content":""},"done":true,"done_reason":"length","prompt_eval_count":9,"eval_count":3}`},
		{name: "Ollama raw", suffix: "/api", path: "/api/generate", raw: true, stream: `{"response":"a"}
			{"response":"b"}
			{"response":"c","done":true,"done_reason":"length","prompt_eval_count":9,"eval_count":3}`},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := connect(t, test.suffix, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != test.path {
					t.Errorf("asked %s", r.URL.Path)
				}
				fmt.Fprint(w, test.stream)
			})
			r, err := c.Generate(t.Context(), Request{Raw: test.raw})
			if err != nil {
				t.Fatal(err)
			}
			if r.Text != "abc" || r.Stop != "length" || r.PromptTokens != 9 || r.OutputTokens != 3 || r.CachedTokens != test.cached {
				t.Errorf("got %+v", r)
			}
			if len(r.Gaps) != 2 || r.Gaps[0]+r.Gaps[1] != r.Last.Sub(r.First) {
				t.Errorf("gaps %v do not span the decode window of %v", r.Gaps, r.Last.Sub(r.First))
			}
		})
	}
}

func TestBadRepliesAreErrors(t *testing.T) {
	text := events(`{"choices":[{"text":"a"}]}`)
	for _, test := range []struct {
		status     int
		body, want string
	}{
		{400, `{"error":{"message":"too long"}}`, "HTTP 400: too long"},
		{500, `{"error":"needs more memory"}`, "HTTP 500: needs more memory"},
		{502, "<h1>Bad\ngateway</h1>", "Bad gateway"},
		{200, text + events(`{"error":{"message":"read failed"}}`), "read failed"},
		{200, text + `error: {"message":"slot lost"}`, "slot lost"},
		{200, text, "without a stop reason"},
		{200, events(`{"choices":[{"text":"a","finish_reason":"stop"}]}`), "no token counts"},
		{200, events(`{"choices":`), "malformed"},
	} {
		c := connect(t, "", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(test.status)
			fmt.Fprint(w, test.body)
		})
		if _, err := c.Generate(t.Context(), Request{}); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.body, err, test.want)
		}
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	c := connect(t, "", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	c.Timeout = 10 * time.Millisecond
	if _, err := c.Generate(t.Context(), Request{}); err == nil || !strings.Contains(err.Error(), "--timeout") {
		t.Errorf("got %v", err)
	}
}

func TestOllamaLoadsWithTheOptionsThatItWillBeAskedWith(t *testing.T) {
	bodies := make(chan Object, 2)
	c := connect(t, "/api", func(w http.ResponseWriter, r *http.Request) {
		var body Object
		if json.NewDecoder(r.Body).Decode(&body) == nil && r.Header.Get("Authorization") == "Bearer k" {
			bodies <- body
		}
		fmt.Fprint(w, `{"models":[{"name":"m"}],"done":true,"prompt_eval_count":1}`)
	})
	c.Key, c.Extra = "k", Object{"options": Object{"num_thread": 2.0}}
	if err := c.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Generate(t.Context(), Request{Raw: true, Prompt: "p", MaxTokens: 5}); err != nil || len(bodies) != 2 {
		t.Fatal(err, len(bodies))
	}
	for _, want := range []Object{
		{"model": "m", "stream": false, "options": Object{"num_thread": 2.0}},
		{"model": "m", "stream": true, "raw": true, "prompt": "p",
			"options": Object{"num_thread": 2.0, "num_predict": 5.0, "temperature": 0.0, "repeat_penalty": 1.0}},
	} {
		if got := <-bodies; !reflect.DeepEqual(got, want) {
			t.Errorf("sent %v, want %v", got, want)
		}
	}
}

func TestReadyTrustsHealthWhereThereIsOne(t *testing.T) {
	for health, ready := range map[int]bool{200: true, 404: true, 503: false} {
		c := connect(t, "", func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/health" {
				w.WriteHeader(health)
			}
		})
		if err := c.Ready(t.Context()); (err == nil) != ready {
			t.Errorf("health %d: %v", health, err)
		}
	}
}

func TestRatesLeaveOutCachedTokensAndTheFirst(t *testing.T) {
	sent := time.Now()
	r := Reply{PromptTokens: 110, CachedTokens: 10, OutputTokens: 9, Sent: sent, First: sent.Add(2 * time.Second), Last: sent.Add(6 * time.Second)}
	if r.PrefillRate() != 50 || r.DecodeRate() != 2 {
		t.Errorf("prefill %v, decode %v", r.PrefillRate(), r.DecodeRate())
	}
}
