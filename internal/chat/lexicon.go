package chat

import "slices"

// lexicon finds markers in text that may arrive in pieces.
type lexicon struct {
	first [256]bool
	// entries holds every beginning of a marker.
	entries map[string]entry
}

type entry struct{ whole, extends bool }

func newLexicon(lists ...[]string) *lexicon {
	l := &lexicon{entries: map[string]entry{}}
	for _, marker := range slices.Concat(lists...) {
		for n := 1; n <= len(marker); n++ {
			e := l.entries[marker[:n]]
			l.entries[marker[:n]] = entry{whole: e.whole || n == len(marker), extends: e.extends || n < len(marker)}
			l.first[marker[0]] = true
		}
	}
	return l
}

func lexiconOf(markers ...string) *lexicon { return newLexicon(markers) }

func (l *lexicon) has(marker string) bool { return l.entries[marker].whole }

// prefix returns the longest marker with which text starts. Unless the text is final,
// it is undecided if more text could change that.
func (l *lexicon) prefix(text string, final bool) (marker string, undecided bool) {
	for n := 1; n <= len(text); n++ {
		e := l.entries[text[:n]]
		if e.whole {
			marker = text[:n]
		}
		if !e.extends {
			return marker, false
		}
	}
	if final {
		return marker, false
	}
	return "", true
}

// find returns the first marker and its offset. If there is none, the offset is that of
// what could still become one, or else the text's length.
func (l *lexicon) find(text string, final bool) (at int, marker string) {
	for i := range len(text) {
		if !l.first[text[i]] {
			continue
		}
		if marker, undecided := l.prefix(text[i:], final); marker != "" || undecided {
			return i, marker
		}
	}
	return len(text), ""
}
