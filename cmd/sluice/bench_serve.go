package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"sluice/internal/bench"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
)

func newBenchServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Compare servers: Sluice, any OpenAI-compatible one, or Ollama",
		Long: `Compare servers, which take turns run by run and get the same prompts.

A target is a running server (--target), or a shell command (--start) that is started for each of its
turns and stopped after it. In both, {port} becomes a free port and {ram} the bytes of RAM left.
A URL that ends in /api is spoken to in Ollama's dialect. The first target is compared with the rest.`,
		Example: `  sluice bench serve --target sluice=http://127.0.0.1:8080 --target ollama=http://127.0.0.1:11434/api \
    --model ollama=qwen3:30b --workload short,long-code --streams 1,4,8

  sluice bench serve --gguf m.gguf --cold --ram 8GiB,all --ram sluice=4GiB,8GiB,all \
    --start sluice='sluice serve m.gguf --cache-dir off --listen 127.0.0.1:{port}' \
    --start llama.cpp='llama-server -m m.gguf --port {port}'`,
		Args: cobra.NoArgs,
	}
	var settings []bench.Setting
	var gguf string
	load := addLoadFlags(cmd)
	newBenchLane(cmd, func(lane *benchLane, _ []string) (*result.Result, error) {
		targets, err := bench.Targets(settings)
		if err != nil {
			return nil, err
		}
		for _, target := range targets {
			lane.secrets = append(lane.secrets, target.Key)
		}
		if gguf != "" {
			if err := lane.useModel(cmd, []string{gguf}); err != nil {
				return nil, err
			}
		}
		return bench.Serve(cmd.Context(), lane.Options, *load, targets)
	}).addRuns(cmd)

	flags := cmd.Flags()
	for name, usage := range map[string]string{
		"target": "`NAME=URL` of a server (repeatable)",
		"start":  "`NAME=COMMAND` that starts a server; without --target it must listen on 127.0.0.1:{port}",
		"ram":    "`[NAME=]SIZES` of RAM to leave, such as 4GiB,8GiB,all; the rest is held back",
		"model":  "`[NAME=]MODEL` to ask for (default: the first that the server lists)",
		"extra":  "`[NAME=]JSON` to merge into every request",
		"key":    "`NAME=KEY` to send as a bearer token",
		"pid":    "`NAME=PID` of a running local server, for its memory, CPU and reads",
	} {
		flags.Func(name, usage, func(text string) error {
			settings = append(settings, bench.Setting{Flag: name, Text: text})
			return nil
		})
	}
	flags.StringVar(&gguf, "gguf", "", "the `model` that the targets serve: it is described, its storage measured, and --cold drops it")
	flags.BoolVar(&load.Cold, "cold", false, "use a fresh process for each run, with the model out of the page cache and no warm-up")
	flags.StringArrayVar(&load.Drop, "drop", nil, "another `file` for --cold to drop, such as Ollama's copy (repeatable)")
	return cmd
}

func newBenchExpertsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "experts MODEL [-- SERVE FLAGS]",
		Short: "Sweep the expert cache's settings, beside --expert-cache off",
		Long: `Sweep the expert cache's settings, beside --expert-cache off. Lists are crossed, and each run
starts a fresh server with the model out of the page cache. Without --ram, the page cache can
hide the cost of --expert-cache off and of the mmap reader.`,
		Example: `  sluice bench experts qwen3-30b-a3b --ram 4GiB,8GiB,all
  sluice bench experts replay.gguf --workload replay --ram 8GiB --predictor none,router -- --threads 4`,
		Args:              modelAndServeFlags,
		ValidArgsFunction: completeModels,
	}
	var sweep bench.Sweep
	var ram, memory []string
	load := addLoadFlags(cmd)
	newBenchLane(cmd, func(lane *benchLane, args []string) (r *result.Result, err error) {
		if sweep.RAM, err = bench.Sizes(ram); err != nil {
			return nil, fmt.Errorf("--ram: %w", err)
		}
		if sweep.Memory, err = bench.Sizes(memory); err != nil {
			return nil, fmt.Errorf("--memory: %w", err)
		}
		if err := lane.useModel(cmd, args); err != nil {
			return nil, err
		}
		return bench.Experts(cmd.Context(), lane.Options, *load, sweep)
	}).addRuns(cmd)

	flags := cmd.Flags()
	flags.StringSliceVar(&ram, "ram", nil, "`sizes` of RAM to leave, such as 4GiB,50%,all; the rest is held back")
	flags.StringSliceVar(&memory, "memory", nil, "`sizes` for the server's --memory (default: from the RAM left)")
	flags.IntSliceVar(&sweep.Slots, "slots", nil, "values for --expert-slots")
	flags.StringSliceVar(&sweep.Policies, "policy", nil, "values for --expert-policy: lru, decay")
	flags.StringSliceVar(&sweep.Predictors, "predictor", nil, "values for --expert-predictor: auto, none, router")
	flags.StringSliceVar(&sweep.Readers, "reader", nil, "values for --expert-io: auto, direct, mmap")
	flags.StringSliceVar(&sweep.Kernels, "kernels", nil, "values for --kernels: auto, ggml")
	flags.IntSliceVar(&sweep.Contexts, "ctx", nil, "values for --ctx")
	flags.BoolVar(&sweep.Baseline, "baseline", true, "measure --expert-cache off too")
	return cmd
}

func addLoadFlags(cmd *cobra.Command) *bench.Load {
	load, flags := &bench.Load{}, cmd.Flags()
	flags.StringSliceVar(&load.Workloads, "workload", []string{"medium"}, "prompts: "+strings.Join(workload.Names(), ", "))
	flags.IntSliceVar(&load.Streams, "streams", []int{1}, "numbers of requests to send at once")
	flags.IntVar(&load.OutputTokens, "output-tokens", 128, "tokens to generate")
	flags.IntVar(&load.ReplayTokens, "replay-tokens", 256, "length of a replay prompt")
	flags.IntVar(&load.ReplayOffset, "replay-offset", 0, "the step at which the first replay prompt starts")
	flags.IntVar(&load.ReplaySteps, "replay-steps", 1791, "steps after which the replay model starts over")
	return load
}
