package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"sluice/internal/bytesize"
	"sluice/internal/store"
)

func init() { commands = append(commands, newPullCommand) }

func newPullCommand() *cobra.Command {
	var shortcuts strings.Builder
	for _, short := range store.Shortcuts {
		fmt.Fprintf(&shortcuts, "\n  %-21s %s", short.Name, short.About)
	}
	return &cobra.Command{
		Use:   "pull MODEL",
		Short: "Download a model from Hugging Face, and print its path",
		Long: `Download a model from Hugging Face, and print its path. An interrupted pull resumes.

MODEL is a short name or owner/repo, with an optional :quant; the default is Q4_K_M, or the nearest
there is. Safetensors, in a repository or a local folder, are converted to GGUF.
HF_TOKEN, HF_ENDPOINT and HTTPS_PROXY are honoured, and SLUICE_HOME says where models go.

Short names:` + shortcuts.String(),
		Example: `  sluice pull qwen3-30b-a3b
  sluice pull unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q5_K_M
  sluice pull ./my-fine-tune`,
		Args:              needsModel(1),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			model, err := withPuller(cmd, func(p *store.Puller) (store.Model, error) {
				if store.IsCheckpoint(args[0]) {
					return p.Import(cmd.Context(), args[0])
				}
				return p.Resolve(cmd.Context(), args[0])
			})
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "%s is ready (%s)\n", model.Name, bytesize.Format(model.Bytes))
			_, err = fmt.Fprintln(cmd.OutOrStdout(), model.Path)
			return err
		},
	}
}

// needsModel accepts a model, and up to most arguments in all.
func needsModel(most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return fmt.Errorf("name a model; see '%s --help'", cmd.CommandPath())
		}
		return cobra.MaximumNArgs(most)(cmd, args)
	}
}
