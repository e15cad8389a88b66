package main

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sluice/internal/llama/aborttest"
	"sluice/internal/store/storetest"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
)

// abortFile names a file whose appearance makes the program abort.
const abortFile = "ABORT_SLUICE_AT"

func abortWhenAsked(path string) {
	for os.Remove(path) != nil {
		time.Sleep(5 * time.Millisecond)
	}
	aborttest.Abort()
}

func TestAnAbortIsNamedAndOutlived(t *testing.T) {
	storetest.Isolate(t)
	trigger := filepath.Join(t.TempDir(), "abort")
	url, stop := serve(t, []string{abortFile + "=" + trigger}, synthtest.Path(t, synth.Qwen3MoE), "--cache-dir", "off", "--listen", freeAddress(t))
	want := complete(url)

	response, err := postCompletion(url, 30_000, true)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	_, _ = events.ReadString('\n')
	if err := os.WriteFile(trigger, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if rest, _ := io.ReadAll(events); !strings.Contains(string(rest), aborttest.Cause) {
		t.Errorf("the stream ended with %s", rest[max(0, len(rest)-300):])
	}
	var got string
	waitFor(t, "the restart", func() bool { got = complete(url); return strings.HasPrefix(got, `["`) })
	if got != want {
		t.Errorf("after the restart, %s; want %s", got, want)
	}
	if log := stop(); !strings.Contains(log, `"llama.cpp aborted" cause="`+aborttest.Cause) {
		t.Errorf("the log should name the cause:\n%s", log)
	}
}
