package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"

	"github.com/spf13/cobra"

	"sluice/internal/termchat"
)

func init() { commands = append(commands, newRunCommand) }

func newRunCommand() *cobra.Command {
	var (
		client      termchat.Client
		system      string
		temperature float64
	)
	cmd := &cobra.Command{
		Use:        "run MODEL [PROMPT...]",
		SuggestFor: []string{"chat"},
		Short:      "Chat with a model in the terminal",
		Long: `Chat with a model in the terminal. The model is pulled if need be, and runs in this process
unless --url names a server.

With a PROMPT or piped input it answers once. The answer goes to standard output;
reasoning, progress and stats go to standard error.`,
		Example: `  sluice run qwen3-30b-a3b --memory 8GiB
  git diff | sluice run qwen3-coder-30b-a3b "Write a commit message for this."
  sluice run granite-moe --url 127.0.0.1:8080`,
		Args:              needsModel(math.MaxInt),
		ValidArgsFunction: completeModels,
		RunE: func(cmd *cobra.Command, args []string) error {
			client.Model = args[0]
			if cmd.Flags().Changed("temperature") {
				client.Temperature = &temperature
			}
			return runChat(cmd, &client, system, strings.Join(args[1:], " "))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&client.URL, "url", "", "talk to the server at this address")
	flags.StringVar(&client.APIKey, "api-key", "", "the key of the server at --url")
	flags.StringVar(&system, "system", "", "a system message")
	flags.Float64Var(&temperature, "temperature", 0, "0 always takes the likeliest token (default: the server's)")
	flags.IntVar(&client.MaxTokens, "max-tokens", 0, "the longest reply (default: what the context holds)")
	addEngineFlags(cmd)
	return cmd
}

func runChat(cmd *cobra.Command, client *termchat.Client, system, prompt string) error {
	interactive := prompt == "" && isTerminal(cmd.InOrStdin())
	prompt, err := withPipedInput(cmd, prompt)
	if err != nil {
		return err
	}
	if prompt == "" && !interactive {
		return errors.New("there is nothing to ask; give a PROMPT, pipe one in, or run this in a terminal")
	}
	if client.URL == "" {
		url, stop, err := startLocalServer(cmd, client.Model)
		if err != nil {
			return err
		}
		defer stop()
		client.URL = url
	}
	chat := termchat.New(client, system, cmd.OutOrStdout(), cmd.ErrOrStderr())
	if !interactive {
		return chat.Ask(cmd.Context(), prompt)
	}
	// From here on Ctrl-C belongs to the chat, and only SIGTERM ends the command's context.
	signal.Reset(os.Interrupt)
	return chat.Converse(cmd.Context(), cmd.InOrStdin().(*os.File))
}

// withPipedInput appends standard input, unless that is a terminal.
func withPipedInput(cmd *cobra.Command, prompt string) (string, error) {
	if isTerminal(cmd.InOrStdin()) {
		return prompt, nil
	}
	var piped []byte
	done := make(chan error, 1)
	go func() {
		var err error
		piped, err = io.ReadAll(cmd.InOrStdin())
		done <- err
	}()
	select {
	case <-cmd.Context().Done():
		return "", errors.New("interrupted while waiting for standard input to end")
	case err := <-done:
		if err != nil {
			return "", fmt.Errorf("reading standard input: %w", err)
		}
		return strings.TrimSpace(prompt + "\n\n" + string(piped)), nil
	}
}
