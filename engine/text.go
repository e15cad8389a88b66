package engine

import (
	"strings"
	"unicode/utf8"
)

// textFilter turns tokens' bytes into text that is safe to send: whole characters, cut before a stop string.
type textFilter struct {
	stops []string
	// partial is the start of a character, and held is text that may be the start of a stop string.
	partial, held string
}

// write returns the text that a token releases, and the stop string that it completes, if any.
func (f *textFilter) write(piece string) (text, stop string) {
	text = f.held + f.characters(piece)
	cut := len(text)
	for _, s := range f.stops {
		if at := strings.Index(text, s); at >= 0 && at < cut {
			cut, stop = at, s
		}
	}
	if stop != "" {
		return text[:cut], stop
	}
	for _, s := range f.stops {
		for at := max(0, len(text)-len(s)+1); at < cut; at++ {
			if text[at] == s[0] && strings.HasPrefix(s, text[at:]) {
				cut = at
			}
		}
	}
	f.held = text[cut:]
	return text[:cut], ""
}

// characters completes what it can, with U+FFFD for each byte that is no part of a character.
func (f *textFilter) characters(piece string) string {
	if f.partial == "" && utf8.ValidString(piece) {
		return piece
	}
	var text strings.Builder
	for f.partial += piece; f.partial != "" && utf8.FullRuneInString(f.partial); {
		r, size := utf8.DecodeRuneInString(f.partial)
		text.WriteRune(r)
		f.partial = f.partial[size:]
	}
	return text.String()
}

// flush releases what is held back when the output ends.
func (f *textFilter) flush() string {
	if f.partial != "" {
		return f.held + string(utf8.RuneError)
	}
	return f.held
}
