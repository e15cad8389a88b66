package chat

import (
	"cmp"
	"strings"

	"sluice/internal/grammar/ordered"
)

const (
	gemmaQuote = `<|"|>`
	gemmaEnd   = "<tool_call|>"
)

var (
	gemmaNameEnds   = lexiconOf("{", gemmaEnd)
	gemmaMarkers    = lexiconOf(gemmaQuote, gemmaEnd, "{", "}", "[", "]", ",", ":")
	gemmaStringEnds = lexiconOf(gemmaQuote)
)

// gemmaReader turns call:NAME{key:<|"|>text<|"|>,other:[1,2]} into JSON arguments.
// It writes the punctuation itself, so that they are valid even where the model's are not.
type gemmaReader struct {
	*Parser
	brackets jsonScanner
	word     strings.Builder
	// keyed is set between a key and its value, and filled once the innermost container has an element.
	keyed, filled bool
}

func (g *gemmaReader) takeWord() string {
	word := strings.TrimSpace(g.word.String())
	g.word.Reset()
	return word
}

func (g *gemmaReader) readName() bool {
	text, marker := g.until(gemmaNameEnds)
	if g.word.WriteString(text); marker == "" {
		return false
	}
	name := strings.TrimSpace(strings.TrimPrefix(g.takeWord(), "call:"))
	if name == "" {
		return g.become(g.readContent)
	}
	g.out.startCall(name)
	g.open("{")
	return g.after(strings.TrimPrefix(marker, "{"))
}

func (g *gemmaReader) readBody() bool {
	text, marker := g.until(gemmaMarkers)
	g.word.WriteString(text)
	return marker != "" && g.after(marker)
}

func (g *gemmaReader) after(marker string) bool {
	switch marker {
	case gemmaQuote:
		return g.startString()
	case ":":
		g.colon()
	case "{", "[":
		g.word.Reset()
		g.startValue()
		g.open(marker)
	case ",":
		g.endWord()
	case "}", "]", gemmaEnd:
		g.endWord()
		for more := true; more; more = marker == gemmaEnd && len(g.brackets.open) > 0 {
			g.out.arguments(string(g.brackets.open[len(g.brackets.open)-1]))
			g.brackets.step('}')
		}
		if g.filled = true; len(g.brackets.open) == 0 {
			return g.become(g.readContent)
		}
	}
	return g.become(g.readBody)
}

func (g *gemmaReader) open(bracket string) {
	g.out.arguments(bracket)
	g.brackets.step(bracket[0])
	g.filled = false
}

func (g *gemmaReader) wantsKey() bool {
	return g.brackets.open[len(g.brackets.open)-1] == '}' && !g.keyed
}

func (g *gemmaReader) separate() {
	if g.filled {
		g.out.arguments(", ")
	}
	g.filled = true
}

func (g *gemmaReader) colon() {
	if !g.wantsKey() {
		g.word.WriteString(":")
		return
	}
	key := g.takeWord()
	g.separate()
	g.out.arguments(ordered.Quote(cmp.Or(decodeString(key), key)) + ": ")
	g.keyed = true
}

func (g *gemmaReader) startValue() {
	if g.wantsKey() {
		g.colon()
	} else if !g.keyed {
		g.separate()
	}
	g.keyed = false
}

// endWord writes a number, one of JSON's words, or a string that the model did not quote.
func (g *gemmaReader) endWord() {
	if word := g.takeWord(); word != "" || g.keyed {
		g.startValue()
		g.out.arguments(cmp.Or(literal(cmp.Or(word, "null")), ordered.Quote(word)))
	}
}

func (g *gemmaReader) startString() bool {
	isKey := g.wantsKey()
	if g.word.Reset(); !isKey {
		g.startValue()
		g.out.arguments(`"`)
	}
	return g.become(func() bool {
		text, marker := g.until(gemmaStringEnds)
		if isKey {
			g.word.WriteString(text)
		} else if g.out.arguments(ordered.Escape(text)); marker != "" {
			g.out.arguments(`"`)
		}
		return marker != "" && g.become(g.readBody)
	})
}
