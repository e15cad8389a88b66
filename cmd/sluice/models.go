package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"sluice/engine"
	"sluice/internal/bytesize"
	"sluice/internal/hub"
	"sluice/internal/store"
	"sluice/loader"
)

func openStore(*cobra.Command) (*store.Store, error) {
	home, err := store.Home()
	if err != nil {
		return nil, err
	}
	return store.Open(home), nil
}

// resolveModel takes a path, a name from the store, a short name or repo[:quant], and pulls what is missing.
func resolveModel(cmd *cobra.Command, name string) (store.Model, error) {
	return withPuller(cmd, func(p *store.Puller) (store.Model, error) { return p.Resolve(cmd.Context(), name) })
}

// inspectModel takes the same names, and reads only the headers of a model that is not here.
func inspectModel(cmd *cobra.Command, name string) (*loader.Model, error) {
	return withPuller(cmd, func(p *store.Puller) (*loader.Model, error) { return p.Inspect(cmd.Context(), name) })
}

func withPuller[T any](cmd *cobra.Command, use func(*store.Puller) (T, error)) (none T, err error) {
	models, err := openStore(cmd)
	if err != nil {
		return none, err
	}
	client, err := hub.FromEnvironment()
	if err != nil {
		return none, err
	}
	progress := &pullProgress{to: cmd.ErrOrStderr()}
	defer progress.end()
	return use(&store.Puller{Store: models, Hub: client, Supports: engine.Supports, Progress: progress})
}

// completeModels offers the names of the models here and the short names, and then files.
func completeModels(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	names := localNames(cmd, func(store.Model) bool { return true })
	for _, short := range store.Shortcuts {
		names = append(names, short.Name)
	}
	return names, cobra.ShellCompDirectiveDefault
}

func localNames(cmd *cobra.Command, keep func(store.Model) bool) (names []string) {
	if models, err := openStore(cmd); err == nil {
		list, _ := models.List()
		for _, model := range list {
			if keep(model) {
				names = append(names, model.Name)
			}
		}
	}
	return names
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// pullProgress draws a bar on a terminal, and elsewhere prints a line for each tenth.
type pullProgress struct {
	to     io.Writer
	bar    *progressbar.ProgressBar
	total  int64
	tenths int64
}

func (p *pullProgress) Start(stage string, total int64) {
	p.end()
	p.total, p.tenths = total, 0
	if total == 0 {
		fmt.Fprintln(p.to, stage)
		return
	}
	fmt.Fprintf(p.to, "%s (%s)\n", stage, bytesize.Format(total))
	if isTerminal(p.to) {
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(p.to), progressbar.OptionSetWidth(24),
			progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
}

func (p *pullProgress) Set(done int64) {
	if p.bar != nil {
		_ = p.bar.Set64(min(done, p.total))
	} else if tenths := 10 * done / p.total; tenths > p.tenths {
		p.tenths = tenths
		fmt.Fprintf(p.to, "  %d%%\n", 10*tenths)
	}
}

func (p *pullProgress) end() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}
