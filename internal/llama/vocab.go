package llama

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unsafe"
)

// Vocab is a model's tokenizer. It is safe for concurrent use, also during and after the model's Close.
type Vocab struct {
	mu    sync.RWMutex
	vocab *C.struct_llama_vocab

	// Token t is text[ends[t]:ends[t+1]].
	text  string
	ends  []uint32
	kinds []Kind

	// BOS and EOS are -1 if the model has none.
	BOS, EOS Token
	WantsBOS bool
}

// Kind is a set of properties of a token.
type Kind uint8

const (
	// Control tokens come only from templates, never from plain text.
	Control Kind = 1 << iota
	// Ending tokens end a reply.
	Ending
)

func newVocab(vocab *C.struct_llama_vocab) *Vocab {
	size := int(C.llama_vocab_n_tokens(vocab))
	v := &Vocab{
		vocab: vocab, ends: make([]uint32, size+1), kinds: make([]Kind, size),
		BOS: Token(C.llama_vocab_bos(vocab)), EOS: Token(C.llama_vocab_eos(vocab)), WantsBOS: bool(C.llama_vocab_get_add_bos(vocab)),
	}
	var text []byte
	for t := range size {
		for room := 64; room > 0; {
			text = slices.Grow(text, room)
			n := int(C.sluice_piece(vocab, C.int32_t(t), (*C.char)(unsafe.Pointer(&text[:len(text)+1][len(text)])), C.int32_t(room)))
			if n == math.MinInt32 {
				break
			}
			text, room = text[:len(text)+max(n, 0)], -n
		}
		v.ends[t+1] = uint32(len(text))
		if C.llama_vocab_get_attr(vocab, C.int32_t(t))&(C.LLAMA_TOKEN_ATTR_CONTROL|C.LLAMA_TOKEN_ATTR_UNKNOWN) != 0 {
			v.kinds[t] |= Control
		}
		if C.llama_vocab_is_eog(vocab, C.int32_t(t)) {
			v.kinds[t] |= Ending
		}
	}
	v.text = string(text)
	return v
}

func (v *Vocab) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.vocab = nil
}

// Size is the number of tokens.
func (v *Vocab) Size() int { return len(v.kinds) }

// Piece is a token's bytes, with control tokens spelled out.
func (v *Vocab) Piece(t Token) string { return v.text[v.ends[t]:v.ends[t+1]] }

// Is reports whether a token is of a kind.
func (v *Vocab) Is(t Token, kind Kind) bool { return v.kinds[t]&kind != 0 }

// ErrClosed reports a Vocab whose model has been closed.
var ErrClosed = errors.New("the model has been unloaded")

// Tokenize adds no BOS. Control-token text becomes control tokens only if control is set.
func (v *Vocab) Tokenize(text string, control bool) ([]Token, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.vocab == nil {
		return nil, ErrClosed
	}
	var tokens []Token
	for text = strings.ToValidUTF8(text, "\uFFFD"); text != ""; {
		piece := text[:safeLength(text)]
		text = text[len(piece):]
		for room := len(piece) + 2; room > 0; {
			tokens = slices.Grow(tokens, room)
			n := int(C.sluice_tokenize(v.vocab, (*C.char)(unsafe.Pointer(unsafe.StringData(piece))), C.int32_t(len(piece)),
				(*C.int32_t)(&tokens[:len(tokens)+1][len(tokens)]), C.int32_t(room), C.bool(control)))
			if n == math.MinInt32 {
				return nil, fmt.Errorf("the model's tokenizer cannot encode the text: %w", complaint())
			}
			tokens, room = tokens[:len(tokens)+max(n, 0)], -n
		}
	}
	return tokens, nil
}

const (
	// maxRun bounds a run of letters, of digits or of other characters. The tokenizer's regular
	// expressions recurse once per character of a match, so a long run would overflow the C stack.
	maxRun = 1024
	// pastPiece is the length after which text is cut at the next word, because the tokenizer takes
	// some 60 times the text's size in memory.
	pastPiece = 256 << 10
)

// safeLength is how much of text may be tokenized in one call.
func safeLength(text string) int {
	var letters, digits, others int
	for i, r := range text {
		if i > pastPiece && r == ' ' && letters > 0 && others == 0 {
			return i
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
