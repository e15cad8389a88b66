package chat

import (
	"context"
	"strings"

	"github.com/ardanlabs/jinja"
)

// traits say what a template can express. They are found by rendering probes, since templates
// refuse or silently drop what they cannot.
type traits struct {
	works         bool
	writesSystem  bool // a system message at the head
	writesLater   bool // one further on, in its place
	writesRepeats bool // two messages in a row with one role
	writesTools   bool
	writesCalls   bool
	writesSeveral bool // calls in one message
	writesResults bool
}

// Texts that no template writes by itself.
const (
	probeSystem, probeLater           = "Xq-system", "Xq-later"
	probeFirst, probeReply, probeNext = "Xq-first", "Xq-reply", "Xq-next"
	probeTool, probeResult            = "Xq-tool", "Xq-result"
)

var (
	probeOpening  = turn{role: "user", content: probeFirst}
	probeAnswer   = turn{role: "assistant", content: probeReply}
	probeFollowUp = turn{role: "user", content: probeNext}
)

// probe returns "" if the template fails.
func (t *Template) probe(generate bool, tools []jinja.Value, turns ...turn) string {
	text, _ := t.program.Render(context.Background(), t.input(turns, tools, generate))
	return text
}

// learnTraits returns a prompt with a tool and, if the template can write one, a call.
func (t *Template) learnTraits() string {
	if t.works = t.probe(true, nil, probeOpening) != ""; !t.works {
		return ""
	}
	system, later := turn{role: "system", content: probeSystem}, turn{role: "system", content: probeLater}
	t.writesSystem = strings.Contains(t.probe(true, nil, system, probeOpening), probeSystem)
	before, after, _ := strings.Cut(t.probe(true, nil, system, probeOpening, probeAnswer, later, probeFollowUp), probeReply)
	t.writesLater = strings.Contains(after, probeLater) && !strings.Contains(before, probeLater)
	t.writesRepeats = t.probe(true, nil, probeOpening, probeFollowUp) != ""

	tools := func() []jinja.Value {
		tool, _ := toolValue(Tool{Name: "probe", Description: probeTool,
			Parameters: []byte(`{"type":"object","properties":{"x":{"type":"string","description":"x"}},"required":["x"]}`)}, strings.Clone)
		return []jinja.Value{tool}
	}
	exchange := func(values ...string) string {
		turns := []turn{probeOpening, {role: "assistant"}}
		for _, value := range values {
			c := newCall(ToolCall{ID: value, Name: "probe", Arguments: `{"x": "` + value + `!"}`}, false, strings.Clone)
			turns[1].calls = append(turns[1].calls, c)
			turns = append(turns, turn{role: "tool", name: "probe", callID: value, content: probeResult})
		}
		return t.probe(true, tools(), turns...)
	}
	offer, sample := t.probe(true, tools(), probeOpening), exchange("Xq0000001")
	t.writesTools = strings.Contains(offer, probeTool)
	t.writesCalls = strings.Contains(sample, "Xq0000001!")
	t.writesResults = strings.Contains(sample, probeResult)
	t.writesSeveral = strings.Contains(exchange("Xq0000001", "Xq0000002"), "Xq0000002!")
	return offer + sample
}

// findOpeners returns the tokens with which the template starts a message.
func (t *Template) findOpeners() []string {
	if !t.works {
		return nil
	}
	var openers []string
	if t.format == gemma4 {
		openers = append(openers, "<|tool_response>") // a whole run of calls and results is one turn
	}
	if generation, ok := strings.CutPrefix(t.probe(true, nil, probeOpening), t.probe(false, nil, probeOpening)); ok {
		_, first := t.special.find(generation, true)
		openers = append(openers, first)
	}
	// Between an answer and the next question, one token closes and the next, if there is one, opens.
	_, gap, _ := strings.Cut(t.probe(true, nil, probeOpening, probeAnswer, probeFollowUp), probeReply)
	gap, _, _ = strings.Cut(gap, probeNext)
	at, opener := t.special.find(gap, true)
	if _, second := t.special.find(gap[at+len(opener):], true); second != "" {
		opener = second
	}
	return append(openers, opener)
}
