package engine

import (
	"errors"

	"sluice/internal/llama"
)

// Vocab is a model's tokenizer. It is safe for concurrent use.
type Vocab struct{ vocab *llama.Vocab }

// Tokenize never adds BOS. Control-token text becomes control tokens only if control is set.
func (v *Vocab) Tokenize(text string, control bool) ([]Token, error) {
	tokens, err := v.vocab.Tokenize(text, control)
	if errors.Is(err, llama.ErrClosed) {
		return nil, ErrClosed
	} else if err != nil {
		return nil, &InvalidError{"prompt", err.Error()}
	}
	return tokens, nil
}

// Piece is the token's raw bytes, with control tokens spelled out, or "" if there is no such token.
func (v *Vocab) Piece(t Token) string {
	if !v.has(t) {
		return ""
	}
	return v.vocab.Piece(t)
}

func (v *Vocab) has(t Token) bool { return t >= 0 && int(t) < v.Size() }

// Size is the number of tokens.
func (v *Vocab) Size() int { return v.vocab.Size() }

// Controls lists the text of every control token.
func (v *Vocab) Controls() []string {
	var controls []string
	for t := range Token(v.Size()) {
		if v.vocab.Is(t, llama.Control) && v.Piece(t) != "" {
			controls = append(controls, v.Piece(t))
		}
	}
	return controls
}

// BOS returns -1 if there is none; wanted says that prompts must start with it.
func (v *Vocab) BOS() (token Token, wanted bool) {
	return v.vocab.BOS, v.vocab.WantsBOS && v.has(v.vocab.BOS)
}

// EOS returns -1 if there is none.
func (v *Vocab) EOS() Token { return v.vocab.EOS }
