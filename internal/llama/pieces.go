package llama

import (
	"slices"
	"unicode"
)

// Text reaches the tokenizer in pieces, within these bounds.
const (
	// maxRun bounds a run of letters, of digits or of other characters. The tokenizer's regular
	// expressions recurse once per character of a match, so a long run would overflow the C stack.
	maxRun = 1024
	// pastPiece is the length after which text is cut at the next word, because the tokenizer takes
	// some 60 times the text's size in memory.
	pastPiece = 256 << 10
	// maxSpecials bounds the special tokens, since the tokenizer's time grows with the square of their number.
	maxSpecials = 256
)

// specials are the tokens that the tokenizer finds by their spelling, before it looks at the rest.
type specials struct {
	isControl map[string]bool
	// lengths has, for each first byte, those of its spellings, the longest first.
	lengths [256][]int
}

func (s *specials) add(spelling string, control bool) {
	if spelling == "" {
		return
	}
	if s.isControl == nil {
		s.isControl = map[string]bool{}
	}
	s.isControl[spelling] = control
	lengths := &s.lengths[spelling[0]]
	if at, known := slices.BinarySearchFunc(*lengths, len(spelling), func(a, b int) int { return b - a }); !known {
		*lengths = slices.Insert(*lengths, at, len(spelling))
	}
}

// match returns the length of the special token that text starts with, or 0.
func (s *specials) match(text string, control bool) int {
	for _, length := range s.lengths[text[0]] {
		if isControl, found := s.isControl[text[:min(length, len(text))]]; found && (control || !isControl) {
			return min(length, len(text))
		}
	}
	return 0
}

// pieceLength is how much of text may be tokenized in one call.
func (s *specials) pieceLength(text string, control bool) int {
	var letters, digits, others, found, foundUntil int
	for i, r := range text {
		if i > pastPiece && r == ' ' && letters > 0 && others == 0 {
			return i
		}
		if i >= foundUntil {
			if length := s.match(text[i:], control); length > 0 {
				if found, foundUntil = found+1, i+length; found > maxSpecials {
					return i
				}
			}
		}
		switch {
		case unicode.IsLetter(r):
			letters, digits, others = letters+1, 0, 0
		case unicode.IsNumber(r):
			letters, digits, others = 0, digits+1, 0
		case r <= unicode.MaxASCII || unicode.In(r, unicode.P, unicode.S, unicode.Z):
			letters, digits, others = 0, 0, others+1
		default: // marks, and what a later Unicode may call anything
			letters, digits, others = letters+1, digits+1, others+1
		}
		if max(letters, digits, others) > maxRun {
			return i
		}
	}
	return len(text)
}
