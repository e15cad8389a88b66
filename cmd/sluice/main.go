// Sluice serves Mixture-of-Experts models in less memory than they take.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"sluice/engine"
)

// version is set by the Makefile.
var version = "dev"

// commands holds the constructor of each subcommand; each file adds its own.
var commands []func() *cobra.Command

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	engine.OnAbort(exit)
	if err := newRoot().ExecuteContext(ctx); err != nil {
		exit(err)
	}
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "sluice:", err)
	os.Exit(1)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:               "sluice",
		Short:             "Serve Mixture-of-Experts models in less memory than they take",
		Example:           "  sluice serve qwen3-30b-a3b --memory 8GiB",
		Version:           version,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return readEnvironment(cmd.Flags()) },
	}
	root.SetFlagErrorFunc(suggestFlag)
	for _, command := range commands {
		root.AddCommand(command())
	}
	return root
}
