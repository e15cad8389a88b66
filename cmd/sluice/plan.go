package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"sluice/engine"
	"sluice/internal/bytesize"
	"sluice/internal/forecast"
	"sluice/internal/machine"
	"sluice/internal/store"
	"sluice/loader"
)

func init() { commands = append(commands, newPlanCommand) }

type planReport struct {
	Version      int              `json:"version"`
	Model        string           `json:"model"`
	Architecture string           `json:"architecture"`
	Quantization string           `json:"quantization"`
	Plan         engine.Plan      `json:"plan"`
	Machine      forecast.Machine `json:"machine"`
	Estimates    []budgetEstimate `json:"estimates"`
}

type budgetEstimate struct {
	Memory  int64   `json:"memory_bytes"`
	Context int     `json:"context"`
	Slots   float64 `json:"slots_per_layer"`
	forecast.Estimate
}

func newPlanCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan MODEL",
		Short: "Show how memory would divide, and how fast a model would be, without downloading it",
		Example: `  sluice plan qwen3-30b-a3b
  sluice plan ./model.gguf --memory 6GiB --ctx 8192`,
		Args:              needsModel(1),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := makePlan(cmd, args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			}
			return report.print(cmd.OutOrStdout())
		},
	}
	addEngineFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func makePlan(cmd *cobra.Command, name string) (r planReport, err error) {
	c, err := engineConfig(cmd)
	if err != nil {
		return r, err
	}
	if c.Plain {
		return r, errors.New("--expert-cache off has no memory plan; leave it out")
	}
	model, err := inspectModel(cmd, name)
	if err != nil {
		return r, err
	}
	if err := engine.Supports(model.Arch); err != nil {
		return r, err
	}
	r = planReport{Version: 1, Model: name, Architecture: model.Arch, Quantization: model.Quantization()}
	if r.Plan, err = engine.NewPlan(model, c); err != nil {
		return r, err
	}
	home, err := store.Home()
	if err != nil {
		return r, err
	}
	if r.Machine, err = forecast.Measure(cmp.Or(c.Threads, machine.Cores()), model.Paths[0], home); err != nil {
		return r, fmt.Errorf("timing the disk: %w; set SLUICE_HOME to a folder on the drive that will hold the model", err)
	}
	r.estimate(model, c)
	return r, nil
}

// estimate fills in the chosen ceiling, the usual ones that differ in speed, and the one that holds everything.
func (r *planReport) estimate(model *loader.Model, c engine.Config) {
	whole := (r.Plan.Weights + r.Plan.Runtime + r.Plan.Experts + bytesize.GiB*5/4) / bytesize.GiB * bytesize.GiB
	budgets := []int64{c.Memory}
	c.Device, c.Workers = "cpu", nil
	if c.ExpertSlots == 0 {
		budgets = append(budgets, whole)
		for _, size := range []int64{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256} {
			if size *= bytesize.GiB; size < whole && size >= whole/8 {
				budgets = append(budgets, size)
			}
		}
	}
	slices.Sort(budgets)
	for _, c.Memory = range slices.Compact(budgets) {
		if p, err := engine.NewPlan(model, c); err == nil {
			r.Estimates = append(r.Estimates, budgetEstimate{c.Memory, p.Context, p.Slots, forecast.Decode(p, r.Machine)})
		}
	}
}

func (r planReport) print(out io.Writer) error {
	fmt.Fprintf(out, "%s: %s, %s, %s\n\n%v\n", r.Model, r.Architecture, r.Quantization, bytesize.Format(r.Plan.Weights+r.Plan.Experts), r.Plan)
	fmt.Fprintf(out, "Estimates for one short chat on the CPU, from memory at %.0f GB/s and storage at %.1f GB/s:\n", r.Machine.Memory/1e9, r.Machine.Storage/1e9)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "--memory\tcontext\tslots per layer\thit rate\ttokens/s\t")
	for _, e := range r.Estimates {
		mark := ""
		if e.Memory == r.Plan.Ceiling {
			mark = "  <- this plan"
		}
		fmt.Fprintf(table, "%s\t%d\t%.0f\t~%.0f%%\t~%.1f\t%s\n", bytesize.Format(e.Memory), e.Context, e.Slots, 100*e.HitRate, e.TPS, mark)
	}
	return table.Flush()
}
