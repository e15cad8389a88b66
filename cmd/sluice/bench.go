package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"sluice/internal/bench"
	"sluice/internal/bench/launch"
	"sluice/internal/bench/result"
	"sluice/loader"
)

func init() { commands = append(commands, newBenchCommand) }

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure Sluice, and any other server, in the same way",
		Example: `  sluice bench serve --target local=http://127.0.0.1:8080
  sluice bench experts qwen3-30b-a3b --ram 4GiB,8GiB --out experts.json
  sluice bench report experts.json --out report.html`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBenchServeCommand(), newBenchExpertsCommand(), newBenchPrefixCommand(),
		newBenchPerplexityCommand(), newBenchCacheCommand(), newBenchReportCommand(), newBenchSoakCommand())
	cmd.AddCommand(&cobra.Command{
		Use:    "hold",
		Short:  "Hold back RAM for another lane",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(cmd *cobra.Command, _ []string) error { return launch.Hold(cmd.InOrStdin(), cmd.OutOrStdout()) },
	})
	return cmd
}

// benchLane holds the flags that lanes share, and prints what they measure.
type benchLane struct {
	bench.Options
	json    bool
	out     string
	notes   []string
	secrets []string
}

// newBenchLane makes measure the command's action.
func newBenchLane(cmd *cobra.Command, measure func(lane *benchLane, args []string) (*result.Result, error)) *benchLane {
	lane := &benchLane{Options: bench.Options{Runs: 1}}
	cmd.Flags().BoolVar(&lane.json, "json", false, "print the result as JSON instead of tables")
	cmd.Flags().StringVarP(&lane.out, "out", "o", "", "also write the JSON to this `file`")
	cmd.Flags().StringArrayVar(&lane.notes, "note", nil, "a remark to keep with the result (repeatable)")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if lane.Self, err = os.Executable(); err != nil {
			return err
		}
		// A run can take an hour, so a bad path must show before it.
		if err := checkWritable(lane.out); err != nil {
			return fmt.Errorf("--out: %w", err)
		}
		lane.Progress = cmd.ErrOrStderr()
		r, err := measure(lane, args)
		if r == nil {
			return err
		}
		if err == nil && !slices.ContainsFunc(r.Rows, func(row *result.Row) bool { return row.Skipped == "" }) {
			err = errors.New("nothing could be measured: " + r.Rows[0].Skipped)
		}
		return errors.Join(err, lane.publish(cmd, r))
	}
	return lane
}

func (l *benchLane) addTimeout(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&l.Timeout, "timeout", 30*time.Minute, "the longest that a start or a request may take")
}

func (l *benchLane) addRuns(cmd *cobra.Command) {
	l.addTimeout(cmd)
	cmd.Flags().IntVar(&l.Runs, "runs", 3, "measurements of each case, warm-ups not counted")
	cmd.Flags().Uint32Var(&l.Seed, "seed", 0, "seed of the prompts' salts (default: a new one)")
}

// modelAndServeFlags accepts "MODEL [-- SERVE FLAGS]".
func modelAndServeFlags(cmd *cobra.Command, args []string) error {
	if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) {
		return fmt.Errorf("give one MODEL, and any flags for the server after --; see '%s --help'", cmd.CommandPath())
	}
	return nil
}

// useModel takes what modelAndServeFlags accepts.
func (l *benchLane) useModel(cmd *cobra.Command, args []string) error {
	model, err := resolveModel(cmd, args[0])
	if err != nil {
		return err
	}
	l.ServeFlags = args[1:]
	l.Model, err = loader.Open(model.Path)
	return err
}

func (l *benchLane) publish(cmd *cobra.Command, r *result.Result) error {
	r.Sluice, r.Notes = version, slices.Concat(l.notes, r.Notes)
	r.SetCommand(append([]string{"sluice"}, os.Args[1:]...))
	r.Redact(l.secrets)
	data, err := r.Encode()
	if err != nil {
		return err
	}
	if l.out != "" {
		err = os.WriteFile(l.out, data, 0o666)
	}
	if l.json {
		_, printErr := cmd.OutOrStdout().Write(data)
		return errors.Join(err, printErr)
	}
	return errors.Join(err, r.Print(cmd.OutOrStdout()))
}

// checkWritable leaves the file as it is. An empty path is fine.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, os.ErrNotExist) {
		if file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
			defer os.Remove(path)
		}
	}
	if err != nil {
		return err
	}
	return file.Close()
}
