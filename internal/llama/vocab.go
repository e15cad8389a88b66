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

	specials specials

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
		attributes := C.llama_vocab_get_attr(vocab, C.int32_t(t))
		if attributes&(C.LLAMA_TOKEN_ATTR_CONTROL|C.LLAMA_TOKEN_ATTR_UNKNOWN) != 0 {
			v.kinds[t] |= Control
		}
		if v.Is(Token(t), Control) || attributes&C.LLAMA_TOKEN_ATTR_USER_DEFINED != 0 {
			v.specials.add(string(text[v.ends[t]:]), v.Is(Token(t), Control))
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
	var tokens []Token
	for text = strings.ToValidUTF8(text, "\uFFFD"); ; {
		length := v.specials.pieceLength(text, control)
		var err error
		if tokens, err = v.appendTokens(tokens, text[:length], control); err != nil || length == len(text) {
			return tokens, err
		}
		text = text[length:]
	}
}

// appendTokens holds the lock for one piece, so that a long text does not hold up Close.
func (v *Vocab) appendTokens(tokens []Token, piece string, control bool) ([]Token, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if v.vocab == nil {
		return nil, ErrClosed
	}
	for room := len(piece) + 2; room > 0 && piece != ""; {
		tokens = slices.Grow(tokens, room)
		n := int(C.sluice_tokenize(v.vocab, (*C.char)(unsafe.Pointer(unsafe.StringData(piece))), C.int32_t(len(piece)),
			(*C.int32_t)(&tokens[:len(tokens)+1][len(tokens)]), C.int32_t(room), C.bool(control)))
		if n == math.MinInt32 {
			return nil, fmt.Errorf("the model's tokenizer cannot encode the text: %w", complaint())
		}
		tokens, room = tokens[:len(tokens)+max(n, 0)], -n
	}
	return tokens, nil
}
