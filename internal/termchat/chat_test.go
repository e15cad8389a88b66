package termchat

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"golang.org/x/term"
)

// These tests script the wire, for what a tiny model never sends. cmd/sluice tests the client on the real engine.

type script struct {
	*Chat
	out, aside strings.Builder
	asked      []message
}

func newScript(t *testing.T, events ...string) *script {
	s := &script{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct{ Messages []message }
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.URL.Path != "/v1/chat/completions" || r.Header.Get("Authorization") != "Bearer key" {
			http.Error(w, `{"error": {"message": "wrong key"}}`, http.StatusUnauthorized)
			return
		}
		s.asked = body.Messages
		for _, event := range events {
			if event == "hang" {
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}
			fmt.Fprintf(w, ": keep-alive\n\ndata: %s\n\n", event)
		}
	}))
	t.Cleanup(server.Close)
	s.Chat = New(&Client{URL: strings.TrimPrefix(server.URL, "http://") + "/v1/", APIKey: "key"}, "", &s.out, &s.aside)
	return s
}

func delta(field, text string) string {
	quoted, _ := json.Marshal(text)
	return fmt.Sprintf(`{"choices": [{"delta": {%q: %s}}]}`, field, quoted)
}

var fullReply = []string{
	`{"choices": [], "prompt_progress": {"total": 9, "cache": 2, "processed": 4}}`,
	delta("reasoning_content", "hmm"), delta("content", "Yes"), delta("content", "\x1b[2J."),
	`{"choices": [{"finish_reason": "length"}]}`,
	`{"usage": {"prompt_tokens": 9, "completion_tokens": 3}, "stats": {"ttft_ms": 1500, "decode_tps": 6.25,` +
		`"kv": {"cached_tokens": 2}, "experts": {"hits": 3, "misses": 1, "hit_rate": 0.75, "ssd_bytes": 2097152}}}`,
	"[DONE]",
}

func TestAPipeGetsTheAnswerAlone(t *testing.T) {
	s := newScript(t, fullReply...)
	if err := s.Ask(t.Context(), "?"); err != nil {
		t.Fatal(err)
	}
	const aside = "hmm\n(cut off at the token limit)\n9 in (2 cached), 1.5 s | 3 out, 6.2/s | experts 75% hit, 2.00 MiB read\n"
	if s.out.String() != "Yes\x1b[2J.\n" || s.aside.String() != aside {
		t.Errorf("got %q and %q", &s.out, &s.aside)
	}
}

func TestATerminalGetsProgressDimReasoningAndNoCommands(t *testing.T) {
	s := newScript(t, fullReply...)
	s.Chat.out.terminal, s.Chat.aside.terminal, s.Chat.aside.dim = true, true, true
	if err := s.Ask(t.Context(), "?"); err != nil {
		t.Fatal(err)
	}
	if s.out.String() != "Yes[2J.\n" || !strings.Contains(s.aside.String(), "4 of 9 tokens"+dimOff+eraseLine+dimOn+"hmm"+dimOff) {
		t.Errorf("got %q and %q", &s.out, &s.aside)
	}
}

func TestCommands(t *testing.T) {
	s := newScript(t, delta("reasoning", "hmm"), delta("content", "A"), "[DONE]")
	for _, step := range []struct{ typed, asked string }{
		{"/retry", "[]"},
		{"one", "[{user one}]"},
		{"/system Be brief.", "[]"},
		{"/etc/hosts is?", "[{system Be brief.} {user one} {assistant A} {user /etc/hosts is?}]"},
		{"/retry", "[{system Be brief.} {user one} {assistant A} {user /etc/hosts is?}]"},
		{"/unknown", "[]"},
		{" ", "[]"},
		{"/clear", "[]"},
		{"two", "[{system Be brief.} {user two}]"},
	} {
		s.asked = nil
		if s.handle(t.Context(), step.typed) || fmt.Sprint(s.asked) != step.asked {
			t.Errorf("%q sent %v, want %s", step.typed, s.asked, step.asked)
		}
	}
	if !s.handle(t.Context(), "/bye") || !strings.Contains(s.aside.String(), help) {
		t.Error("/bye did not leave, or the unknown command got no help")
	}
}

func TestAFailedTurnLeavesTheHistoryAlone(t *testing.T) {
	for want, events := range map[string][]string{
		"the disk failed": {`{"error": {"message": "the disk failed"}}`},
		"broke off":       {delta("reasoning", "hmm")},
		"cannot read":     {"<html>"},
		"wrong key":       nil,
	} {
		s := newScript(t, events...)
		if events == nil {
			s.client.APIKey = ""
		}
		if err := s.Ask(t.Context(), "?"); err == nil || !strings.Contains(err.Error(), want) || len(s.history) > 0 {
			t.Errorf("got %v with history %v, want %q", err, s.history, want)
		}
	}
}

func TestRetryLosesNothing(t *testing.T) {
	s := newScript(t, delta("content", "A"), "[DONE]")
	s.handle(t.Context(), "one")
	s.client.APIKey = ""
	if s.handle(t.Context(), "/retry"); fmt.Sprint(s.history) != "[{user one} {assistant A}]" {
		t.Errorf("the history is %v", s.history)
	}
	s.handle(t.Context(), "two")
	s.client.APIKey = "key"
	if s.handle(t.Context(), "/retry"); fmt.Sprint(s.asked) != "[{user one} {assistant A} {user two}]" {
		t.Errorf("after a failed message, /retry sent %v", s.asked)
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestAStoppedReplyStaysInTheHistory(t *testing.T) {
	s := newScript(t, delta("content", "Half"), "hang")
	ctx, stop := context.WithCancel(t.Context())
	s.Chat.out.to = onWrite(stop)
	if err := s.Ask(ctx, "?"); !errors.Is(err, errInterrupted) || fmt.Sprint(s.history) != "[{user ?} {assistant Half}]" {
		t.Errorf("got %v with history %v", err, s.history)
	}
}

func TestEditor(t *testing.T) {
	long := strings.Repeat("long ", 2000)
	paste := func(text string) string { return "\x1b" + pasteStart + text + pasteEnd }
	for typed, want := range map[string][]string{
		"ac\x1b[Db\r\x1b[A!\r":              {"abc", "abc!"},
		"dropped\x03kept\r":                 {"interrupted", "kept"},
		"see " + paste("a\r\n\tb") + " é\r": {"see a\n\tb é"},
		paste("short") + "\x7f\r":           {"shor"},
		paste(long) + "\r\x1b[A\r":          {long, long},
	} {
		keys := &keyboard{in: bufio.NewReader(strings.NewReader(typed + "\x04"))}
		lines := &editor{keys: keys, terminal: term.NewTerminal(readWriter{keys, io.Discard}, prompt)}
		var got []string
		for line, err := lines.readLine(); !errors.Is(err, io.EOF); line, err = lines.readLine() {
			if err != nil {
				line = err.Error()
			}
			got = append(got, line)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%.40q gave %.40q", typed, got)
		}
	}
}
