// Package launch starts the servers under test, and holds back the RAM that they are not to have.
package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const (
	pollInterval = 20 * time.Millisecond
	// stopGrace is long because Sluice writes its prefixes to disk as it shuts down.
	stopGrace = time.Minute
)

// Process is a running command and the process group that it leads.
type Process struct {
	Started time.Time

	cmd    *exec.Cmd
	output tail
	exited chan struct{}
}

// Start runs a command in a process group of its own, with env added to the environment.
func Start(argv, env []string) (*Process, error) {
	p := &Process{Started: time.Now(), cmd: exec.Command(argv[0], argv[1:]...), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.output, &p.output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// A grandchild may keep the output open after the command has ended.
	p.cmd.WaitDelay = time.Second
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	// If the server outgrows its share, Linux should end it, and not whatever holds the rest.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", p.PID()), []byte("1000"), 0)
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// PID is the command's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Await polls ready until it returns nil, the process ends, or the time is up.
func (p *Process) Await(ctx context.Context, limit time.Duration, ready func(context.Context) error) error {
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		err := ready(waiting)
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.Explain(errors.New("it never became ready"))
		case <-waiting.Done():
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return fmt.Errorf("not ready in %s (%w); its last output: %s", limit, err, p.output.lastLines())
		case <-time.After(pollInterval):
		}
	}
}

// Explain adds how the process ended and what it last said, if a failure came from its ending.
func (p *Process) Explain(err error) error {
	select {
	case <-p.exited:
		return fmt.Errorf("%w: the server ended with %s: %s", err, p.cmd.ProcessState, p.output.lastLines())
	case <-time.After(10 * pollInterval):
		return err
	}
}

// Stop ends the whole group, politely first, and waits until its memory is free.
func (p *Process) Stop() {
	if !p.signal(syscall.SIGTERM, stopGrace) {
		p.signal(syscall.SIGKILL, stopGrace)
	}
}

func (p *Process) signal(signal syscall.Signal, limit time.Duration) (gone bool) {
	_ = syscall.Kill(-p.PID(), signal)
	deadline := time.Now().Add(limit)
	select {
	case <-p.exited:
	case <-time.After(limit):
		return false
	}
	// A shell ends at once, and leaves its command to finish shutting down.
	for groupAlive(p.PID()) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pollInterval)
	}
	return true
}

// groupAlive ignores zombies where it can see them: in a container, nobody may ever collect one.
func groupAlive(group int) bool {
	if syscall.Kill(-group, 0) != nil {
		return false
	}
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PGRP == group && (stat.State != "Z" || stat.NumThreads > 1) {
			return true
		}
	}
	return err != nil
}

// FreePort returns a loopback port that nothing listens on.
func FreePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

// tail keeps the end of a process's output.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-600):]
	return len(p), nil
}

func (t *tail) lastLines() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	lines := strings.FieldsFunc(strings.ToValidUTF8(string(t.text), ""), func(r rune) bool { return r == '\n' || r == '\r' })
	if len(lines) == 0 {
		return "(no output)"
	}
	return strings.Join(lines[max(0, len(lines)-3):], " | ")
}
