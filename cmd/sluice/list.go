package main

import (
	"encoding/json"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"sluice/internal/bytesize"
	"sluice/internal/store"
)

func init() { commands = append(commands, newListCommand) }

func newListCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the models on this machine",
		Long:    "List the models that Sluice pulled, and those in the Hugging Face cache and in LM Studio's and Ollama's folders.",
		Example: "  sluice list\n  sluice list --json | jq -r '.[].path'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			models, err := openStore(cmd)
			if err != nil {
				return err
			}
			list, err := models.List()
			if err != nil {
				return err
			}
			if asJSON {
				encoder := json.NewEncoder(cmd.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(append([]store.Model{}, list...))
			}
			return printModels(cmd, append(list, models.Unfinished()...))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with each model's path")
	return cmd
}

func printModels(cmd *cobra.Command, models []store.Model) error {
	if len(models) == 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "No models yet. 'sluice pull granite-moe' gets a small one.")
		return nil
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NAME\tSIZE\tMODIFIED\tSOURCE")
	for _, model := range models {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", model.Name, bytesize.Format(model.Bytes), model.Modified.Format(time.DateOnly), model.Source)
	}
	return table.Flush()
}
