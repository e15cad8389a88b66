package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"sluice/internal/bytesize"
	"sluice/internal/synth"
	"sluice/internal/trace"
)

func init() { commands = append(commands, newSynthCommand) }

const replayKind = "replay"

type synthOptions struct {
	trace  string
	layers int
	force  bool
}

func newSynthCommand() *cobra.Command {
	var options synthOptions
	cmd := &cobra.Command{
		Use:   "synth KIND OUT",
		Short: "Write a model with made-up weights, for tests and measurements",
		Long: `Write a model with made-up weights. Its text means nothing. KIND is one of:

  replay     the size and shape of Qwen3-30B-A3B Q4_K_M (17.3 GiB), routed as a trace says
  qwen3moe   a few MiB of random Q8_0 weights
  mixed      the same, with Q4_K, Q6_K and Q5_0 experts
  gpt-oss    MXFP4 experts, biases, attention sinks and a sliding window
  shared     shared experts and a dense first layer
  hybrid     recurrent layers, attention and experts
  dense      a Llama without experts

Prompt the replay model with "t0000 t0001 t0002 " at temperature 0, and it continues "t0003 ".`,
		Example: `  sluice synth qwen3moe tiny.gguf
  sluice synth replay replay.gguf
  sluice synth replay replay.gguf --trace routing.trace --force`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("give a kind and a file, as in 'sluice synth qwen3moe tiny.gguf'; see 'sluice synth --help'")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return options.run(cmd, args[0], args[1]) },
	}
	cmd.Flags().StringVar(&options.trace, "trace", "", "recorded routing for the replay model (default: generated)")
	cmd.Flags().IntVar(&options.layers, "layers", synth.ReplayLayers, "depth of the replay model")
	cmd.Flags().BoolVar(&options.force, "force", false, "replace OUT if it exists")
	return cmd
}

func (o synthOptions) run(cmd *cobra.Command, kind, out string) error {
	model, err := o.layOut(kind)
	if err != nil {
		return err
	}
	size, err := model.Size()
	if err != nil {
		return err
	}
	if err := o.checkTarget(out, size); err != nil {
		return err
	}
	if kind == replayKind {
		progress := &pullProgress{to: cmd.ErrOrStderr()}
		progress.Start("writing "+out, size)
		err = model.Save(cmd.Context(), out, progress.Set)
		progress.end()
	} else {
		err = model.Save(cmd.Context(), out, nil)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "wrote %s (%s)\n", out, bytesize.Format(size))
	return err
}

func (o synthOptions) layOut(kind string) (*synth.Model, error) {
	if kind != replayKind {
		if o.trace != "" || o.layers != synth.ReplayLayers {
			return nil, errors.New("--trace and --layers are for 'sluice synth replay' only")
		}
		model, err := synth.New(synth.Kind(kind))
		if err != nil {
			return nil, fmt.Errorf("%w, or %s", err, replayKind)
		}
		return model, nil
	}
	if o.trace == "" {
		return synth.Replay(nil, o.layers)
	}
	routing, err := trace.Read(o.trace)
	if err != nil {
		return nil, err
	}
	return synth.Replay(routing, o.layers)
}

// checkTarget fails now for what would otherwise fail after minutes of writing.
func (o synthOptions) checkTarget(out string, size int64) error {
	switch info, err := os.Lstat(out); {
	case err != nil:
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s exists and is not a regular file; name a file to write, such as model.gguf", out)
	case !o.force:
		return fmt.Errorf("%s exists; choose another name, or replace it with --force", out)
	}
	folder := filepath.Dir(out)
	var disk unix.Statfs_t
	if err := unix.Statfs(folder, &disk); err != nil {
		return fmt.Errorf("cannot write into %s: %w; create the folder, or choose another", folder, err)
	}
	if free := int64(disk.Bavail) * int64(disk.Bsize); disk.Blocks > 0 && free < size {
		return fmt.Errorf("the model takes %s, and %s has %s free; make room, or choose a folder on another disk",
			bytesize.Format(size), folder, bytesize.Format(free))
	}
	return nil
}
