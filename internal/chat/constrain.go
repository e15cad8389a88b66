package chat

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"sluice/internal/grammar"
)

// maxForcedCalls ends a run of required calls that a small model would not end itself.
const maxForcedCalls = 32

// maxSpent bounds the search for the tools at fault, each of which may cost as much as a grammar.
const maxSpent = 3

var anyObject = []byte(`{"type":"object"}`)

// constraint is what a reply has to obey.
type constraint struct {
	*Conversation
	format *format
	think  tags
	// start says what the grammar must allow before the answer, and afterTag that the engine
	// switches it on once the reasoning has been closed.
	start    position
	afterTag bool
	forced   bool
	// spent is the work that has gone into finding tools at fault, in whole grammars.
	spent float64
}

// constrain sets the grammar, if the conversation asks for one. It binds the answer and never the reasoning.
func (t *Template) constrain(r *Rendered, c *Conversation) error {
	k := constraint{Conversation: c, format: t.format, think: t.think, start: r.start,
		forced: len(c.Tools) > 0 && (c.ToolChoice.Mode == "required" || c.ToolChoice.Name != "")}
	if !k.forced && c.Grammar == "" && absent(c.Schema) && !slices.ContainsFunc(c.Tools, func(t Tool) bool { return t.Strict }) {
		return nil
	}
	if k.start == beforeReasoning && !t.reasons {
		k.start = beforeAnswer
	}
	r.start = k.start
	// A required call keeps the reasoning inside the grammar, so that the reply cannot end there.
	if k.afterTag = k.start == inReasoning && !k.forced; k.afterTag {
		r.GrammarAfter = t.think.close
	}
	key := k.key()
	gbnf, known := t.grammars.Get(key)
	if !known {
		var err error
		if gbnf, err = k.compile(); err != nil {
			return err
		}
		t.grammars.Add(key, gbnf)
	}
	r.Grammar = gbnf
	return nil
}

func (k *constraint) key() (sum [sha256.Size]byte) {
	h := sha256.New()
	fmt.Fprintf(h, "%d %#v %t %q %q", k.start, k.ToolChoice, k.StrictSchema, k.Schema, k.Grammar)
	for _, tool := range k.Tools {
		fmt.Fprintf(h, " %q %t %d:%s", tool.Name, tool.Strict, len(tool.Parameters), tool.Parameters)
	}
	return [sha256.Size]byte(h.Sum(nil))
}

// compile holds a forced call to its tool's parameters even if the tool is not strict,
// but gives that up rather than fail: first for the tools that are at fault, then for all.
func (k *constraint) compile() (gbnf string, err error) {
	for _, enforce := range []func(Tool) bool{
		func(Tool) bool { return k.forced },
		func(tool Tool) bool { return k.forced && k.spent < maxSpent && k.fault(tool) == nil },
		func(Tool) bool { return false },
	} {
		if gbnf, err = k.write(enforce); err == nil {
			return gbnf, nil
		}
	}
	k.spent = 0
	for i, tool := range k.Tools {
		if !tool.Strict || k.spent >= maxSpent {
			continue
		}
		if fault := k.fault(tool); fault != nil {
			return "", invalid(fmt.Sprintf("tools[%d].parameters", i), "%v (in the tool %q)", fault, tool.Name)
		}
	}
	switch {
	case k.forced || k.Grammar == "" && absent(k.Schema):
		return "", invalid("tools", "%v", err)
	case k.Grammar != "":
		return "", invalid("grammar", "%v", err)
	}
	return "", invalid("response_format", "%v", err)
}

// fault reports why a tool's parameters make no grammar.
func (k *constraint) fault(tool Tool) error {
	b := grammar.NewBuilder()
	root, err := b.Arguments(parametersOf(tool), tool.Strict, k.format.syntax)
	if err == nil {
		_, err = b.Finish(root)
	}
	k.spent += b.Spent()
	return err
}

func parametersOf(tool Tool) []byte {
	if absent(tool.Parameters) {
		return []byte(`{"properties":{}}`)
	}
	return tool.Parameters
}

func (k *constraint) write(enforce func(Tool) bool) (string, error) {
	b := grammar.NewBuilder()
	calls, err := k.calls(b, enforce)
	if err != nil {
		return "", err
	}
	var options []string
	if calls != "" {
		options = append(options, grammar.Literal(k.format.lead)+" "+calls)
	}
	if !k.forced {
		answer, err := k.answer(b, calls)
		if err != nil {
			return "", err
		}
		options = append(options, answer)
	}
	return b.Finish(k.reasoning(b) + " " + b.Either(options...))
}

// reasoning matches what comes before the answer.
func (k *constraint) reasoning(b *grammar.Builder) string {
	gap := `"\n"{0,2}`
	if k.format == harmony {
		gap = `"<|start|>assistant"`
	}
	switch {
	case k.afterTag:
		return gap
	case k.start == inReasoning:
		return b.Through(k.think.close) + " " + gap
	case k.start == beforeReasoning:
		return b.Either("", grammar.Literal(k.think.open)+" "+b.Through(k.think.close)+" "+gap)
	case k.start == inAnswer && k.format == harmony && k.forced:
		return `"<|end|>" ` + gap
	}
	return ""
}

// answer matches a reply that does not start with a call.
func (k *constraint) answer(b *grammar.Builder, calls string) (answer string, err error) {
	header := ""
	if k.format == harmony && k.start != inAnswer {
		header = `"<|channel|>final" " <|constrain|>json"? "<|message|>" `
	}
	switch {
	case k.Grammar != "":
		answer, err = b.Embed(k.Grammar)
	case !absent(k.Schema):
		answer, err = b.Value(k.Schema, k.StrictSchema)
	case k.format == harmony:
		preamble := `"<|channel|>commentary<|message|>" ` + b.Through("<|end|>") + ` "<|start|>assistant" `
		return b.Either(header+".*", preamble+calls), nil
	case k.format.lead == "":
		answer = `([^{<] .*)?`
	default:
		answer = b.FreeUntil(k.format.lead, calls)
	}
	return header + answer, err
}

// calls matches what follows the format's lead, or is "" if there are no tools.
func (k *constraint) calls(b *grammar.Builder, enforce func(Tool) bool) (string, error) {
	f, choice := k.format, k.ToolChoice
	var options []string
	for _, tool := range k.Tools {
		if choice.Name != "" && tool.Name != choice.Name {
			continue
		}
		schema := anyObject
		if tool.Strict || enforce(tool) {
			schema = parametersOf(tool)
		}
		arguments, err := b.Arguments(schema, tool.Strict, f.syntax)
		if err != nil {
			return "", err
		}
		head := grammar.Literal(f.head(tool.Name))
		if f == harmony { // the template's order of the header, or the model's own
			own := grammar.Literal("<|channel|>commentary to=functions." + tool.Name)
			head = b.Either(head, own+` (" <|constrain|>json" | " json")? "<|message|>"`)
		}
		options = append(options, head+" "+arguments)
	}
	if options == nil {
		return "", nil
	}
	one := b.Either(options...) + " " + grammar.Literal(f.tail)
	run := grammar.Literal(f.open) + " " + one
	if !f.single && !choice.Single && choice.Name == "" {
		run += fmt.Sprintf(" %s{0,%d}", b.Either(grammar.Literal(f.between)+" "+one), maxForcedCalls-1)
	}
	if f == gemma4 {
		run += ` "<|tool_response>"?`
	}
	return b.Either(run + " " + grammar.Literal(f.close)), nil
}
