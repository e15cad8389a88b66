package synth

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/trace"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestWriteIsRepeatable(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.gguf")
	for _, kind := range Kinds() {
		must(0, Write(path, kind))
		first := must(os.ReadFile(path))
		must(0, Write(path, kind))
		if !bytes.Equal(first, must(os.ReadFile(path))) || int64(len(first)) != must(must(New(kind)).Size()) {
			t.Errorf("%s differs from one write to the next, or from its Size", kind)
		}
	}
}

func TestInterruptedSaveKeepsTheOldFile(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "model.gguf")
	must(0, os.WriteFile(path, []byte("old"), 0o644))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := must(New(Dense)).Save(ctx, path, func(int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if entries := must(os.ReadDir(folder)); len(entries) != 1 || string(must(os.ReadFile(path))) != "old" {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestReplayHasTheRealModelsSize(t *testing.T) {
	var weights, experts int64
	for _, tensor := range must(Replay(nil, ReplayLayers)).tensors {
		weights += tensor.Weights()
		if len(tensor.Shape) == 3 {
			experts += tensor.Size()
		}
	}
	// Half the layers have Q4_K downs and half Q6_K, in blocks of 144 and 210 bytes.
	if want := int64(128 * 2048 * 768 / 256 * 24 * (5*144 + 210)); weights != 30_532_122_624 || experts != want {
		t.Errorf("%d weights, and %d bytes of experts where %d are due", weights, experts, want)
	}
}

func TestReplayRefusesAnotherShape(t *testing.T) {
	routing := must(trace.New(24, 32, 4))
	if _, err := Replay(routing, 2); err == nil || !strings.Contains(err.Error(), "use 4 of 32") {
		t.Errorf("got %v", err)
	}
}

// lruHitRate is in per cent. A token's hits are refreshed before its misses are placed.
func lruHitRate(routing *trace.Trace, slots int) float64 {
	hits := 0
	for layer := range routing.Layers {
		var cached []int16
		for token := range routing.Tokens() {
			chosen, before := routing.At(token, layer), len(cached)
			cached = slices.DeleteFunc(cached, func(expert int16) bool { return slices.Contains(chosen, expert) })
			hits += before - len(cached)
			cached = append(cached, chosen...)
			cached = cached[max(0, len(cached)-slots):]
		}
	}
	return 100 * float64(hits) / float64(routing.Tokens()*routing.Layers*routing.Used)
}

func TestGeneratedRoutingHasRealReuse(t *testing.T) {
	routing := must(generateRouting(ReplayLayers, steps))
	// Recorded routing of Qwen3-30B-A3B, on prose and on code.
	for slots, recorded := range map[int][2]float64{16: {60.4, 65.9}, 32: {78.7, 84.5}, 64: {95.2, 96.3}} {
		got := lruHitRate(routing, slots)
		t.Logf("%d slots: %.1f%%", slots, got)
		if got < recorded[0] || got > recorded[1] {
			t.Errorf("%d slots hit %.1f%%, outside %v", slots, got, recorded)
		}
	}
}

func TestScriptChoosesTheRouting(t *testing.T) {
	// One token, so the routing repeats and offers no decoys of its own.
	constant := must(trace.New(1, replayExperts, replayUsed))
	must(0, constant.Append([]int16{0, 1, 2, 3, 4, 5, 6, 127}))
	for _, routing := range []*trace.Trace{must(generateRouting(1, steps)), constant} {
		s, hidden := newScript(routing, 0), 0
		for step := range steps {
			for expert := range replayExperts {
				nudge := s.nudges[expert][step]
				score := s.scores[expert][step] + nudgeGain*float32(nudge)
				chosen := slices.Contains(routing.At(step%routing.Tokens(), 0), int16(expert))
				if chosen && score < 3 || !chosen && score > 0 {
					t.Fatalf("step %d: expert %d scores %v", step, expert, score)
				}
				hidden += int(max(0, nudge))
			}
		}
		if share := float64(hidden) / (steps * replayUsed); share < 0.14 || share > 0.16 {
			t.Errorf("%.3f of the choices are hidden", share)
		}
	}
}
