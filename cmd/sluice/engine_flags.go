package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"sluice/engine"
	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/internal/store"
	"sluice/loader"
	"sluice/moe"
)

// addEngineFlags adds the flags that engineConfig reads.
func addEngineFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	choice := func(name, usage string, choices ...string) {
		flags.String(name, choices[0], usage+": "+strings.Join(choices, ", "))
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
	}
	flags.String("memory", "", "ceiling for the whole process, such as 8GiB or 50% (default: most of what is available)")
	flags.Int("ctx", 0, "tokens that all requests together can hold; one may fill it (default: 32768 where it fits)")
	flags.Int("parallel", 0, "replies generated at once (default 8, or 4 for models with large per-sequence state)")
	flags.Int("batch", 0, "most tokens computed in one step (default 1024, or 512 for dense models)")
	flags.Int("threads", 0, "compute threads (default: the physical cores)")
	flags.Int("max-queue", 256, "requests that may wait before the answer is 429")
	addDeviceFlag(cmd)
	flags.String("vram", "", "most to take of a GPU's own memory (default: most of what is free)")
	choice("experts-on", "what computes the experts when a GPU has the dense weights", "device", "cpu")
	flags.StringSlice("rpc", nil, "HOST:PORT of each 'sluice worker' that takes some of the layers")
	choice("kv-type", "how keys and values are stored", "f16", "q8_0")
	choice("kernels", "Sluice's CPU kernels, or llama.cpp's", "auto", "ggml")
	choice("expert-cache", "off is plain llama.cpp over mmap, and ignores --memory", "on", "off")
	flags.Int("expert-slots", 0, "mean expert slots per layer, instead of what --memory leaves")
	choice("expert-policy", "which expert is evicted", moe.Policies()...)
	choice("expert-predictor", "how the next layer's experts are guessed", moe.Predictors()...)
	choice("expert-io", "how experts are read", loader.ReadModes()...)
	flags.Int("prefetch-workers", 16, "most expert reads in flight")
	flags.Bool("preload", false, "fill the expert pool before serving, instead of meanwhile")
	flags.String("cache-dir", "", "where prefixes persist, or off (default: prefixes in Sluice's folder)")
	flags.String("cache-size", "10GiB", "most that --cache-dir may hold")
}

func engineConfig(cmd *cobra.Command) (c engine.Config, err error) {
	flags := cmd.Flags()
	text := func(name string) string { return flags.Lookup(name).Value.String() }
	number := func(name string) int {
		n, _ := flags.GetInt(name)
		return n
	}
	c = engine.Config{
		Context: number("ctx"), Parallel: number("parallel"), Batch: number("batch"), Threads: number("threads"), MaxQueue: number("max-queue"),
		KVType: strings.ToLower(text("kv-type")), Kernels: text("kernels"), Plain: text("expert-cache") == "off",
		ExpertSlots: number("expert-slots"), ExpertPolicy: text("expert-policy"), ExpertPredictor: text("expert-predictor"),
		ExpertIO: text("expert-io"), ReadDepth: number("prefetch-workers"), Preload: text("preload") == "true",
	}
	if mode := text("expert-cache"); mode != "on" && mode != "off" {
		return c, fmt.Errorf("--expert-cache is %q; choose from on, off", mode)
	}
	if err := readPlacement(cmd, &c); err != nil {
		return c, err
	}
	if c.Memory, err = memoryCeiling(text("memory")); err != nil {
		return c, err
	}
	if c.CacheSize, err = bytesize.Parse(text("cache-size"), 0); err != nil {
		return c, fmt.Errorf("--cache-size: %w", err)
	}
	switch dir := text("cache-dir"); {
	case dir == "off" || dir == "none" || c.CacheSize == 0 || dir == "" && flags.Changed("cache-dir"):
	case dir != "":
		c.CacheDir = dir
	default:
		// Without a home folder the server still runs, with no disk tier.
		if home, err := store.Home(); err == nil {
			c.CacheDir = filepath.Join(home, "prefixes")
		}
	}
	if !c.Plain {
		c.ProcessMemory = c.Memory
	}
	return c, c.Check()
}

func memoryCeiling(text string) (int64, error) {
	if text == "" {
		return engine.DefaultMemory()
	}
	total, _, _ := machine.Memory() // without it, only percentages are refused
	bytes, err := bytesize.Parse(text, total)
	if err != nil {
		return 0, fmt.Errorf("--memory: %w", err)
	}
	return max(bytes, 1), nil
}

func addDeviceFlag(cmd *cobra.Command) {
	cmd.Flags().String("device", "auto", "where to compute: auto, cpu, or a name from 'sluice doctor'")
	_ = cmd.RegisterFlagCompletionFunc("device", func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
		names := []string{"auto"}
		devices, _ := llama.Devices()
		for _, d := range devices {
			names = append(names, d.Name)
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	})
}

func readPlacement(cmd *cobra.Command, c *engine.Config) error {
	text := func(name string) string { return cmd.Flags().Lookup(name).Value.String() }
	c.Device, c.CPUExperts = text("device"), text("experts-on") == "cpu"
	if !c.CPUExperts && text("experts-on") != "device" {
		return fmt.Errorf("--experts-on is %q; choose from device, cpu", text("experts-on"))
	}
	d, err := llama.FindDevice(c.Device)
	if err != nil {
		return err
	}
	if text("vram") != "" {
		if d.Kind == device.CPU {
			return fmt.Errorf("--vram needs a GPU; %s", llama.DevicesFound())
		}
		if c.VRAM, err = bytesize.Parse(text("vram"), d.Total); err != nil {
			return fmt.Errorf("--vram: %w", err)
		}
		c.VRAM = max(c.VRAM, 1)
	}
	if c.Workers, _ = cmd.Flags().GetStringSlice("rpc"); len(c.Workers) > 0 {
		return llama.CheckRPC()
	}
	return nil
}
