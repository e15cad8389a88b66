package bench

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"sluice/internal/bench/client"
	"sluice/internal/bench/launch"
	"sluice/internal/bench/result"
	"sluice/internal/machine"
)

const localURL = "http://127.0.0.1:{port}"

// Target is a server to measure, with the RAM that it is left.
type Target struct {
	result.Case
	// URL may be empty for a command that listens on loopback at {port}.
	URL string
	// Command starts the server, and is nil for one that is running. In it and in URL, {port} becomes
	// a free port, and {ram} the bytes of RAM left.
	Command []string
	// PID is the process of a running local server, if known.
	PID        int
	Model, Key string
	Extra      client.Object

	// shown is the command as the result gives it, if that differs.
	shown string
	env   []string
}

// sluice returns a target that serves the model under test.
func (o Options) sluice(c result.Case, flags ...string) Target {
	path := o.Model.Paths[0]
	flags = slices.Concat(flags, o.ServeFlags)
	return Target{
		Case:    c,
		Command: slices.Concat([]string{o.Self, "serve", path, "--listen", "127.0.0.1:{port}"}, flags),
		shown:   strings.Join(slices.Concat([]string{"sluice serve", filepath.Base(path)}, flags), " "),
		// The server is private to the benchmark, which sends no key.
		env: []string{"SLUICE_API_KEY="},
	}
}

func (t Target) command() string {
	if t.shown != "" || t.Command == nil {
		return t.shown
	}
	return strings.TrimPrefix(strings.Join(t.Command, " "), "sh -c ")
}

// server is a target that is ready for requests.
type server struct {
	*client.Client
	// process is nil if the server was already running.
	process *launch.Process
	pid     int
	// available is the RAM that the process had to start with, and ready how long it took to.
	available int64
	ready     time.Duration
}

// open starts the target if it has a command, and waits until its model is loaded.
func (t Target) open(ctx context.Context, timeout time.Duration) (*server, error) {
	port, err := launch.FreePort()
	if err != nil {
		return nil, err
	}
	s := &server{pid: t.PID}
	if _, s.available, err = machine.Memory(); err != nil {
		return nil, err
	}
	fill := strings.NewReplacer("{port}", port, "{ram}", strconv.FormatInt(cmp.Or(t.RAM, s.available), 10)).Replace
	if s.Client, err = client.New(fill(cmp.Or(t.URL, localURL))); err != nil {
		return nil, err
	}
	s.Model, s.Key, s.Extra, s.Timeout = t.Model, t.Key, t.Extra, timeout
	if t.Command == nil {
		return s, s.Prepare(ctx)
	}
	if s.Ready(ctx) == nil {
		return nil, fmt.Errorf("another server already answers at %s; stop it, or use {port}", t.URL)
	}
	argv := make([]string, len(t.Command))
	for i, arg := range t.Command {
		argv[i] = fill(arg)
	}
	if s.process, err = launch.Start(argv, t.env); err != nil {
		return nil, err
	}
	if err = s.process.Await(ctx, timeout, s.Ready); err == nil {
		err = s.explain(s.Prepare(ctx))
	}
	if err != nil {
		s.close()
		return nil, err
	}
	s.pid, s.ready = s.process.PID(), time.Since(s.process.Started)
	return s, nil
}

// with runs work against the target, which lives no longer than that.
func (t Target) with(ctx context.Context, timeout time.Duration, work func(*server) error) error {
	s, err := t.open(ctx, timeout)
	if err != nil {
		return err
	}
	defer s.close()
	return s.explain(work(s))
}

// explain adds the server's last words to an error, if it has died.
func (s *server) explain(err error) error {
	if err == nil || s.process == nil {
		return err
	}
	return s.process.Explain(err)
}

func (s *server) close() {
	if s.process != nil {
		s.process.Stop()
	}
}

// usage reports false for a server whose process is not known.
func (s *server) usage() (machine.Usage, bool) {
	if s.pid == 0 {
		return machine.Usage{}, false
	}
	usage, err := machine.ProcessTree(s.pid)
	return usage, err == nil
}
