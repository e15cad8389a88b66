package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/internal/dashboard"
	"sluice/internal/host"
	"sluice/internal/llama"
	"sluice/internal/machine"
	"sluice/server"
)

func init() { commands = append(commands, newServeCommand) }

type serveOptions struct {
	listen, templateFile, recordRouting string
	logFormat, logLevel                 string
	open                                bool
	server                              server.Config
}

func newServeCommand() *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve [MODEL]",
		Short: "Serve models over the OpenAI, Anthropic and Ollama APIs",
		Long: `Serve models over the OpenAI, Anthropic and Ollama APIs.

MODEL is a GGUF file, a pulled name, or a Hugging Face repo[:quant], which is pulled if need be.
It answers every request whose model is unknown. Without it, requests name the models to load.
Every flag can also be set by its variable: SLUICE_MEMORY for --memory.`,
		Example: `  sluice serve qwen3-30b-a3b --memory 8GiB
  sluice serve ./model.gguf --listen 0.0.0.0:8080 --api-key "$KEY"
  sluice serve`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeModels,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd, strings.Join(args, "")) },
	}
	addEngineFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "address to listen on")
	flags.StringSliceVar(&o.server.APIKeys, "api-key", nil, "key that clients must send; each of several has its own prefixes")
	flags.BoolVar(&o.open, "no-api-key", false, "listen beyond loopback without a key, open to anyone who can reach it")
	flags.StringSliceVar(&o.server.AllowedOrigins, "allow-origin", nil, "web origin that may call the server, or *")
	flags.StringSliceVar(&o.server.AllowedHosts, "allow-host", nil, "further name that the server may be reached by, or *")
	flags.StringVar(&o.templateFile, "chat-template", "", "Jinja file to use instead of the model's template")
	flags.StringVar(&o.server.ToolFormat, "tool-format", "", "how the model writes tool calls: "+strings.Join(chat.Formats(), ", ")+" (default: from its template)")
	flags.StringVar(&o.recordRouting, "record-routing", "", "file to record the routing of generated tokens in, for 'sluice bench cache'")
	flags.StringVar(&o.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&o.logLevel, "log-level", "info", "debug, info, warn or error; debug includes llama.cpp's log")
	return cmd
}

func (o serveOptions) run(cmd *cobra.Command, model string) (err error) {
	if o.server.Log, err = o.logger(cmd); err != nil {
		return err
	}
	slog.SetDefault(o.server.Log)
	if o.templateFile != "" {
		source, err := os.ReadFile(o.templateFile)
		if err != nil {
			return fmt.Errorf("--chat-template: %w", err)
		}
		o.server.ChatTemplate = string(source)
	}
	// A taken port or a missing key is better known before a long download.
	listener, err := o.bind()
	if err != nil {
		return err
	}
	if err := listener.Close(); err != nil {
		return err
	}
	handler, stop, err := o.start(cmd, model)
	if err != nil {
		return err
	}
	defer stop()
	if listener, err = o.bind(); err != nil {
		return err
	}
	o.server.Log.Info("ready", "url", "http://"+listener.Addr().String())
	ctx, cancel := context.WithCancelCause(cmd.Context())
	engine.OnAbort(cancel)
	err = server.Serve(ctx, listener, handler)
	if cause := context.Cause(ctx); errors.Is(cause, engine.ErrAborted) {
		// A thread is stuck in llama.cpp, so nothing can be closed.
		o.server.Log.Warn("restarting", "cause", cause)
		exit(errors.Join(cause, restart()))
	}
	engine.OnAbort(exit)
	return err
}

// restartedVariable marks a server that has replaced itself. It loads its model at the first request,
// because a worker or a GPU that was lost may not be back yet.
const restartedVariable = "SLUICE_RESTARTED"

// restart replaces the process with a fresh one, and returns only if it cannot.
func restart() error {
	binary, err := os.Executable()
	if err == nil {
		err = os.Setenv(restartedVariable, "1")
	}
	if err != nil {
		return err
	}
	// llama.cpp's sockets would live on, and keep the other workers waiting for their old client.
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return syscall.Exec(binary, os.Args, os.Environ())
}

func (o serveOptions) logger(cmd *cobra.Command) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(o.logLevel)) != nil {
		return nil, fmt.Errorf("--log-level is %q; choose from debug, info, warn, error", o.logLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch o.logFormat {
	case "text":
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options)), nil
	}
	return nil, fmt.Errorf("--log-format is %q; choose from text, json", o.logFormat)
}

func (o serveOptions) bind() (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", o.listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w; write it like 127.0.0.1:8080", err)
	}
	if !address.IP.IsLoopback() && len(o.server.APIKeys) == 0 && !o.open {
		return nil, fmt.Errorf("--listen %s is open to other machines; add --api-key KEY, or --no-api-key if anyone may use it", o.listen)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return listener, nil
}

// start loads the model, if one is named, and returns the server's handler.
func (o serveOptions) start(cmd *cobra.Command, model string) (handler http.Handler, stop func(), err error) {
	c := host.Config{Opened: func(name string, e *engine.Engine) { o.announce(cmd, name, e) }}
	if c.Engine, err = engineConfig(cmd); err != nil {
		return nil, nil, err
	}
	c.Engine.Log, c.Engine.RecordRouting = o.server.Log, o.recordRouting
	if c.Store, err = openStore(cmd); err != nil {
		return nil, nil, err
	}
	if model != "" {
		if c.Default, err = resolveModel(cmd, model); err != nil {
			return nil, nil, err
		}
	}
	if buildIsSlow() {
		o.server.Log.Warn(slowBuild, "fix", slowBuildFix)
	}
	// The heap is small beside the pool, and what it keeps spare comes out of the same ceiling.
	debug.SetGCPercent(30)
	models := host.New(c)
	o.server.Models, o.server.Version = models, version
	page := dashboard.New(models)
	o.server.Dashboard, o.server.OnRequest = page, page.Record
	if handler, err = server.New(o.server); err != nil {
		return nil, nil, err
	}
	if model != "" && os.Getenv(restartedVariable) == "" {
		_, _, release, err := models.Acquire(cmd.Context(), "")
		if err != nil {
			return nil, nil, err
		}
		release()
	}
	return handler, models.Close, nil
}

func (o serveOptions) announce(cmd *cobra.Command, name string, e *engine.Engine) {
	info := e.Info()
	facts := []any{"model", name, "architecture", info.Architecture, "quantization", info.Quantization, "device", info.Device, "kernels", info.Kernels, "expert_io", info.ExpertIO}
	if o.logFormat == "json" {
		facts = append(facts, "plan", e.Plan())
	}
	o.server.Log.Info("loaded", facts...)
	if o.logFormat == "text" && o.server.Log.Enabled(cmd.Context(), slog.LevelInfo) {
		fmt.Fprint(cmd.ErrOrStderr(), e.Plan())
	}
}

const (
	slowBuild    = "this build does not use the CPU's vector instructions, and is about ten times slower than it could be"
	slowBuildFix = "build with 'make', or set CGO_CFLAGS and CGO_CXXFLAGS to '-O3 -march=native'"
)

func buildIsSlow() bool {
	features := machine.VectorFeatures()
	return !llama.Vectorized() && (slices.Contains(features, "avx2") || slices.Contains(features, "dotprod"))
}

// startLocalServer serves a model on a loopback port of its own, logging only warnings, until stop is called.
func startLocalServer(cmd *cobra.Command, model string) (baseURL string, stop func(), err error) {
	o := serveOptions{listen: "127.0.0.1:0", logFormat: "text", logLevel: "warn"}
	if o.server.Log, err = o.logger(cmd); err != nil {
		return "", nil, err
	}
	handler, closeModels, err := o.start(cmd, model)
	if err != nil {
		return "", nil, err
	}
	listener, err := o.bind()
	if err != nil {
		closeModels()
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, listener, handler) }()
	return "http://" + listener.Addr().String(), func() {
		cancel()
		<-served
		closeModels()
	}, nil
}
