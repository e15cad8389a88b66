package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"sluice/internal/grammar/ordered"
)

const functionTag = "<function="

var listMarkers = lexiconOf("<tool_call>", "</tool_call>", "<|tool_call|>", functionTag, "{", "}", "[", "]", ",", ";")

// callList reads what stands around calls in JSON or XML. Models mix these up, so it takes any of them.
type callList struct {
	*Parser
	// bare is set if nothing announced a call, so that only a known tool's name makes one.
	bare bool
	// raw is the text since the last call. It becomes content if it turns out to be none.
	raw    strings.Builder
	called bool
}

func (l *callList) read() bool {
	l.raw.WriteString(l.takeAny(whitespace))
	marker, undecided := listMarkers.prefix(l.rest, l.final)
	switch {
	case undecided:
		return false
	case marker == "" && l.called:
		l.raw.Reset()
		return l.giveUp()
	case marker == "":
		return l.giveUp()
	}
	return l.after(l.take(len(marker)))
}

func (l *callList) after(marker string) bool {
	if !l.prompt.template.controls.has(marker) {
		l.raw.WriteString(marker)
	}
	switch {
	case marker == "{":
		return l.become((&jsonReader{callList: l}).read)
	case marker == functionTag:
		return l.become((&xmlReader{callList: l}).readName)
	case l.called && (marker == "</tool_call>" || marker == "]"):
		return l.become(l.readContent)
	}
	return l.become(l.read)
}

func (l *callList) giveUp() bool {
	l.content(l.raw.String())
	return l.become(l.readContent)
}

// accepts reports whether a call of that name counts as one.
func (l *callList) accepts(name string) bool {
	_, known := l.tool(name)
	return known || name != "" && !l.bare
}

func (l *callList) resume() bool {
	l.raw.Reset()
	l.called = true
	return l.become(l.read)
}

var (
	argumentKeys = []string{"arguments", "parameters"}
	callKeys     = append([]string{"name", "type", "id"}, argumentKeys...)
)

// jsonReader reads one {"name": ..., "arguments": ...} after its opening brace, with the keys in any order.
type jsonReader struct {
	*callList
	scanner jsonScanner
	// key is the current member's, once its colon has been read, and member is its text since then.
	key     string
	inValue bool
	member  strings.Builder

	name, early string // early is arguments that came before the name
	// started is set once the call is announced, streaming while its arguments pass straight
	// through, and sent once any have.
	started, streaming, sent bool
}

func (j *jsonReader) read() bool {
	for j.rest != "" {
		c, top := j.rest[0], len(j.scanner.open) == 0
		if c == '<' && !j.scanner.inString {
			return j.finish(true) // a closing tag, before the braces have closed
		}
		text := j.take(1)
		if !j.started {
			j.raw.WriteString(text)
		}
		switch {
		case j.scanner.inString || !top:
			j.add(text)
		case c == '}':
			return j.finish(true)
		case !j.punctuate(text):
			return j.giveUp()
		}
	}
	return j.final && j.finish(false)
}

// punctuate handles a byte of the call's own object, and reports whether this may still be a call.
func (j *jsonReader) punctuate(text string) bool {
	switch c := text[0]; {
	case isSpace(c):
	case c == ',':
		j.endMember()
	case c == ':' && !j.inValue:
		j.key, j.inValue = decodeString(j.member.String()), true
		j.member.Reset()
		return j.started || !j.bare || slices.Contains(callKeys, j.key)
	case c == '{' && j.atArguments() && !j.sent && j.start():
		j.streaming, j.sent = true, true
		fallthrough
	default:
		j.add(text)
	}
	return true
}

func (j *jsonReader) atArguments() bool { return j.inValue && slices.Contains(argumentKeys, j.key) }

func (j *jsonReader) add(text string) {
	c := text[0]
	if j.scanner.inString && !j.scanner.escaped && c < ' ' {
		text = ordered.Escape(text) // models write line breaks as they are
	}
	if j.scanner.step(c); !j.streaming {
		j.member.WriteString(text)
		return
	}
	j.out.arguments(text)
	j.streaming = len(j.scanner.open) > 0
}

func (j *jsonReader) endMember() {
	switch text := j.member.String(); {
	case j.inValue && j.key == "name" && j.name == "":
		j.name = decodeString(text)
	case j.atArguments() && strings.HasPrefix(text, "{"):
		j.early = text
	case j.atArguments():
		j.early = decodeString(text)
	}
	j.member.Reset()
	j.inValue = false
}

// start announces the call if it has a name that counts.
func (j *jsonReader) start() bool {
	if !j.started && j.accepts(j.name) {
		j.out.startCall(j.name)
		j.started = true
	}
	return j.started
}

// finish ends a call that the model closed, or that was cut off.
func (j *jsonReader) finish(closed bool) bool {
	if j.endMember(); !closed && j.bare && !j.started || !j.start() {
		return j.giveUp()
	}
	switch {
	case j.streaming && closed:
		j.out.arguments(j.scanner.closers())
	case !j.sent && j.early != "":
		j.out.arguments(j.early)
	case !j.sent && closed:
		j.out.arguments("{}")
	}
	return j.resume()
}

// decodeString returns "" for anything but a JSON string.
func decodeString(text string) (decoded string) {
	_ = json.Unmarshal([]byte(text), &decoded)
	return decoded
}
