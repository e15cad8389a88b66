package native

import (
	"cmp"
	"net/http"
	"unicode/utf8"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

// Tokenize serves POST /tokenize, with the fields of llama.cpp's server.
func (a API) Tokenize(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		named
		Content      string `json:"content"`
		Prompt       string `json:"prompt"` // vLLM's name for it
		AddSpecial   bool   `json:"add_special"`
		ParseSpecial *bool  `json:"parse_special"`
		WithPieces   bool   `json:"with_pieces"`
	}
	model, err := a.open(r, &body)
	if err != nil {
		return err
	}
	defer model.Release()
	tokens, err := model.Tokenize(cmp.Or(body.Content, body.Prompt), body.ParseSpecial == nil || *body.ParseSpecial)
	if err != nil {
		return err
	}
	if body.AddSpecial {
		tokens = model.WithBOS(tokens)
	}
	reply := wire.Object{"tokens": append([]engine.Token{}, tokens...), "count": len(tokens)}
	if body.WithPieces {
		reply["tokens"] = withPieces(model.Vocab(), tokens)
	}
	return wire.Reply(w, reply)
}

type spelledToken struct {
	ID engine.Token `json:"id"`
	// Piece is a string, or the bytes of a token that is part of a character.
	Piece any `json:"piece"`
}

func withPieces(vocab *engine.Vocab, tokens []engine.Token) []spelledToken {
	out := make([]spelledToken, len(tokens))
	for i, token := range tokens {
		piece := vocab.Piece(token)
		out[i] = spelledToken{token, piece}
		if !utf8.ValidString(piece) {
			out[i].Piece = infer.Bytes(piece)
		}
	}
	return out
}

// Detokenize serves POST /detokenize.
func (a API) Detokenize(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		named
		Tokens []engine.Token `json:"tokens"`
	}
	model, err := a.open(r, &body)
	if err != nil {
		return err
	}
	defer model.Release()
	input := infer.Input{Value: body.Tokens}
	if _, err := model.Tokens("tokens", input); err != nil {
		return err
	}
	return wire.Reply(w, wire.Object{"content": model.Spell(input)})
}

// ApplyTemplate serves POST /apply-template.
func (a API) ApplyTemplate(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		named
		openai.Chat
	}
	model, err := a.open(r, &body)
	if err != nil {
		return err
	}
	defer model.Release()
	conversation, err := body.Conversation()
	if err != nil {
		return err
	}
	rendered, prompt, err := model.Render(r.Context(), *conversation)
	if err != nil {
		return err
	}
	return wire.Reply(w, wire.Object{"prompt": rendered.Text(), "tokens": prompt.Tokens})
}
