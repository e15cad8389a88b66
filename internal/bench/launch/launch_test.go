package launch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func never(context.Context) error { return errors.New("refused") }

func shell(t *testing.T, script string, env ...string) *Process {
	t.Helper()
	p, err := Start([]string{"sh", "-c", script}, env)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAwaitSaysWhyAServerIsNotReady(t *testing.T) {
	for _, test := range []struct {
		script, want string
		limit        time.Duration
	}{
		{"echo loading; echo no such model >&2; exit 3", "exit status 3: loading | no such model", time.Minute},
		{"exec sleep 60", "not ready in 50ms (refused)", 50 * time.Millisecond},
	} {
		p := shell(t, test.script)
		if err := p.Await(t.Context(), test.limit, never); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.script, err, test.want)
		}
		p.Stop()
	}
}

func TestStopWaitsForTheWholeGroup(t *testing.T) {
	file := filepath.Join(t.TempDir(), "state")
	p := shell(t, `(trap 'sleep 0.2; echo stopped >"$F"; exit' TERM; echo up >"$F"; while :; do sleep 0.05; done) >/dev/null 2>&1 & wait`, "F="+file)
	if err := p.Await(t.Context(), time.Minute, func(context.Context) error { _, err := os.Stat(file); return err }); err != nil {
		t.Fatal(err)
	}
	p.Stop()
	if state, _ := os.ReadFile(file); string(state) != "stopped\n" {
		t.Errorf("the grandchild is %q after Stop", state)
	}
}

func TestHolderLeavesWhatItIsAskedTo(t *testing.T) {
	const free = 10 * block
	var h holder
	h.available = func() (int64, error) { return free - int64(len(h.blocks))*block, nil }
	for _, step := range []struct{ leave, held int }{{7, 3}, {7, 3}, {10, 1}, {8, 2}} {
		if err := h.leave(int64(step.leave) * block); err != nil && strings.Contains(err.Error(), "cannot lock") {
			t.Skip(err)
		} else if err != nil || len(h.blocks) != step.held {
			t.Errorf("to leave %d blocks of 10 it holds %d (%v), want %d", step.leave, len(h.blocks), err, step.held)
		}
	}
	if err := h.leave(2 * free); err == nil || !strings.Contains(err.Error(), "only 320 MiB") {
		t.Errorf("leaving more than there is: %v", err)
	}
}

func TestBallastNoticesThatItsChildEnded(t *testing.T) {
	b := Ballast{Command: []string{"sh", "-c", "read size; echo; read size; echo cannot leave $size"}}
	defer b.Release()
	if err := b.Leave(1); err != nil {
		t.Fatal(err)
	}
	if err := b.Leave(2); err == nil || err.Error() != "cannot leave 2" {
		t.Errorf("got %v", err)
	}
	if err := b.Check(); err == nil || !strings.Contains(err.Error(), "has ended") {
		t.Errorf("got %v", err)
	}
}
