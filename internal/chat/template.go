package chat

import (
	"context"
	"regexp"
	"strings"

	"github.com/ardanlabs/jinja"
)

const chatML = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// Options describe a model's template.
type Options struct {
	Source   string
	BOS, EOS string
	Controls []string
	Format   string
}

// Template renders conversations. It is safe for concurrent use.
type Template struct {
	options  Options
	program  *jinja.Template
	controls *regexp.Regexp
}

// New compiles a template.
func New(o Options) (*Template, error) {
	if o.Source == "" {
		o.Source = chatML
	}
	program, err := jinja.Compile(o.Source)
	quoted := []string{`[^\s\S]`}
	for _, c := range o.Controls {
		quoted = append(quoted, regexp.QuoteMeta(c))
	}
	return &Template{o, program, regexp.MustCompile(strings.Join(quoted, "|"))}, err
}

// Formats lists the tool-call formats.
func Formats() []string { return []string{"generic"} }

// Format names the tool-call format in use.
func (t *Template) Format() string { return "generic" }

// Render builds the prompt.
func (t *Template) Render(_ context.Context, c Conversation) (*Rendered, error) {
	if len(c.Messages) == 0 {
		return nil, invalid("messages", "send at least one message")
	}
	var messages []any
	for _, m := range c.Messages {
		messages = append(messages, map[string]any{"role": m.Role, "content": m.Content})
	}
	text, err := t.program.Render(map[string]any{"messages": messages, "add_generation_prompt": !c.NoGenerationPrompt,
		"bos_token": t.options.BOS, "eos_token": t.options.EOS})
	r, at := &Rendered{Grammar: c.Grammar}, 0
	for _, m := range t.controls.FindAllStringIndex(text, -1) {
		r.Parts = append(r.Parts, Part{Text: text[at:m[0]]}, Part{Text: text[m[0]:m[1]], Control: true})
		at = m[1]
	}
	r.Parts = append(r.Parts, Part{Text: text[at:]})
	return r, err
}

// Rendered is a prompt and how to generate from it.
type Rendered struct {
	Parts                 []Part
	Grammar, GrammarAfter string
	KeepControl           bool
	Stop                  []string
}

// Part is a control token or the text between two.
type Part struct {
	Text              string
	Control, Boundary bool
}

// Text is the whole prompt.
func (r *Rendered) Text() string {
	var b strings.Builder
	for _, p := range r.Parts {
		b.WriteString(p.Text)
	}
	return b.String()
}

// Parser splits one continuation into deltas.
type Parser struct{}

// NewParser returns a parser for one continuation.
func (r *Rendered) NewParser() *Parser { return &Parser{} }

// Feed takes the next text.
func (p *Parser) Feed(text string) []Delta {
	if text == "" {
		return nil
	}
	return []Delta{{Content: text}}
}

// Finish releases what is held.
func (p *Parser) Finish() []Delta { return nil }

// InReasoning reports whether the output is inside its reasoning.
func (p *Parser) InReasoning() bool { return false }
