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

// abortFile names a file whose appearance makes the program meet the fault of the same name.
const abortFile = "ABORT_SLUICE_AT"

func abortWhenAsked(path string) {
	for os.Remove(path) != nil {
		time.Sleep(5 * time.Millisecond)
	}
	aborttest.Faults[filepath.Base(path)].Happen()
}

func TestAnAbortIsNamedAndOutlived(t *testing.T) {
	for name, fault := range aborttest.Faults {
		t.Run(name, func(t *testing.T) {
			storetest.Isolate(t)
			trigger := filepath.Join(t.TempDir(), name)
			url, stop := serve(t, []string{abortFile + "=" + trigger}, synthtest.Path(t, synth.Qwen3MoE), "--cache-dir", "off", "--listen", freeAddress(t))
			want := complete(url)

			if end := interruptStream(t, url, func() error { return os.WriteFile(trigger, nil, 0o600) }); !strings.Contains(end, fault.Cause) {
				t.Errorf("the stream ended with %s", end)
			}
			if got := completeOnceBack(t, url); got != want {
				t.Errorf("after the restart, %s; want %s", got, want)
			}
			if log := stop(); !strings.Contains(log, `"llama.cpp aborted" cause="`+fault.Cause) {
				t.Errorf("the log should name the cause:\n%s", log)
			}
		})
	}
}

func TestTruncatingAMappedModelIsOutlived(t *testing.T) {
	storetest.Isolate(t)
	model := synthtest.Path(t, synth.Qwen3MoE)
	original, err := os.ReadFile(model)
	if err != nil {
		t.Fatal(err)
	}
	url, stop := serve(t, nil, model, "--expert-cache", "off", "--threads", "1", "--cache-dir", "off", "--listen", freeAddress(t))

	// Inside a batch the cut is a bus error; between two, the engine notices first.
	end := interruptStream(t, url, func() error { return os.Truncate(model, 8192) })
	if !strings.Contains(end, aborttest.Faults["bus-error"].Cause) && !strings.Contains(end, "has become shorter") {
		t.Errorf("the stream ended with %s", end)
	}
	waitFor(t, "an error that names the file", func() bool { return strings.Contains(complete(url), filepath.Base(model)) })
	if err := os.WriteFile(model, original, 0o600); err != nil {
		t.Fatal(err)
	}
	completeOnceBack(t, url)
	stop()
}

// interruptStream calls act during a long reply, and returns how the reply ended.
func interruptStream(t *testing.T, url string, act func() error) string {
	t.Helper()
	response, err := postCompletion(url, 30_000, true)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	_, _ = events.ReadString('\n')
	if err := act(); err != nil {
		t.Fatal(err)
	}
	rest, _ := io.ReadAll(events)
	return string(rest[max(0, len(rest)-500):])
}

func completeOnceBack(t *testing.T, url string) (tokens string) {
	t.Helper()
	waitFor(t, "the server", func() bool { tokens = complete(url); return strings.HasPrefix(tokens, `["`) })
	return tokens
}
