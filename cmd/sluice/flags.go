package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// readEnvironment fills each flag that the command line left out from its SLUICE_* variable.
func readEnvironment(flags *pflag.FlagSet) error {
	var problems []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := "SLUICE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		value := os.Getenv(name)
		if value == "" || flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", name, err))
		}
	})
	return errors.Join(problems...)
}

// suggestFlag adds the nearest known flag to the error for an unknown one.
func suggestFlag(cmd *cobra.Command, err error) error {
	var unknown *pflag.NotExistError
	if errors.As(err, &unknown) {
		typed := unknown.GetSpecifiedName()
		nearest, distance := "", 3
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			d := levenshtein.ComputeDistance(typed, flag.Name)
			if len(typed) > 2 && (strings.HasPrefix(flag.Name, typed) || strings.HasPrefix(typed, flag.Name)) {
				d = min(d, 2)
			}
			if d < distance {
				nearest, distance = flag.Name, d
			}
		})
		if nearest != "" && len(typed) > 1 {
			return fmt.Errorf("%w; did you mean --%s?", err, nearest)
		}
	}
	return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
}
