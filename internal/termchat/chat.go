// Package termchat is a terminal client for /v1/chat/completions.
package termchat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
)

const help = `/clear        start a new conversation
/retry        ask for the last reply again
/system TEXT  set the system message
/bye          leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \ to go on in the next.`

// commandPattern leaves messages that start with a path, such as /etc/hosts, to the model.
var commandPattern = regexp.MustCompile(`(?s)^/([a-z?]+)(?:\s+(.*))?$`)

// Chat is one conversation.
type Chat struct {
	client     *Client
	system     string
	history    []message
	unanswered string // the last message, if it failed or was stopped before any answer
	out, aside *pane
}

// New returns a conversation that writes answers to out, and reasoning, progress and stats to aside.
func New(client *Client, system string, out, aside io.Writer) *Chat {
	return &Chat{client: client, system: system, out: newPane(out, false), aside: newPane(aside, true)}
}

// Ask sends one message and shows the reply. The turn joins the history if it got any answer, even a cut one.
func (c *Chat) Ask(ctx context.Context, text string) error {
	var messages []message
	if c.system != "" {
		messages = append(messages, message{"system", c.system})
	}
	question := message{"user", text}
	r := &reply{out: c.out, aside: c.aside}
	err := c.client.stream(ctx, append(append(messages, c.history...), question), r.receive)
	r.end()
	c.unanswered = text
	if err == nil || r.answer.Len() > 0 {
		c.unanswered = ""
		c.history = append(c.history, question, message{"assistant", r.answer.String()})
	}
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

// Converse chats on a terminal until the user leaves or ctx ends. SIGINT stops only the reply in hand,
// so the caller must not have tied ctx to it.
func (c *Chat) Converse(ctx context.Context, terminal *os.File) error {
	// Between a reply and the next prompt, a second Ctrl-C would otherwise end the process.
	ignored := make(chan os.Signal, 1)
	signal.Notify(ignored, os.Interrupt)
	defer signal.Stop(ignored)

	lines := newEditor(terminal, c.aside.to)
	c.aside.line("Chatting with " + c.client.Model + ". /help lists the commands; Ctrl-D leaves.")
	for {
		text, err := readMessage(ctx, lines)
		switch {
		case errors.Is(err, errInterrupted):
			c.aside.line("(Ctrl-D leaves)")
		case errors.Is(err, io.EOF) || ctx.Err() != nil:
			c.aside.write("\n")
			return nil
		case err != nil:
			return err
		case c.handle(ctx, text):
			return nil
		}
	}
}

// handle acts on one message or command.
func (c *Chat) handle(ctx context.Context, text string) (leave bool) {
	command := commandPattern.FindStringSubmatch(strings.TrimSpace(text))
	switch {
	case strings.TrimSpace(text) == "":
	case command == nil:
		c.turn(ctx, text)
	case command[1] == "bye" || command[1] == "exit" || command[1] == "quit":
		return true
	case command[1] == "clear":
		c.history, c.unanswered = nil, ""
		c.aside.line("(a new conversation)")
	case command[1] == "system":
		c.system = command[2]
		c.aside.line("(system message set)")
	case command[1] == "retry":
		c.retry(ctx)
	default:
		c.aside.line(help)
	}
	return false
}

func (c *Chat) retry(ctx context.Context) {
	switch last := len(c.history) - 2; {
	case c.unanswered != "":
		c.turn(ctx, c.unanswered)
	case last < 0:
		c.aside.line("(there is no reply yet)")
	default:
		before := c.history
		c.history = before[:last]
		if c.turn(ctx, before[last].Content); c.unanswered != "" {
			c.history, c.unanswered = before, ""
		}
	}
}

// turn reports a failure and carries on: the conversation so far is worth keeping.
func (c *Chat) turn(ctx context.Context, text string) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	if err := c.Ask(ctx, text); errors.Is(err, errInterrupted) {
		c.aside.line("(stopped)")
	} else if err != nil {
		c.aside.line(fmt.Sprint("error: ", err))
	}
	c.aside.write("\n")
}

// readMessage joins the lines that end in a backslash to the next.
func readMessage(ctx context.Context, lines *editor) (string, error) {
	leave, err := lines.enter()
	if err != nil {
		return "", err
	}
	defer leave()
	var text strings.Builder
	done := make(chan error, 1)
	// A read of the terminal cannot be cancelled; if ctx ends first, the process is about to.
	go func() {
		for {
			line, err := lines.readLine()
			line, more := strings.CutSuffix(line, `\`)
			text.WriteString(line)
			if err != nil || !more {
				lines.terminal.SetPrompt(prompt)
				done <- err
				return
			}
			text.WriteByte('\n')
			lines.terminal.SetPrompt("... ")
		}
	}()
	select {
	case err := <-done:
		return text.String(), err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
