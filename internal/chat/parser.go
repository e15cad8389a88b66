package chat

import (
	"slices"
	"strings"
)

// reading holds the markers that a parser looks for outside tool calls.
type reading struct {
	// keepControl is set if some marker may be a control token. The others must then be dropped here.
	keepControl              bool
	opening, thought, answer *lexicon
}

func (t *Template) newReading(controls, callOpeners []string) *reading {
	f := t.format
	r := &reading{opening: lexiconOf(t.think.open)}
	r.keepControl = f.markers != nil || slices.ContainsFunc(append([]string{t.think.open, t.think.close}, callOpeners...), t.controls.has)
	if !r.keepControl {
		controls = nil
	}
	r.thought = newLexicon(controls, f.markers, []string{t.think.close})
	if f == gemma4 { // it may think again at any point
		callOpeners = append([]string{t.think.open}, callOpeners...)
	}
	r.answer = newLexicon(controls, f.markers, callOpeners)
	return r
}

func (r *Rendered) reading() *reading {
	if len(r.tools) > 0 {
		return r.template.withTools
	}
	return r.template.plain
}

// Parser splits one continuation into reasoning, content and tool calls. However the text is cut,
// its deltas add up to the same reply, in time linear in its length.
type Parser struct {
	prompt *Rendered
	format *format
	*reading

	// rest is the text not yet read. Between feeds it is no longer than a marker.
	rest  string
	final bool
	// state reads some of rest, and reports whether to go on.
	state func() bool

	out replyWriter
	// space is whitespace that is held until it is known not to end the reasoning or to precede a call.
	space strings.Builder
	// begun is set once the current reasoning or content has any text.
	begun     bool
	reasoning bool
	// toolTypes holds the parameter types of the tools that have been called.
	toolTypes map[string]map[string][]string
}

// NewParser returns a parser for one continuation of the prompt.
func (r *Rendered) NewParser() *Parser {
	p := &Parser{prompt: r, format: r.template.format, reading: r.reading(), out: replyWriter{single: r.single},
		toolTypes: map[string]map[string][]string{}}
	switch {
	case p.format == harmony:
		(&harmonyReader{Parser: p}).start()
	case r.start == beforeReasoning:
		p.state = p.readOpening
	case r.start == inReasoning:
		p.state, p.reasoning = p.readReasoning, true
	case r.start == beforeAnswer:
		p.state = p.readHead
	default:
		p.state, p.begun = p.readContent, true
	}
	return p
}

// Feed takes the next text, which must be whole characters, and returns what has become certain.
func (p *Parser) Feed(text string) []Delta {
	if p.final {
		return nil
	}
	p.rest += text
	return p.run()
}

// Finish returns whatever is still held. A call that was cut off keeps its incomplete arguments.
func (p *Parser) Finish() []Delta {
	if p.final {
		return nil
	}
	p.final = true
	return p.run()
}

// InReasoning reports whether the text so far ends inside the reasoning.
func (p *Parser) InReasoning() bool { return p.reasoning }

func (p *Parser) run() []Delta {
	for more := true; more; {
		more = p.state()
	}
	return p.out.drain()
}

func (p *Parser) become(state func() bool) bool {
	p.state = state
	return true
}

func (p *Parser) take(n int) string {
	text := p.rest[:n]
	p.rest = p.rest[n:]
	return text
}

func (p *Parser) takeAny(chars string) string {
	return p.take(len(p.rest) - len(strings.TrimLeft(p.rest, chars)))
}

// until takes the text before the next marker, and that marker. It is "" if more text is needed.
func (p *Parser) until(markers *lexicon) (text, marker string) {
	at, marker := markers.find(p.rest, p.final)
	return p.take(at), p.take(len(marker))
}

const whitespace = " \t\r\n"

func (p *Parser) readOpening() bool {
	p.space.WriteString(p.takeAny(whitespace))
	marker, undecided := p.opening.prefix(p.rest, p.final)
	if marker == "" {
		return !undecided && p.become(p.readHead)
	}
	p.take(len(marker))
	return p.startReasoning()
}

func (p *Parser) startReasoning() bool {
	p.space.Reset()
	p.reasoning, p.begun = true, false
	return p.become(p.readReasoning)
}

// readReasoning drops the line breaks around the reasoning, which templates put back.
func (p *Parser) readReasoning() bool {
	text, marker := p.until(p.thought)
	if !p.begun {
		text = strings.TrimLeft(text, "\n")
	}
	p.write(reasoningText, text, "\n")
	if marker != p.prompt.template.think.close && !p.opensCall(marker) {
		return marker != ""
	}
	p.space.Reset()
	p.reasoning, p.begun = false, false
	if p.opensCall(marker) {
		return p.startCall(marker)
	}
	return p.become(func() bool {
		p.takeAny("\n")
		return p.rest != "" && p.become(p.readHead)
	})
}

// readHead looks for a call without any marker.
func (p *Parser) readHead() bool {
	if !p.format.bare || len(p.prompt.tools) == 0 {
		return p.become(p.readContent)
	}
	p.space.WriteString(p.takeAny(whitespace))
	if p.rest != "" && (p.rest[0] == '{' || p.rest[0] == '[') {
		return p.become((&callList{Parser: p, bare: true}).read)
	}
	return (p.rest != "" || p.final) && p.become(p.readContent)
}

func (p *Parser) readContent() bool {
	text, marker := p.until(p.answer)
	p.content(text)
	switch {
	case p.opensCall(marker):
		return p.startCall(marker)
	case p.format == gemma4 && marker == p.format.think.open:
		return p.startReasoning()
	case marker == "" && p.final && p.out.calls == 0:
		p.out.write(contentText, p.space.String())
	}
	return marker != ""
}

// content drops the whitespace that only sets calls apart.
func (p *Parser) content(text string) {
	if len(p.prompt.tools) == 0 {
		p.write(contentText, text, "")
		return
	}
	if !p.begun && p.out.calls > 0 {
		p.space.Reset()
		text = strings.TrimLeft(text, whitespace)
	}
	p.write(contentText, text, whitespace)
}

// write holds back any of the given characters at the end of text.
func (p *Parser) write(kind textKind, text, held string) {
	body := strings.TrimRight(text, held)
	if body != "" {
		p.out.write(kind, p.space.String())
		p.out.write(kind, body)
		p.space.Reset()
		p.begun = true
	}
	p.space.WriteString(text[len(body):])
}

func (p *Parser) opensCall(marker string) bool {
	return len(p.prompt.tools) > 0 && slices.Contains(p.format.callOpeners, marker)
}

func (p *Parser) startCall(marker string) bool {
	if p.format == gemma4 {
		return p.become((&gemmaReader{Parser: p}).readName)
	}
	list := &callList{Parser: p, bare: marker == functionTag}
	return list.after(marker)
}

func (p *Parser) tool(name string) (Tool, bool) {
	i := slices.IndexFunc(p.prompt.tools, func(tool Tool) bool { return tool.Name == name })
	if i < 0 {
		return Tool{}, false
	}
	return p.prompt.tools[i], true
}

type textKind int

const (
	contentText textKind = iota
	reasoningText
	argumentText
)

// replyWriter gathers the deltas of one feed, joining neighbours of one kind.
type replyWriter struct {
	deltas []Delta
	kind   textKind
	text   strings.Builder
	// name is that of a call whose first delta is still to come.
	name  string
	calls int
	// single drops every call but the first.
	single bool
}

func (w *replyWriter) write(kind textKind, text string) {
	if text != "" && kind != w.kind {
		w.flush()
		w.kind = kind
	}
	w.text.WriteString(text)
}

func (w *replyWriter) arguments(text string) { w.write(argumentText, text) }

func (w *replyWriter) startCall(name string) {
	w.flush()
	w.kind, w.name, w.calls = argumentText, name, w.calls+1
}

func (w *replyWriter) flush() {
	switch text := w.text.String(); {
	case text == "" && w.name == "":
	case w.kind == contentText:
		w.deltas = append(w.deltas, Delta{Content: text})
	case w.kind == reasoningText:
		w.deltas = append(w.deltas, Delta{Reasoning: text})
	case !w.single || w.calls == 1:
		w.deltas = append(w.deltas, Delta{Call: &CallDelta{Index: w.calls - 1, Name: w.name, Arguments: text}})
	}
	w.text.Reset()
	w.name = ""
}

func (w *replyWriter) drain() []Delta {
	w.flush()
	deltas := w.deltas
	w.deltas = nil
	return deltas
}
