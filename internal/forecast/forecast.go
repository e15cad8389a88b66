// Package forecast estimates how fast a memory plan will decode, before the model is at hand.
package forecast

import (
	"math/rand/v2"
	"os"

	"sluice/engine"
	"sluice/internal/machine"
)

// Machine is the two speeds that decide decoding, in bytes per second.
type Machine struct {
	Memory  float64 `json:"memory_bandwidth"`
	Storage float64 `json:"storage_bandwidth"`
}

// Estimate is what to expect of one stream with a short context.
type Estimate struct {
	HitRate float64 `json:"hit_rate"`
	TPS     float64 `json:"decode_tps"`
}

// missRates is the share of lookups that need a read, by the share of experts in memory, from replaying
// Qwen3-30B-A3B's routing of English and code through the default policy. Other models differ.
var missRates = []struct{ resident, missed float64 }{
	{0, 1}, {1.0 / 32, 0.70}, {1.0 / 16, 0.50}, {1.0 / 8, 0.31}, {3.0 / 16, 0.21}, {1.0 / 4, 0.15}, {3.0 / 8, 0.07}, {1.0 / 2, 0.03}, {3.0 / 4, 0.004}, {1, 0},
}

// Fitted to the replay model on the machine of docs/performance.md.
const (
	// memoryEfficiency is the share of memory bandwidth that decoding reaches.
	memoryEfficiency = 0.8
	// storageEfficiency allows for wrong guesses and for reads that come few at a time.
	storageEfficiency = 0.65
	// unhidden is the share of the shorter of compute and reading that fails to overlap with the longer.
	unhidden = 0.75
)

// Decode estimates a plan on a machine.
func Decode(p engine.Plan, m Machine) Estimate {
	var missed, expertBytes float64
	if p.ExpertsPerLayer > 0 {
		missed = missRate(p.Slots / float64(p.ExpertsPerLayer))
		expertBytes = float64(p.Experts) * float64(p.ExpertsPerToken) / float64(p.ExpertsPerLayer)
	}
	compute := (float64(p.DenseReadBytes) + expertBytes) / (m.Memory * memoryEfficiency)
	reading := missed * expertBytes / (m.Storage * storageEfficiency)
	return Estimate{HitRate: 1 - missed, TPS: 1 / (max(compute, reading) + unhidden*min(compute, reading))}
}

func missRate(resident float64) float64 {
	for i, b := range missRates[1:] {
		if a := missRates[i]; resident <= b.resident {
			return a.missed + (b.missed-a.missed)*(resident-a.resident)/(b.resident-a.resident)
		}
	}
	return 0
}

// Measure times this machine for a few seconds. Storage is timed on the file at path if that is
// large enough, and otherwise on a temporary file in dir.
func Measure(threads int, path, dir string) (m Machine, err error) {
	const probeBytes = 128 << 20
	m.Memory = machine.MemoryBandwidth(threads)
	if info, err := os.Stat(path); err == nil && info.Size() >= probeBytes {
		m.Storage, err = storageSpeed(path)
		return m, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return m, err
	}
	probe, err := os.CreateTemp(dir, "probe-*")
	if err != nil {
		return m, err
	}
	defer os.Remove(probe.Name())
	defer probe.Close()
	// Random bytes, which no file system can compress.
	noise, block := rand.NewChaCha8([32]byte{}), make([]byte, 1<<20)
	for range probeBytes / len(block) {
		_, _ = noise.Read(block)
		if _, err := probe.Write(block); err != nil {
			return m, err
		}
	}
	if err := probe.Sync(); err != nil {
		return m, err
	}
	m.Storage, err = storageSpeed(probe.Name())
	return m, err
}

// storageSpeed is the best of a few tries, since one hiccup would spoil every estimate.
func storageSpeed(path string) (best float64, err error) {
	for range 3 {
		speed, err := machine.ReadBandwidth(path)
		if err != nil {
			return 0, err
		}
		best = max(best, speed)
	}
	return best, nil
}
