package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"sluice/internal/bench/result"
	"sluice/internal/bytesize"
)

// SoakOptions describes a soak test.
type SoakOptions struct {
	Duration time.Duration
	Clients  int
	Memory   int64
}

// SoakReport is what a soak test saw.
type SoakReport struct {
	Version int `json:"version"`
	// Requests counts those that were made, by kind.
	Requests map[string]int `json:"requests"`
	// Mistakes are wrong answers of which the model is unsure, or wrong, with full prefill too.
	Mistakes int `json:"model_mistakes"`
	// Faults are failed requests and crossed answers, of which the first few are in Examples.
	Faults   int      `json:"faults"`
	Examples []string `json:"examples,omitempty"`
	// Resident is the server's size at the end of each tenth of the run.
	Resident []int64 `json:"resident_bytes"`
	Peak     int64   `json:"peak_bytes"`
	Ceiling  int64   `json:"ceiling_bytes"`

	mu sync.Mutex
}

const (
	soakSamples = 10
	// soakGrowth is how much the server may grow in the second half of a run, as a share of the ceiling.
	soakGrowth = 0.03
)

// Soak starts a server and has many clients use it at once, each checking its own answers.
func Soak(ctx context.Context, o Options, so SoakOptions) (*SoakReport, error) {
	if so.Clients < 2 || so.Clients > len(codeWords) || so.Duration < time.Second {
		return nil, fmt.Errorf("a soak needs 2 to %d clients, and at least a second", len(codeWords))
	}
	dir, err := os.MkdirTemp("", "sluice-soak-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	report := &SoakReport{Version: 1, Requests: map[string]int{}, Ceiling: so.Memory}
	// The context and the folder are small, so that prefixes are evicted from both.
	target := o.sluice(result.Case{}, "--memory", strconv.FormatInt(so.Memory, 10), "--ctx", "4096", "--cache-dir", dir, "--cache-size", "512MiB")
	err = target.with(ctx, o.Timeout, func(s *server) error {
		running, stop := context.WithCancel(ctx)
		var clients sync.WaitGroup
		defer clients.Wait()
		defer stop()
		for id := range so.Clients {
			clients.Go(func() { newSoakClient(s.Client, id, so.Clients, report).run(running) })
		}
		for i := range soakSamples {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(so.Duration / soakSamples):
			}
			usage, alive := s.usage()
			if !alive {
				return errors.New("the server has gone")
			}
			report.mu.Lock()
			report.Resident, report.Peak = append(report.Resident, usage.Resident), usage.Peak
			fmt.Fprintf(o.Progress, "[%d/%d] %v, %d faults, %s\n", i+1, soakSamples, report.Requests, report.Faults, bytesize.Format(usage.Resident))
			report.mu.Unlock()
		}
		return nil
	})
	return report, errors.Join(err, report.verdict())
}

func (r *SoakReport) record(kind string, mistaken bool, fault error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Requests[kind]++; mistaken {
		r.Mistakes++
	}
	if fault != nil {
		if r.Faults++; len(r.Examples) < 10 {
			r.Examples = append(r.Examples, kind+": "+fault.Error())
		}
	}
}

func (r *SoakReport) verdict() error {
	checked := r.Requests[soakChat] + r.Requests[soakFork] + r.Requests[soakScore]
	switch {
	case r.Faults > 0:
		return fmt.Errorf("%d faults, such as %s", r.Faults, r.Examples[0])
	case len(r.Resident) < soakSamples:
		return nil
	case r.Mistakes*2 >= checked:
		return fmt.Errorf("only %d of %d answers were right, too few to show that none was crossed; use a real chat model and a longer --duration", checked-r.Mistakes, checked)
	case r.Peak > r.Ceiling:
		return fmt.Errorf("the server reached %s, over its ceiling of %s", bytesize.Format(r.Peak), bytesize.Format(r.Ceiling))
	}
	if growth := slices.Max(r.Resident[soakSamples/2:]) - slices.Max(r.Resident[:soakSamples/2]); float64(growth) > soakGrowth*float64(r.Ceiling) {
		return fmt.Errorf("the server grew by %s in the second half", bytesize.Format(growth))
	}
	return nil
}
