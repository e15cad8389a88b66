package infer

import "sluice/engine"

// impossible stands for the logarithm of 0, which JSON cannot hold. It is the value that OpenAI uses.
const impossible = -9999

// Logprob is a generated token and its rivals, in the shape that OpenAI's and Ollama's APIs share.
type Logprob struct {
	Candidate
	Top []Candidate `json:"top_logprobs"`
}

// Candidate is a token and its log-probability. Bytes is exact even if the token is part of a character.
type Candidate struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

func newLogprob(vocab *engine.Vocab, token engine.Event) Logprob {
	piece := func(t engine.Token) string {
		if token.Finish == engine.FinishEnd && t == token.Token {
			return "" // it adds nothing to the text, which the tokens' bytes must add up to
		}
		return vocab.Piece(t)
	}
	top := make([]Candidate, len(token.Top))
	for i, rival := range token.Top {
		top[i] = newCandidate(piece(rival.Token), rival.Logprob)
	}
	return Logprob{newCandidate(piece(token.Token), token.Logprob), top}
}

func newCandidate(piece string, logprob float32) Candidate {
	if !(logprob > impossible) { // true of NaN too
		logprob = impossible
	}
	return Candidate{Token: piece, Logprob: logprob, Bytes: Bytes(piece)}
}

// Bytes spells text as numbers, which a []byte would not be in JSON.
func Bytes(text string) []int {
	numbers := make([]int, len(text))
	for i := range numbers {
		numbers[i] = int(text[i])
	}
	return numbers
}
