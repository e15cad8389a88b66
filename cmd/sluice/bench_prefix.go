package main

import (
	"os"

	"github.com/spf13/cobra"

	"sluice/internal/bench"
	"sluice/internal/bench/result"
	"sluice/internal/bench/workload"
)

func newBenchPrefixCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prefix MODEL [-- SERVE FLAGS]",
		Short: "Measure what sharing and keeping prefixes saves",
		Long: `Measure what sharing and keeping prefixes saves. The measurements are:

  grid     /v1/score with shared prefill against full prefill, from a cold context
  repeat   a repeated prompt's time to first token, in decode steps
  restart  a prefix restored from disk after a restart, against its prefill
  crowd    a short chat's decode speed beside other cached conversations, against an empty cache`,
		Example: `  sluice bench prefix model.gguf
  sluice bench prefix model.gguf --measure grid,repeat,restart,crowd --out prefix.json`,
		Args:              modelAndServeFlags,
		ValidArgsFunction: completeModels,
	}
	var plan bench.PrefixPlan
	newBenchLane(cmd, func(lane *benchLane, args []string) (*result.Result, error) {
		if err := lane.useModel(cmd, args); err != nil {
			return nil, err
		}
		return bench.Prefix(cmd.Context(), lane.Options, plan)
	}).addRuns(cmd)

	flags := cmd.Flags()
	flags.StringSliceVar(&plan.Measure, "measure", []string{result.Grid}, "some of grid, repeat, restart, crowd")
	flags.IntSliceVar(&plan.Contexts, "contexts", []int{128, 1024}, "the grid's context lengths, in tokens")
	flags.IntSliceVar(&plan.Questions, "questions", []int{1, 4, 16}, "the grid's numbers of questions")
	flags.IntSliceVar(&plan.Candidates, "candidates", []int{2}, "the grid's numbers of candidates to a question")
	flags.IntVar(&plan.Repeat, "repeat-tokens", 1000, "length of the repeated prompt")
	flags.IntVar(&plan.Restart, "restart-tokens", 4000, "length of the prefix that outlives the restart")
	flags.IntVar(&plan.Crowd, "crowd-tokens", 16000, "total length of the other conversations")
	return cmd
}

func newBenchPerplexityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "perplexity MODEL [-- SERVE FLAGS]",
		Short: "Compare perplexity under Sluice's kernels, ggml's, and plain llama.cpp",
		Example: `  sluice bench perplexity model.gguf
  sluice bench perplexity model.gguf --text wiki.test.raw`,
		Args:              modelAndServeFlags,
		ValidArgsFunction: completeModels,
	}
	path := cmd.Flags().String("text", "", "a UTF-8 `file` to score (default: about 1,000 built-in tokens of English)")
	newBenchLane(cmd, func(lane *benchLane, args []string) (r *result.Result, err error) {
		text := []byte(workload.Prose)
		if *path != "" {
			if text, err = os.ReadFile(*path); err != nil {
				return nil, err
			}
		}
		if err := lane.useModel(cmd, args); err != nil {
			return nil, err
		}
		return bench.Perplexity(cmd.Context(), lane.Options, string(text))
	}).addTimeout(cmd)
	return cmd
}
