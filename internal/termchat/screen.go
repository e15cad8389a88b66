package termchat

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"

	"sluice/engine"
	"sluice/internal/bytesize"
)

const (
	dimOn     = "\x1b[2m"
	dimOff    = "\x1b[0m"
	eraseLine = "\r\x1b[K"
)

// pane is one output stream. It knows whether its last line is open.
type pane struct {
	to                io.Writer
	terminal, dim     bool
	midLine, progress bool
}

func newPane(to io.Writer, dim bool) *pane {
	terminal := isTerminal(to)
	return &pane{to: to, terminal: terminal, dim: dim && terminal && os.Getenv("NO_COLOR") == ""}
}

func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

func (p *pane) write(text string) {
	if p.terminal {
		text = strings.Map(dropControl, text)
	}
	if text == "" {
		return
	}
	p.midLine = !strings.HasSuffix(text, "\n")
	if p.dim {
		text = dimOn + text + dimOff
	}
	fmt.Fprint(p.to, text)
}

// dropControl keeps a model, or a document that it quotes, from sending commands to the terminal.
func dropControl(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\t' {
		return -1
	}
	return r
}

// showProgress writes a line that the next output replaces.
func (p *pane) showProgress(text string) {
	if p.terminal {
		fmt.Fprint(p.to, eraseLine)
		p.write(text)
		p.progress = true
	}
}

func (p *pane) eraseProgress() {
	if p.progress {
		fmt.Fprint(p.to, eraseLine)
		p.progress, p.midLine = false, false
	}
}

func (p *pane) endLine() {
	p.eraseProgress()
	if p.midLine {
		p.write("\n")
	}
}

func (p *pane) line(text string) {
	p.endLine()
	p.write(text + "\n")
}

// reply shows one answer as it arrives. The answer goes to out and all else to aside, so that a pipe gets the answer alone.
type reply struct {
	out, aside *pane
	answer     strings.Builder
	finish     string
	usage      *usage
	stats      *engine.Stats
}

func (r *reply) receive(c chunk) {
	if p := c.Progress; p != nil && p.Processed < p.Total {
		r.aside.showProgress(fmt.Sprintf("reading the prompt: %d of %d tokens", max(p.Processed, p.Cache), p.Total))
	}
	for _, choice := range c.Choices {
		if reasoning := cmp.Or(choice.Delta.ReasoningContent, choice.Delta.Reasoning); reasoning != "" {
			r.aside.eraseProgress()
			r.aside.write(reasoning)
		}
		if choice.Delta.Content != "" {
			r.aside.endLine()
			r.out.write(choice.Delta.Content)
			r.answer.WriteString(choice.Delta.Content)
		}
		r.finish = cmp.Or(choice.FinishReason, r.finish)
	}
	r.usage, r.stats = cmp.Or(c.Usage, r.usage), cmp.Or(c.Stats, r.stats)
}

func (r *reply) end() {
	r.aside.endLine()
	r.out.endLine()
	if r.finish == "length" {
		r.aside.line("(cut off at the token limit)")
	}
	if r.usage != nil && r.stats != nil {
		r.aside.line(statsLine(r.usage, r.stats))
	}
}

func statsLine(u *usage, s *engine.Stats) string {
	line := fmt.Sprintf("%d in (%d cached), %.1f s | %d out, %.1f/s",
		u.PromptTokens, s.KV.CachedTokens, s.TTFTMS/1000, u.CompletionTokens, s.DecodeTPS)
	if s.Experts.Hits+s.Experts.Misses > 0 {
		line += fmt.Sprintf(" | experts %.0f%% hit, %s read", 100*s.Experts.HitRate, bytesize.Format(s.Experts.SSDBytes))
	}
	return line
}
