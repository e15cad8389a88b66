package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/loader"
	"sluice/moe"
)

// Config describes an engine. Only Path is required; zero values are defaults.
type Config struct {
	// Path is a GGUF file, or any shard of a split one.
	Path string
	// Memory is the ceiling in bytes. The default is most of what is available.
	Memory int64
	// ProcessMemory, if set, makes the expert pool give way whenever the whole process nears
	// this size or the machine runs short.
	ProcessMemory int64
	// Context is the number of tokens that all requests together can hold. One may fill it.
	Context int
	// Parallel is the number of continuations generated at once, and Batch the most tokens in a step.
	Parallel, Batch, Threads int
	// MaxQueue is the number of requests that may wait.
	MaxQueue int
	// KVType is "f16" or "q8_0".
	KVType string
	// Kernels is "auto" for Sluice's own where there are any, or "ggml".
	Kernels string

	// Device is "cpu", "auto" for a GPU if one can be used, or one of ggml's names. VRAM is the most
	// to take of a GPU's own memory, and CPUExperts leaves it only the dense weights.
	Device     string
	VRAM       int64
	CPUExperts bool
	// Workers are the addresses of machines that take some of the layers.
	Workers []string

	// Plain turns the expert cache and the kernels off: it is llama.cpp over mmap, and ignores Memory.
	Plain bool
	// ExpertSlots is the mean number of slots per layer, instead of what Memory leaves.
	ExpertSlots                   int
	ExpertPolicy, ExpertPredictor string
	ExpertIO                      string
	// ReadDepth is the most expert reads in flight.
	ReadDepth int
	// Preload makes Open wait until the pool has its memory, and whichever experts it is warmed with.
	Preload bool
	// RecordRouting names a file for the routing of generated tokens.
	RecordRouting string

	// CacheDir is where prefixes and the hot set persist; "" turns that off. CacheSize bounds it.
	CacheDir  string
	CacheSize int64

	Log *slog.Logger

	// wrapStore lets tests delay and fail reads.
	wrapStore func(moe.Store) moe.Store
	// rules lets tests treat the CPU as another device.
	rules *device.Rules
	// machineMemory lets tests make the machine run short.
	machineMemory func() (total, available int64, err error)
}

const (
	defaultContext = 32768
	// The batch never depends on memory, because its shape decides the last bits of a result.
	defaultExpertBatch = 1024
	defaultDenseBatch  = 512
	// maxOutputs bounds the rows of logits in a batch, each of which is as long as the vocabulary.
	maxOutputs = 64
)

// withDefaults checks c and fills it in, except for Context, which the plan chooses.
func (c Config) withDefaults(s shape) (Config, error) {
	if err := c.Check(); err != nil {
		return c, err
	}
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.MaxQueue, c.ReadDepth, c.CacheSize = cmp.Or(c.MaxQueue, 256), cmp.Or(c.ReadDepth, 16), cmp.Or(c.CacheSize, 10*bytesize.GiB)
	// A thread's barriers cost more than it gains on a model of a few megabytes.
	c.Threads = cmp.Or(c.Threads, min(machine.Cores(), 1+int((s.denseBytes+s.expertBytes)/(32*bytesize.MiB))))
	parallel, batch := 8, defaultDenseBatch
	if s.costlySequences() {
		parallel = 4
	}
	if len(s.layers) > 0 {
		batch = defaultExpertBatch
	}
	c.Parallel, c.Batch = cmp.Or(c.Parallel, parallel), cmp.Or(c.Batch, batch)
	if c.machineMemory == nil {
		c.machineMemory = machine.Memory
	}
	if c.Memory == 0 {
		var err error
		if c.Memory, err = DefaultMemory(); err != nil {
			return c, err
		}
	}
	return c, nil
}

// DefaultMemory is the ceiling when none is given: what is available now, less a tenth for other work.
func DefaultMemory() (int64, error) {
	_, available, err := machine.Memory()
	if err != nil {
		return 0, fmt.Errorf("finding the available memory: %w; give it with --memory", err)
	}
	return max(available-max(available/10, 256*bytesize.MiB), 1), nil
}

// Check reports the first setting that no model could run with.
func (c Config) Check() error {
	for _, n := range []struct {
		flag               string
		value, least, most int
	}{
		{"ctx", c.Context, 16, 1 << 22},
		{"parallel", c.Parallel, 1, maxOutputs},
		{"batch", c.Batch, 256, 8192},
		{"threads", c.Threads, 1, 512},
		{"max-queue", c.MaxQueue, 1, 1 << 20},
		{"expert-slots", c.ExpertSlots, 1, 1 << 20},
		{"prefetch-workers", c.ReadDepth, 1, 256},
	} {
		if n.value != 0 && (n.value < n.least || n.value > n.most) {
			return fmt.Errorf("--%s is %d; it must be from %d to %d", n.flag, n.value, n.least, n.most)
		}
	}
	for _, s := range []struct {
		flag, value string
		choices     []string
	}{
		{"kv-type", c.KVType, []string{"f16", "q8_0"}},
		{"kernels", c.Kernels, []string{"auto", "ggml"}},
		{"expert-policy", c.ExpertPolicy, moe.Policies()},
		{"expert-predictor", c.ExpertPredictor, moe.Predictors()},
		{"expert-io", c.ExpertIO, loader.ReadModes()},
	} {
		if s.value != "" && !slices.Contains(s.choices, s.value) {
			return fmt.Errorf("--%s is %q; choose from %s", s.flag, s.value, strings.Join(s.choices, ", "))
		}
	}
	if len(c.Workers) >= llama.MaxShares || len(slices.Compact(slices.Sorted(slices.Values(c.Workers)))) < len(c.Workers) {
		return fmt.Errorf("--rpc takes up to %d workers, each once", llama.MaxShares-1)
	}
	if c.Plain && c.RecordRouting != "" {
		return fmt.Errorf("--record-routing needs the expert cache; leave out --expert-cache off")
	}
	return nil
}

func (c Config) ownKernels() bool { return !c.Plain && c.Kernels != "ggml" }
