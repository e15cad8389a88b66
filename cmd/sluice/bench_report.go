package main

import (
	"os"

	"github.com/spf13/cobra"

	"sluice/internal/bench"
	"sluice/internal/bench/report"
	"sluice/internal/bench/result"
)

func newBenchCacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cache TRACE...",
		Short: "Replay recorded routing through the cache's policies, beside LRU and the optimum",
		Example: `  sluice serve model.gguf --record-routing chat.trace
  sluice bench cache chat.trace code.npz --slots 16,32,64`,
		Args: cobra.MinimumNArgs(1),
	}
	slots := cmd.Flags().IntSlice("slots", []int{16, 32, 64}, "mean slots per layer")
	newBenchLane(cmd, func(lane *benchLane, args []string) (*result.Result, error) {
		return bench.Cache(cmd.Context(), args, *slots, lane.Progress)
	})
	return cmd
}

func newBenchReportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE...",
		Short: "Turn results into one self-contained HTML page, or an SVG chart",
		Long: `Turn results into one self-contained HTML page, or an SVG chart. A FILE is the JSON of any lane,
or plain text, such as the output of 'sluice doctor', which is shown as it is.`,
		Example: `  sluice bench report doctor.txt experts.json prefix.json --out report.html
  sluice bench report serve.json --svg --out speed.svg`,
		Args: cobra.MinimumNArgs(1),
	}
	svg := cmd.Flags().Bool("svg", false, "draw only decode and prefill speed against memory, as SVG")
	out := cmd.Flags().StringP("out", "o", "", "write to this `file` (default: standard output)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		inputs, err := report.Read(args)
		if err != nil {
			return err
		}
		render := report.HTML
		if *svg {
			render = report.SVG
		}
		data, err := render(inputs)
		if err != nil {
			return err
		}
		if *out != "" {
			return os.WriteFile(*out, data, 0o666)
		}
		_, err = cmd.OutOrStdout().Write(data)
		return err
	}
	return cmd
}
