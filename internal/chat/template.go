package chat

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"sluice/internal/chat/sandbox"
)

// chatML serves models that come without a template.
const chatML = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}`

// cachedGrammars is enough for several clients, each of which sends the same tools every turn.
const cachedGrammars = 16

// Options describe a model.
type Options struct {
	// Source is the model's Jinja template; "" means ChatML.
	Source string
	// BOS and EOS are the text of those tokens.
	BOS, EOS string
	// Controls is the text of every control token.
	Controls []string
	// Format is one of Formats, or "" to go by the template.
	Format string
}

// Template renders conversations for one model. It is safe for concurrent use.
type Template struct {
	program  *sandbox.Template
	bos, eos string
	format   *format
	traits
	// think is the format's tags, or those that the template uses. reasons is set if it uses any.
	think   tags
	reasons bool
	stop    []string
	// special is the controls and the format's markers. openers are those of them that start a message.
	controls, special, openers *lexicon
	// plain and withTools read the output without and with tools on offer.
	plain, withTools *reading

	grammars *lru.Cache[[sha256.Size]byte, string]
	now      func() time.Time
}

// New compiles a template, and tries it out to learn what it can express.
// A template that compiles but cannot run fails in Render, so that the model still serves plain completions.
func New(o Options) (*Template, error) {
	source := cmp.Or(o.Source, chatML)
	program, err := sandbox.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("cannot read the model's chat template: %w", err)
	}
	t := &Template{program: program, bos: o.BOS, eos: o.EOS, controls: newLexicon(o.Controls), now: time.Now}
	t.grammars, _ = lru.New[[sha256.Size]byte, string](cachedGrammars)
	sample := t.learnTraits()
	if t.format = detectFormat(source, sample); o.Format != "" {
		i := slices.Index(Formats(), o.Format)
		if i < 0 {
			return nil, fmt.Errorf("there is no tool format %q; choose one of %s", o.Format, strings.Join(Formats(), ", "))
		}
		t.format = formats[i]
	}
	if t.format == generic {
		t.writesTools, t.writesCalls, t.writesResults = false, false, false
	}
	if t.think = t.format.think; t.think == thinkTags && strings.Contains(source, "[/THINK]") {
		t.think = tags{"[THINK]", "[/THINK]"}
	}
	t.reasons = strings.Contains(source, t.think.open) || strings.Contains(source, t.think.close) || t.format == harmony
	if t.stop = t.format.stop; o.Source == "" && !t.controls.has("<|im_end|>") {
		t.stop = append(slices.Clone(t.stop), "<|im_end|>")
	}
	t.special = newLexicon(o.Controls, t.format.markers)
	t.openers = newLexicon(t.findOpeners())
	t.plain, t.withTools = t.newReading(o.Controls, nil), t.newReading(o.Controls, t.format.callOpeners)
	return t, nil
}

// Format names the tool-call format in use.
func (t *Template) Format() string { return t.format.name }
