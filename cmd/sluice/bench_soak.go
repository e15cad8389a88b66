package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"sluice/internal/bench"
	"sluice/internal/bytesize"
)

func newBenchSoakCommand() *cobra.Command {
	var (
		lane   = benchLane{Options: bench.Options{Runs: 1}}
		soak   bench.SoakOptions
		memory string
	)
	cmd := &cobra.Command{
		Use:               "soak MODEL [-- SERVE FLAGS]",
		Short:             "Have many clients chat, fork, score and hang up, each checking its own answers",
		Example:           "  sluice bench soak granite-moe --memory 1200MiB --duration 30m",
		Args:              modelAndServeFlags,
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if soak.Memory, err = memoryCeiling(memory); err != nil {
				return err
			}
			if lane.Self, err = os.Executable(); err != nil {
				return err
			}
			if err := lane.useModel(cmd, args); err != nil {
				return err
			}
			lane.Progress = cmd.ErrOrStderr()
			r, err := bench.Soak(cmd.Context(), lane.Options, soak)
			if r == nil {
				return err
			} else if lane.json {
				return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(r))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "requests  %v\nfaults    %d\nmistakes  %d, the model's own\npeak      %s of %s\n",
				r.Requests, r.Faults, r.Mistakes, bytesize.Format(r.Peak), bytesize.Format(r.Ceiling))
			return err
		},
	}
	cmd.Flags().DurationVar(&soak.Duration, "duration", 30*time.Minute, "how long to go on")
	cmd.Flags().IntVar(&soak.Clients, "clients", 32, "clients at once")
	cmd.Flags().StringVar(&memory, "memory", "", "the server's ceiling (default: most of what is available)")
	cmd.Flags().BoolVar(&lane.json, "json", false, "print JSON")
	lane.addTimeout(cmd)
	return cmd
}
