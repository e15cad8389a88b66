package main

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/loader"
)

func runSynth(args ...string) error {
	cmd := newSynthCommand()
	cmd.SetArgs(args)
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	return cmd.Execute()
}

func TestSynthReplacesOnlyWithForce(t *testing.T) {
	out := filepath.Join(t.TempDir(), "model.gguf")
	for _, step := range []struct {
		args []string
		arch string
	}{
		{[]string{"dense", out}, "llama"},
		{[]string{"gpt-oss", out}, "llama"},
		{[]string{"gpt-oss", out, "--force"}, "gpt-oss"},
	} {
		runErr := runSynth(step.args...)
		if model, err := loader.Open(out); err != nil || model.Arch != step.arch {
			t.Fatalf("after %v (%v): want %s, got %v", step.args, runErr, step.arch, err)
		}
	}
}

func TestSynthExplainsBadArguments(t *testing.T) {
	folder := t.TempDir()
	out := filepath.Join(folder, "model.gguf")
	for reason, args := range map[string][]string{
		"give a kind and a file": {"dense"},
		"or replay":              {"tiny", out},
		"replay' only":           {"dense", out, "--layers", "2"},
		"1 to 48 layers":         {"replay", out, "--layers", "0"},
		"not a routing trace":    {"replay", out, "--trace", "synth.go"},
		"not a regular file":     {"dense", folder, "--force"},
		"create the folder":      {"dense", filepath.Join(folder, "absent", "model.gguf")},
	} {
		if err := runSynth(args...); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("want %q, got %v", reason, err)
		}
	}
	if err := (synthOptions{}).checkTarget(out, math.MaxInt64); err == nil || !strings.Contains(err.Error(), "make room") {
		t.Errorf("a model larger than the disk: %v", err)
	}
	if entries, _ := os.ReadDir(folder); len(entries) > 0 {
		t.Errorf("left %v behind", entries)
	}
}
