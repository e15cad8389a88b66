package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"sluice/internal/llama"
	"sluice/internal/store/storetest"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func startWorker(t *testing.T, address string) (kill func()) {
	worker := program(nil, "worker", "--listen", address, "--device", "cpu", "--threads", "1", "--memory", "1GiB")
	if err := worker.Start(); err != nil {
		t.Fatal(err)
	}
	kill = func() {
		_ = worker.Process.Kill()
		_ = worker.Wait()
	}
	t.Cleanup(kill)
	waitFor(t, "the worker", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return kill
}

func postCompletion(url string, tokens int, stream bool) (*http.Response, error) {
	client := http.Client{Timeout: 30 * time.Second}
	return client.Post(url+"/v1/completions", "application/json", strings.NewReader(fmt.Sprintf(
		`{"prompt": "Water finds its level.", "max_tokens": %d, "temperature": 0, "ignore_eos": true, "logprobs": 0, "stream": %t}`, tokens, stream)))
}

// complete returns the tokens of a reply, or else its error.
func complete(url string) string {
	response, err := postCompletion(url, 24, false)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	var reply struct {
		Choices []struct{ Logprobs struct{ Tokens []string } }
		Error   struct{ Message string }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || len(reply.Choices) == 0 {
		return fmt.Sprint(reply.Error.Message, err)
	}
	return fmt.Sprintf("%q", reply.Choices[0].Logprobs.Tokens)
}

func TestWorkersShareAModelAndMayBeLost(t *testing.T) {
	storetest.Isolate(t)
	if err := llama.CheckRPC(); err != nil {
		if _, _, err := typeCommand(t, "", "worker"); err == nil || !strings.Contains(err.Error(), "make libllama") {
			t.Errorf("without RPC, worker gave %v", err)
		}
		t.Skip(err)
	}
	args := []string{synthtest.Path(t, synth.Qwen3MoE), "--kernels", "ggml", "--memory", "1GiB", "--expert-slots", "4", "--ctx", "4096", "--cache-dir", "off"}
	url, stop := serve(t, nil, args...)
	want := complete(url)
	stop()

	first, second := freeAddress(t), freeAddress(t)
	startWorker(t, first)
	kill := startWorker(t, second)
	url, stop = serve(t, nil, append(args, "--rpc", first+","+second, "--listen", freeAddress(t))...)
	if got := complete(url); got != want || !strings.HasPrefix(want, `["`) {
		t.Errorf("three machines gave %s, and one %s", got, want)
	}

	response, err := postCompletion(url, 4000, true)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	_, _ = events.ReadString('\n')
	kill()
	if rest, _ := io.ReadAll(events); !strings.Contains(string(rest), "a worker was lost") {
		t.Errorf("the stream ended with %s", rest[max(0, len(rest)-300):])
	}
	waitFor(t, "an error that names the worker", func() bool { return strings.Contains(complete(url), second+" does not answer") })
	startWorker(t, second)
	if got := complete(url); got != want {
		t.Errorf("with the worker back, %s; want %s", got, want)
	}
	if log := stop(); !strings.Contains(log, "On "+first+": ") || !strings.Contains(log, "On "+second+": ") || !strings.Contains(log, "llama.cpp aborted") {
		t.Errorf("the log should name both workers and the abort:\n%s", log)
	}
}

func TestAWorkerStaysOnLoopback(t *testing.T) {
	if _, _, err := typeCommand(t, "", "worker", "--listen", "0.0.0.0:50052"); err == nil || !strings.Contains(err.Error(), "SSH tunnel") {
		t.Errorf("got %v", err)
	}
}
