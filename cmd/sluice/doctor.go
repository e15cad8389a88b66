package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"sluice/engine"
	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/forecast"
	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/internal/store"
	"sluice/internal/synth"
)

func init() { commands = append(commands, newDoctorCommand) }

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [MODEL]",
		Short: "Describe this machine, and check that evicting experts changes no answer on it",
		Long: `Describe this machine, and check that evicting experts changes no answer on it.

Storage is timed on MODEL if one is given, and otherwise in Sluice's folder.`,
		Example:           "  sluice doctor\n  sluice doctor --device CUDA0",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var model store.Model
			if len(args) > 0 {
				if model, err = resolveModel(cmd, args[0]); err != nil {
					return err
				}
			}
			return doctor(cmd, model.Path)
		},
	}
	addDeviceFlag(cmd)
	return cmd
}

func doctor(cmd *cobra.Command, path string) error {
	line := func(name, format string, args ...any) {
		fmt.Fprintf(cmd.OutOrStdout(), "%-9s %s\n", name, fmt.Sprintf(format, args...))
	}
	chosen, err := llama.FindDevice(cmd.Flags().Lookup("device").Value.String())
	if err != nil {
		return err
	}
	line("sluice", "%s on %s/%s, with llama.cpp from %s", version, runtime.GOOS, runtime.GOARCH, llama.Build())
	devices, _ := llama.Devices()
	for _, d := range devices {
		if d.Kind == device.CPU {
			line("device", "%s (%s, %d cores)", d.Name, machine.CPUName(), machine.Cores())
		} else {
			line("device", "%v", d)
		}
	}
	line("vectors", "the CPU has %s; this build's kernels use %s", strings.Join(machine.VectorFeatures(), ", "), llama.Kernels())
	if buildIsSlow() {
		line("warning", "%s; %s", slowBuild, slowBuildFix)
	}
	total, available, err := machine.Memory()
	if err != nil {
		return err
	}
	home, err := store.Home()
	if err != nil {
		return err
	}
	speeds, err := forecast.Measure(machine.Cores(), path, home)
	if err != nil {
		return fmt.Errorf("timing the disk: %w; set SLUICE_HOME to a folder that can be written", err)
	}
	line("memory", "%s, of which %s is available; reads at %.1f GB/s", bytesize.Format(total), bytesize.Format(available), speeds.Memory/1e9)
	line("storage", "reads at %.2f GB/s", speeds.Storage/1e9)

	dir, err := os.MkdirTemp(home, "doctor-")
	if errors.Is(err, os.ErrNotExist) {
		dir, err = os.MkdirTemp("", "sluice-doctor-")
	}
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, kind := range []synth.Kind{synth.Mixed, synth.GPTOSS} {
		misses, err := checkEviction(cmd.Context(), filepath.Join(dir, string(kind)+".gguf"), kind, chosen.Name)
		if err != nil {
			return fmt.Errorf("the synthetic %s model on %s: %w", kind, chosen.Name, err)
		}
		line("check", "synthetic %s model on %s: identical resident and with %d misses", kind, chosen.Name, misses)
	}
	return nil
}

// checkEviction generates with every expert in memory and with as few as may be, and compares every bit.
func checkEviction(ctx context.Context, path string, kind synth.Kind, deviceName string) (misses int64, err error) {
	if err := synth.Write(path, kind); err != nil {
		return 0, err
	}
	resident, _, err := generateSample(ctx, engine.Config{Path: path, Device: deviceName, Context: 256, ExpertSlots: 1 << 10})
	if err != nil {
		return 0, err
	}
	evicted, stats, err := generateSample(ctx, engine.Config{Path: path, Device: deviceName, Context: 256, ExpertSlots: 2, Threads: min(2, machine.Cores())})
	if err == nil && !reflect.DeepEqual(resident, evicted) {
		err = errors.New("its output changed under eviction; serve with --experts-on cpu or --expert-cache off on this machine, and report this")
	}
	return stats.Experts.Misses, err
}

func generateSample(ctx context.Context, c engine.Config) ([]engine.Event, engine.Stats, error) {
	e, err := engine.Open(c)
	if err != nil {
		return nil, engine.Stats{}, err
	}
	defer e.Close()
	// Long enough for the kernels that GPUs use on batches.
	prompt, err := e.Vocab().Tokenize("A sluice lets through as much water as is needed, and holds back all the rest.", false)
	if err != nil {
		return nil, engine.Stats{}, err
	}
	stream, err := e.Generate(ctx, engine.Request{Prompts: []engine.Prompt{{Tokens: prompt}}, MaxTokens: 16, IgnoreEOS: true, Logprobs: true})
	if err != nil {
		return nil, engine.Stats{}, err
	}
	var all []engine.Event
	for done := false; !done; {
		<-stream.Ready()
		var events []engine.Event
		events, done = stream.Take()
		all = append(all, events...)
	}
	stats, err := stream.Result()
	return all, stats, err
}
