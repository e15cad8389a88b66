package server

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"sluice/engine"
	"sluice/internal/leaktest"
)

// endless streams until the context is full, which takes far longer than a test holds it open.
var endless = obj{"prompt": "a", "max_tokens": -1, "ignore_eos": true, "stream": true, "logit_bias": obj{"120": 100}}

// A request that waits behind another is as silent as one in a long prefill, and stays so for as long as need be.
func TestKeepAlivesBeforeTheFirstToken(t *testing.T) {
	c := startWith(t, Config{Models: ownModel(t, engine.Config{Context: 32768, Parallel: 1})}, time.Millisecond)
	readUntil(t, c.send(http.MethodPost, completionsPath, endless), `"text":"x"`)
	keepAlives := map[string]string{
		chatPath: ": keep-alive", completionsPath: ": keep-alive", responsesPath: "event: response.in_progress",
		messagesPath: "event: ping", "/api/chat": `"content":""},"done":false`, "/api/generate": `"response":"","done":false`,
	}
	for _, d := range dialects {
		resp := c.send(http.MethodPost, d.path, d.ask("Hi").and(obj{"stream": true}))
		for range 3 {
			readUntil(t, resp, keepAlives[d.path])
		}
		resp.Body.Close()
	}
}

func TestHangUpsAndAFullQueue(t *testing.T) {
	models := ownModel(t, engine.Config{Context: 32768, Parallel: 1, MaxQueue: 1})
	c := start(t, Config{Models: models})
	decoding := c.send(http.MethodPost, completionsPath, endless)
	readUntil(t, decoding, `"text":"x"`)
	queued := c.send(http.MethodPost, completionsPath, endless)

	for _, d := range dialects {
		busy := c.send(http.MethodPost, d.path, d.ask("Hi"))
		equal(t, "the status", busy.StatusCode, http.StatusTooManyRequests)
		equal(t, "Retry-After", busy.Header.Get("Retry-After"), "1")
		equal(t, "the recorded status", c.record().Status, http.StatusTooManyRequests)
	}
	queued.Body.Close()
	if r := c.record(); r.Status != 499 || r.CompletionTokens != 0 {
		t.Errorf("after a hang-up in the queue: %+v", r)
	}
	decoding.Body.Close()
	if r := c.record(); r.Status != 499 || r.CompletionTokens == 0 || r.Finish != "" {
		t.Errorf("after a hang-up in decode: %+v", r)
	}
	c.post(completionsPath, says("next").and(obj{"prompt": "a"})).want("choices.0.text", "next")
}

func TestHangUpInPrefillKeepsWhatWasDone(t *testing.T) {
	c := start(t, Config{Models: ownModel(t, engine.Config{Context: 32768})})
	prompt := fresh(30_000)
	resp := c.send(http.MethodPost, completionsPath, endless.and(obj{"prompt": prompt, "return_progress": true}))
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && parse(t, data).num("prompt_progress.processed") > 50 {
			break
		}
	}
	resp.Body.Close()
	if r := c.record(); r.Status != 499 || r.CompletionTokens != 0 {
		t.Errorf("after a hang-up in prefill: %+v", r)
	}
	c.post(completionsPath, obj{"prompt": prompt[:50] + "!", "max_tokens": 1}).want("stats.kv.cached_tokens", 50)
}

// smallBuffers makes a client that does not read stall the server's writes early.
type smallBuffers struct{ net.Listener }

func (l smallBuffers) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		err = conn.(*net.TCPConn).SetWriteBuffer(4096)
	}
	return conn, err
}

// listen runs the real serving loop. stop shuts it down, and waits for that.
func listen(t *testing.T, models *oneModel, limits timeouts) (c *client, stop func()) {
	t.Helper()
	leaktest.Check(t)
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	c = &client{t: t, url: "http://" + l.Addr().String(), header: http.Header{}, records: make(chan Record, 16)}
	h := handlerFor(t, Config{Models: models, OnRequest: func(r Record) { c.records <- r }}, keepAlive)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { equal(t, "the error of serve", serve(ctx, smallBuffers{l}, h, limits), nil) })
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return c, stop
}

func TestClientThatStopsReadingIsDroppedAndOthersCarryOn(t *testing.T) {
	limits := defaultTimeouts
	limits.write = 300 * time.Millisecond
	c, _ := listen(t, ownModel(t, engine.Config{Context: 32768, Parallel: 2}), limits)
	c.send(http.MethodPost, chatPath, endless.and(obj{"messages": user("Hi"), "top_logprobs": 20}))
	c.post(completionsPath, says("next").and(obj{"prompt": "a"})).want("choices.0.text", "next")
	equal(t, "the sum of a 200 and a 499", c.record().Status+c.record().Status, 200+499)
}

func TestSlowSendersTimeOut(t *testing.T) {
	limits := defaultTimeouts
	limits.header, limits.request = time.Second, 2*time.Second
	c, _ := listen(t, &oneModel{engine: shared}, limits)
	head := "POST /tokenize HTTP/1.1\r\nHost: localhost\r\n"
	for sent, want := range map[string]string{head: "", head + "Content-Length: 9\r\n\r\n{": "HTTP/1.1 408"} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(c.url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(patience))
		fmt.Fprint(conn, sent)
		if got, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(got), want) {
			t.Errorf("got %q and %v, want %q and the connection closed", got, err, want)
		}
		conn.Close()
	}
}

func TestShutdownTellsRunningStreamsWhy(t *testing.T) {
	// The streams outlive the time to send a request, which must not end them.
	limits := defaultTimeouts
	limits.request, limits.grace = 300*time.Millisecond, 500*time.Millisecond
	c, stop := listen(t, ownModel(t, engine.Config{Context: 32768, Parallel: 4}), limits)
	body := endless.and(obj{"messages": user("Hi"), "input": "Hi", "options": endless})
	delete(body, "prompt")
	var readers sync.WaitGroup
	for path, want := range map[string]string{
		chatPath: `data: {"error":`, responsesPath: "event: response.failed", messagesPath: "event: error", "/api/chat": `"error":`,
	} {
		resp := c.send(http.MethodPost, path, body)
		readers.Go(func() {
			text, _ := io.ReadAll(resp.Body)
			inOrder(t, string(text), want, "shutting down")
		})
	}
	stop()
	readers.Wait()
	equal(t, "the recorded status", c.record().Status, http.StatusServiceUnavailable)
}

func TestOneRequestIsLoggedCountedAndRecordedAlike(t *testing.T) {
	var log logBuffer
	c := start(t, Config{Log: slog.New(slog.NewTextHandler(&log, nil)), Models: ownModel(t, engine.Config{Context: 512})})
	c.get("/health")
	reply := c.post(chatPath, says("the answer").and(obj{"messages": user("the question")}))
	r := c.record()
	reply.want("usage.prompt_tokens", r.PromptTokens, "usage.completion_tokens", r.CompletionTokens, "stats", parse(t, marshal(r.Stats)).value)
	equal(t, "the record", fmt.Sprint(r.Route, " ", r.Model, " ", r.Status, " ", r.Finish), chatPath+" test/tiny 200 stop")

	equal(t, "the lines logged", strings.Count(log.String(), "\n"), 1)
	inOrder(t, log.String(), "route="+chatPath, "status=200", fmt.Sprint("prompt_tokens=", r.PromptTokens), "hit_rate=")
	if strings.Contains(log.String(), "question") || strings.Contains(log.String(), "answer") {
		t.Errorf("the log holds text: %s", log.String())
	}

	metrics := c.text(200, http.MethodGet, "/metrics", nil)
	for _, want := range []string{
		`sluice_requests_total{route="/v1/chat/completions",status="200"} 1`,
		fmt.Sprint(`sluice_tokens_total{kind="completion",model="test/tiny"} `, r.CompletionTokens),
		fmt.Sprint(`sluice_expert_hits_total{model="test/tiny",phase="decode"} `, r.Stats.Experts.Decode.Hits),
		`sluice_time_to_first_token_seconds_count{model="test/tiny"} 1`,
		`sluice_kv_capacity_tokens{model="test/tiny"} 512`,
	} {
		inOrder(t, metrics, want+"\n")
	}
}
