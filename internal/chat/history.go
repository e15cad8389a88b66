package chat

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// turn is a message whose text has been protected, on its way to a shape that the template can write.
type turn struct {
	role, content, reasoning, name, callID string

	calls []call
}

// billingLine changes with every request of some clients, and would defeat the prefix cache.
// Its fields end it even if the next text follows without a line break.
var billingLine = regexp.MustCompile(`^\s*x-anthropic-billing-header:((?: *[\w.-]+=[^;\n]*;)+(?: *[\w.-]+=\S*)?|[^\n]*)\s*`)

func (t *Template) turns(messages []Message) ([]turn, error) {
	turns := make([]turn, 0, len(messages))
	for i, m := range messages {
		switch m.Role {
		case "system", "developer":
			m.Role = "system"
			if len(turns) == 0 {
				header := billingLine.FindString(m.Content)
				if m.Content = m.Content[len(header):]; header != "" && m.Content == "" {
					continue
				}
			}
		case "function":
			m.Role = "tool"
		case "user", "assistant", "tool":
		default:
			return nil, invalid(fmt.Sprintf("messages[%d].role", i), "%.40q is not a role; use system, developer, user, assistant or tool", m.Role)
		}
		next := turn{role: m.Role, content: t.protect(m.Content), name: t.protect(m.Name), callID: t.protect(m.ToolCallID)}
		if m.Role == "assistant" {
			next.reasoning = t.protect(m.Reasoning)
			for _, c := range m.ToolCalls {
				next.calls = append(next.calls, newCall(c, t.format != harmony, t.protect))
			}
		}
		turns = append(turns, next)
	}
	return turns, nil
}

// adapt rewrites what the template cannot express. No step moves text towards the front,
// so a conversation that grows keeps its prefix.
func (t *Template) adapt(turns []turn, instructions string) []turn {
	turns = t.placeSystem(turns, instructions)
	if t.writesCalls && !t.writesSeveral {
		turns = serialize(turns)
	}
	if t.writesCalls && t.format == llama3 {
		turns = detachContent(turns)
	}
	t.foldContent(turns)
	turns = t.spellTools(turns)
	if !t.writesRepeats {
		turns = merge(turns, func(before, next turn) bool {
			return before.role == next.role && next.role != "tool" && before.calls == nil && next.calls == nil
		})
	}
	return turns
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// merge joins the content of each turn that belongs with the one before it to that one's.
func merge(turns []turn, belongs func(before, next turn) bool) []turn {
	var merged []turn
	for len(turns) > 0 {
		first, texts := turns[0], []string{turns[0].content}
		for len(texts) < len(turns) && belongs(first, turns[len(texts)]) {
			texts = append(texts, turns[len(texts)].content)
		}
		turns = turns[len(texts):]
		first.content = paragraphs(texts...)
		merged = append(merged, first)
	}
	return merged
}

// placeSystem leaves one system message at the head, and the later ones where they stand.
func (t *Template) placeSystem(turns []turn, instructions string) []turn {
	var texts []string
	for ; len(turns) > 0 && turns[0].role == "system"; turns = turns[1:] {
		texts = append(texts, turns[0].content)
	}
	if !t.writesLater {
		// Joining the message before, where it can, keeps the template from seeing a new question
		// and dropping the reasoning that led up to it.
		turns = merge(turns, func(before, next turn) bool { return next.role == "system" && before.role != "assistant" })
		for i := range turns {
			if turns[i].role == "system" {
				turns[i].role = "user"
			}
		}
	}
	if texts == nil && instructions == "" {
		return turns
	}
	head := turn{role: "system", content: paragraphs(append(texts, instructions)...)}
	if !t.writesSystem {
		head.role = "user"
		if len(turns) > 0 && turns[0].role == "user" {
			head.content, turns = paragraphs(head.content, turns[0].content), turns[1:]
		}
	}
	return append([]turn{head}, turns...)
}

// serialize gives each of several calls a message of its own, followed by its result.
func serialize(turns []turn) []turn {
	var out []turn
	for len(turns) > 0 {
		first, n := turns[0], 1
		if len(first.calls) < 2 {
			out, turns = append(out, first), turns[1:]
			continue
		}
		position := map[string]int{}
		for i, c := range first.calls {
			position[c.id] = i
		}
		results := make([][]turn, len(first.calls))
		for ; n < len(turns) && turns[n].role == "tool"; n++ {
			i, known := position[turns[n].callID]
			if !known || len(position) < len(first.calls) {
				i = min(n, len(first.calls)) - 1
			}
			results[i] = append(results[i], turns[n])
		}
		for i, c := range first.calls {
			first.calls = []call{c}
			out = append(append(out, first), results[i]...)
			first = turn{role: "assistant"}
		}
		turns = turns[n:]
	}
	return out
}

// detachContent gives the words that come with a call a message of their own, since Llama's template drops them.
func detachContent(turns []turn) []turn {
	var out []turn
	for _, m := range turns {
		if m.calls != nil && m.content != "" {
			out, m.content = append(out, turn{role: m.role, content: m.content}), ""
		}
		out = append(out, m)
	}
	return out
}

// foldContent makes reasoning of the words that come with a call. The gpt-oss template refuses a
// message with both. Gemma's would end the turn after the results, and leave no place for the answer.
func (t *Template) foldContent(turns []turn) {
	for i := len(turns) - 1; i >= 0 && t.writesCalls; i-- {
		m := &turns[i]
		if t.format != harmony && (t.format != gemma4 || m.role == "user") {
			return
		}
		if m.calls != nil {
			m.reasoning, m.content = paragraphs(m.reasoning, m.content), ""
		}
	}
}

// spellTools writes calls and results as ordinary messages, where the template would lose them.
func (t *Template) spellTools(turns []turn) []turn {
	const spelled = "result" // a role of this function's own
	answering := false
	for i := range turns {
		m := &turns[i]
		if m.role != "tool" {
			answering = m.calls != nil
		} else if !t.writesResults || !answering {
			*m = turn{role: spelled, content: "<tool_response>\n" + m.content + "\n</tool_response>"}
		}
		if m.calls != nil && !t.writesCalls {
			if m.content != "" {
				m.content += "\n"
			}
			m.content, m.calls = m.content+t.format.spell(m.calls), nil
		}
	}
	turns = merge(turns, func(before, next turn) bool { return before.role == spelled && next.role == spelled })
	names := map[string]string{}
	for i := range turns {
		m := &turns[i]
		for _, c := range m.calls {
			names[c.id] = c.name
		}
		switch m.role {
		case spelled:
			m.role = "user"
		case "tool":
			m.name = cmp.Or(m.name, names[m.callID])
		}
	}
	return turns
}
