package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"

	"github.com/spf13/cobra"

	"sluice/internal/bytesize"
	"sluice/internal/device"
	"sluice/internal/llama"
	"sluice/internal/machine"
)

func init() { commands = append(commands, newWorkerCommand) }

type workerOptions struct {
	listen, memory string
	threads        int
	open           bool
}

func newWorkerCommand() *cobra.Command {
	var o workerOptions
	cmd := &cobra.Command{
		Use:   "worker",
		Short: "Compute some of a model's layers for a server on another machine",
		Long: `Compute some of a model's layers for a server on another machine.

The protocol has no authentication, and whoever reaches a worker can run code as its user.
Leave it on loopback, and reach it through an SSH tunnel. It needs the build of 'make libllama'.`,
		Example: `  sluice worker --memory 24GiB
  ssh -N -L 50052:127.0.0.1:50052 studio &   # on the server's machine
  sluice serve qwen3-30b-a3b --rpc 127.0.0.1:50052`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:50052", "IPv4 address to listen on")
	flags.BoolVar(&o.open, "trust-network", false, "listen beyond loopback, open to anyone who can reach it")
	flags.StringVar(&o.memory, "memory", "", "memory to offer (default: most of what the device has free)")
	flags.IntVar(&o.threads, "threads", 0, "compute threads (default: the physical cores)")
	addDeviceFlag(cmd)
	return cmd
}

func (o workerOptions) run(cmd *cobra.Command) error {
	address, err := net.ResolveTCPAddr("tcp4", o.listen)
	switch {
	case err != nil || address.Port == 0 || address.IP == nil:
		return fmt.Errorf("--listen is %q; write it like 127.0.0.1:50052", o.listen)
	case !address.IP.IsLoopback() && !o.open:
		return fmt.Errorf("--listen %s lets other machines run code here; use an SSH tunnel, or add --trust-network", o.listen)
	case o.threads < 0 || o.threads > 512:
		return fmt.Errorf("--threads is %d; it must be from 1 to 512", o.threads)
	}
	if err := llama.CheckRPC(); err != nil {
		return err
	}
	d, err := llama.FindDevice(cmd.Flags().Lookup("device").Value.String())
	if err != nil {
		return err
	}
	memory, err := memoryCeiling(o.memory)
	if err != nil {
		return err
	}
	if usable := d.Free / 10 * 9; d.Kind != device.CPU && (o.memory == "" || memory > usable) {
		memory = usable
	}
	slog.Info("working", "address", address, "device", d.Name, "memory", bytesize.Format(memory))
	failed := make(chan error, 1)
	go func() { failed <- llama.Work(address.String(), d, cmp.Or(o.threads, machine.Cores()), memory) }()
	select {
	case err = <-failed:
	case <-cmd.Context().Done():
	}
	return err
}
