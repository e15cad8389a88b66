package engine

import "sluice/internal/llama"

// grammarIndex finds the tokens that a grammar allows without offering it the whole vocabulary, which
// takes longer than computing a token: a token is offered only if its first byte alone would do.
type grammarIndex struct {
	// byFirstByte lists the ordinary tokens, and single has the token that is just that byte, or -1.
	byFirstByte [256][]Token
	single      [256]Token
	// always lists tokens that a grammar may allow whatever their bytes.
	always []Token
	built  bool
	buffer []Token
}

func (x *grammarIndex) build(vocab *llama.Vocab) {
	for b := range x.single {
		x.single[b] = -1
	}
	for t := range Token(vocab.Size()) {
		piece := vocab.Piece(t)
		if piece == "" || vocab.Is(t, llama.Control|llama.Ending) {
			x.always = append(x.always, t)
			continue
		}
		x.byFirstByte[piece[0]] = append(x.byFirstByte[piece[0]], t)
		if len(piece) == 1 {
			x.single[piece[0]] = t
		}
	}
	x.built = true
}

// allowed is valid until the next call.
func (x *grammarIndex) allowed(vocab *llama.Vocab, grammar *llama.Grammar) []Token {
	if !x.built {
		x.build(vocab)
	}
	x.buffer = x.buffer[:0]
	var open [256]bool
	for b, t := range x.single {
		if open[b] = t < 0; t >= 0 {
			x.buffer = append(x.buffer, t)
		}
	}
	for _, t := range grammar.Filter(x.buffer) {
		open[vocab.Piece(t)[0]] = true
	}
	x.buffer = append(x.buffer[:0], x.always...)
	for b, tokens := range x.byFirstByte {
		if open[b] {
			x.buffer = append(x.buffer, tokens...)
		}
	}
	if allowed := grammar.Filter(x.buffer); len(allowed) > 0 {
		return allowed
	}
	// A grammar may also name tokens by number.
	x.buffer = x.buffer[:0]
	for t := range Token(vocab.Size()) {
		x.buffer = append(x.buffer, t)
	}
	return grammar.Filter(x.buffer)
}
