package main

import (
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"sluice/internal/bytesize"
	"sluice/internal/store"
)

func init() { commands = append(commands, newRemoveCommand) }

func newRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "rm MODEL...",
		SuggestFor: []string{"remove", "delete"},
		Short:      "Delete pulled models",
		Long:       "Delete pulled models or unfinished pulls. Other programs' models are never deleted.",
		Example:    "  sluice rm granite-moe\n  sluice rm qwen3-30b-a3b:Q8_0",
		Args:       needsModel(math.MaxInt),
		ValidArgsFunction: func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			return localNames(cmd, func(m store.Model) bool { return m.Source == store.SourcePulled }), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, names []string) error {
			models, err := openStore(cmd)
			if err != nil {
				return err
			}
			var problems []error
			for _, name := range names {
				model, err := models.Remove(name)
				if err != nil {
					problems = append(problems, err)
					continue
				}
				fmt.Fprintf(cmd.OutOrStdout(), "deleted %s (%s)\n", model.Name, bytesize.Format(model.Bytes))
			}
			return errors.Join(problems...)
		},
	}
}
