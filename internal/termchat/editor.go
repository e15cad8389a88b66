package termchat

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	prompt     = ">>> "
	ctrlC      = 3
	escape     = 0x1b
	pasteStart = "[200~" // both follow an escape
	pasteEnd   = "\x1b[201~"
	// A longer paste is shown as a label: term.Terminal drops what goes past 4096 characters.
	longestShownPaste = 500
)

var errInterrupted = errors.New("interrupted")

// editor reads lines with history and Emacs keys. The terminal is raw only while a line is read,
// so that Ctrl-C during a reply is a signal.
type editor struct {
	fd       int
	keys     *keyboard
	terminal *term.Terminal
}

func newEditor(in *os.File, out io.Writer) *editor {
	keys := &keyboard{in: bufio.NewReader(in)}
	return &editor{int(in.Fd()), keys, term.NewTerminal(readWriter{keys, out}, prompt)}
}

type readWriter struct {
	io.Reader
	io.Writer
}

// enter makes the terminal raw, and returns what undoes it.
func (e *editor) enter() (leave func(), err error) {
	cooked, err := term.MakeRaw(e.fd)
	if err != nil {
		return nil, err
	}
	if width, height, err := term.GetSize(e.fd); err == nil && width > 0 {
		_ = e.terminal.SetSize(width, height)
	}
	e.terminal.SetBracketedPasteMode(true)
	return func() {
		e.terminal.SetBracketedPasteMode(false)
		_ = term.Restore(e.fd, cooked)
	}, nil
}

// readLine returns errInterrupted for Ctrl-C, and io.EOF for Ctrl-D on an empty line.
func (e *editor) readLine() (string, error) {
	line, err := e.terminal.ReadLine()
	if e.keys.interrupted {
		e.keys.interrupted = false
		return "", errInterrupted
	}
	return strings.NewReplacer(e.keys.pastes...).Replace(line), err
}

// keyboard filters the keys that term.Terminal sees. Left alone, it would take Ctrl-C for the end of input,
// and each line of a paste for a message.
type keyboard struct {
	in          *bufio.Reader
	pending     strings.Reader
	interrupted bool
	pastes      []string // label, text, label, text, ...
}

func (k *keyboard) Read(p []byte) (int, error) {
	for k.pending.Len() == 0 {
		keys, err := k.next()
		if err != nil {
			return 0, err
		}
		k.pending.Reset(keys)
	}
	return k.pending.Read(p)
}

func (k *keyboard) next() (string, error) {
	key, err := k.in.ReadByte()
	switch {
	case key == ctrlC:
		k.interrupted = true
		return "\r", nil
	case key == escape && k.skip(pasteStart):
		return k.paste()
	}
	return string([]byte{key}), err
}

// skip consumes text if it comes next, and waits for no byte beyond the first that differs.
func (k *keyboard) skip(text string) bool {
	for n := 1; n <= len(text); n++ {
		if ahead, _ := k.in.Peek(n); string(ahead) != text[:n] {
			return false
		}
	}
	_, err := k.in.Discard(len(text))
	return err == nil
}

func (k *keyboard) paste() (string, error) {
	var pasted []byte
	for !k.skip(pasteEnd) {
		next, err := k.in.ReadByte()
		if err != nil {
			return "", err
		}
		pasted = append(pasted, next)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(pasted))
	if len(text) <= longestShownPaste && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' }) {
		return text, nil
	}
	label := fmt.Sprintf("[paste %d: %d bytes]", len(k.pastes)/2+1, len(text))
	k.pastes = append(k.pastes, label, text)
	return label, nil
}
