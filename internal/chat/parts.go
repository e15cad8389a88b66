package chat

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Part is one control token of a prompt, or text between such tokens. Each is tokenized on its own.
type Part struct {
	Text string
	// Control is set for a control token that the template wrote. Other text must stay text.
	Control bool
	// Boundary is set where a message, or the generation prompt, starts.
	Boundary bool
}

// While a template runs, control-token text from the client carries a mark after its first
// character, so that it matches no token. The marks are Unicode noncharacters.
const (
	softMark = "\ufdd0"
	// cutMark also ends a Part. It is for markers that llama.cpp makes tokens of even in plain text.
	cutMark = "\ufdd1"
	// endMark shows where a message that is being continued ends.
	endMark = "\ufdd2"
	// markPrefix is how the UTF-8 of every mark starts.
	markPrefix = "\xef\xb7"
)

// The client's own uses of those characters travel as pairs.
var (
	hideMarks    = strings.NewReplacer(softMark, "\ufdd3\ufdd4", cutMark, "\ufdd3\ufdd5", endMark, "\ufdd3\ufdd6", "\ufdd3", "\ufdd3\ufdd7")
	restoreMarks = strings.NewReplacer("\ufdd3\ufdd4", softMark, "\ufdd3\ufdd5", cutMark, "\ufdd3\ufdd6", endMark, "\ufdd3\ufdd7", "\ufdd3",
		softMark, "", cutMark, "")
)

// protect marks client text. That includes a token's beginning at the end of the text,
// which whatever the template writes next could complete.
func (t *Template) protect(text string) string {
	if text = strings.ToValidUTF8(text, "\ufffd"); strings.Contains(text, markPrefix) {
		text = hideMarks.Replace(text)
	}
	var b strings.Builder
	done, end := 0, len(strings.TrimRightFunc(text, unicode.IsSpace))
	for {
		at, _ := t.special.find(text[done:end], false)
		if at += done; at == end {
			break
		}
		mark := softMark
		if marker, _ := t.special.prefix(text[at:], true); marker != "" && !t.controls.has(marker) {
			mark = cutMark
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		b.WriteString(text[done : at+size])
		b.WriteString(mark)
		done = at + size
	}
	if done == 0 {
		return text
	}
	return b.String() + text[done:]
}

func unprotect(text string) string {
	if !strings.Contains(text, markPrefix) {
		return text
	}
	return restoreMarks.Replace(text)
}

// split cuts a rendered prompt only where the tokenizer would, or at a cutMark.
func (t *Template) split(prompt string) []Part {
	var parts []Part
	boundary := true
	add := func(text string, control bool) {
		if text != "" {
			parts, boundary = append(parts, Part{Text: text, Control: control, Boundary: boundary}), false
		}
	}
	addText := func(text string) {
		for piece := range strings.SplitSeq(text, cutMark) {
			add(unprotect(piece), false)
		}
	}
	done := 0
	for end := 0; ; {
		at, marker := t.special.find(prompt[end:], true)
		if marker == "" {
			break
		}
		at, end = end+at, end+at+len(marker)
		control, opens := t.controls.has(marker), t.openers.has(marker)
		marked := utf8.RuneCountInString(marker) == 1 && strings.HasPrefix(prompt[end:], softMark)
		if marked || !control && !opens {
			continue
		}
		addText(prompt[done:at])
		boundary, done = boundary || opens, at
		if control {
			add(marker, true)
			done = end
		}
	}
	addText(prompt[done:])
	return parts
}
