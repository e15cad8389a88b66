package loader

import (
	"errors"
	"fmt"
	"math"
	"strings"
)

const (
	tokensKey = "tokenizer.ggml.tokens"
	typesKey  = "tokenizer.ggml.token_type"
	scoresKey = "tokenizer.ggml.scores"

	maxTokens = 1 << 22
	// Decoding a token can take llama.cpp the square of its length.
	maxTokenLength = 4096
	byteTokenType  = 6
)

// fewestTokens covers the ids that each sort of tokenizer assumes for its special tokens, unchecked.
var fewestTokens = map[string]int{"gpt2": 12, "bert": 104, "llama": 3, "t5": 3, "plamo2": 4}

func (m *Model) checkVocabulary() error {
	tokenizer, _ := m.Text("tokenizer.ggml.model")
	if tokenizer == "" || tokenizer == "none" || tokenizer == "no_vocab" {
		return errors.New("tokenizer.ggml.model names no tokenizer, so the model cannot read text")
	}
	if err := errors.Join(
		m.expect(tokensKey, "[]string"),
		m.expect(typesKey, "[]int32", "[]uint32"),
		m.expect(scoresKey, "[]float32", "[]int32"),
		m.expect("tokenizer.ggml.merges", "[]string"),
		m.expect("tokenizer.ggml.precompiled_charsmap", "[]uint8", "[]int8"),
	); err != nil {
		return err
	}
	size := m.Len(tokensKey)
	if fewest := max(1, fewestTokens[tokenizer]); size < fewest || size > maxTokens {
		return fmt.Errorf("%s has %d tokens and must have from %d to %d", tokensKey, size, fewest, maxTokens)
	}
	for _, key := range []string{typesKey, scoresKey} {
		if value, set := m.meta[key]; set && value.Len() < size {
			return fmt.Errorf("%s has %d entries for %d tokens", key, value.Len(), size)
		}
	}
	// llama.cpp swaps a bad id for a default, and replies would then start or end on an arbitrary token.
	for _, key := range []string{"tokenizer.ggml.bos_token_id", "tokenizer.ggml.eos_token_id"} {
		if id, _ := m.Uint(key); id >= uint64(size) && id != math.MaxUint32 {
			return fmt.Errorf("%s is %d, but there are %d tokens", key, id, size)
		}
	}
	ids, err := m.indexTokens()
	if err != nil {
		return err
	}
	return m.checkByteTokens(tokenizer, ids)
}

// indexTokens returns each token's id by the text that llama.cpp knows it by, which must be unique.
func (m *Model) indexTokens() (map[string]int32, error) {
	tokens := m.meta[tokensKey]
	ids := make(map[string]int32, tokens.Len())
	for id := range tokens.Len() {
		text, _ := tokens.Text(id)
		if len(text) > maxTokenLength {
			return nil, fmt.Errorf("token %d has %d bytes, more than %d", id, len(text), maxTokenLength)
		}
		if text, _, _ = strings.Cut(text, "\x00"); text == "" {
			text = fmt.Sprintf("[EMPTY_%d]", id)
		}
		if first, seen := ids[text]; seen {
			return nil, fmt.Errorf("tokens %d and %d are both %.40q", first, id, text)
		}
		ids[text] = int32(id)
	}
	return ids, nil
}

func (m *Model) checkByteTokens(tokenizer string, ids map[string]int32) error {
	has := func(text string) bool {
		_, found := ids[text]
		return found
	}
	switch tokenizer {
	case "llama": // SentencePiece spells unknown text in bytes, and throws in mid-request if one is missing
		for b := range 256 {
			if !has(fmt.Sprintf("<0x%02X>", b)) && !has(string([]byte{byte(b)})) {
				return fmt.Errorf("the SentencePiece vocabulary has no token for the byte <0x%02X>", b)
			}
		}
	case "bert":
		types := m.meta[typesKey]
		for id := range types.Len() {
			if typ, _ := types.Uint(id); typ == byteTokenType {
				return fmt.Errorf("token %d is a byte token, which a WordPiece vocabulary cannot have", id)
			}
		}
	case "rwkv":
		if !has(`\n`) && !has("\n") {
			return errors.New("the RWKV vocabulary has no token for a newline")
		}
	}
	return nil
}
