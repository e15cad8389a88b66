package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sluice/internal/gguf"
)

// llama.cpp's token types.
const (
	normalToken      int32 = 1
	controlToken     int32 = 3
	userDefinedToken int32 = 4
	unusedToken      int32 = 5
)

// The two halves of the pattern that Llama 3 and Qwen share. They differ in the digits between.
const (
	wordsPattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|`
	restPattern  = `| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// preTokenizers gives llama.cpp's name for each way of splitting text, as step.describe spells it.
// llama.cpp has the patterns compiled in, so one that is not here cannot be expressed.
var preTokenizers = map[string]string{
	"words":        "gpt-2",
	"digits words": "smollm",
	wordsPattern + `\p{N}` + restPattern + " bytes":      "qwen2",
	wordsPattern + `\p{N}{1,3}` + restPattern + " bytes": "llama-bpe",
}

// tokenizer is tokenizer.json.
type tokenizer struct {
	Added []struct {
		ID      int64
		Content string
		Special bool
	} `json:"added_tokens"`
	Normalizer step
	Pre        step `json:"pre_tokenizer"`
	Post       step `json:"post_processor"`
	Model      struct {
		Type         string
		ByteFallback bool `json:"byte_fallback"`
		Vocab        map[string]int64
		Merges       []merge
	}
}

// merge is written as "a b" or, in newer files, as ["a", "b"].
type merge string

func (m *merge) UnmarshalJSON(data []byte) error {
	var pair [2]string
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(m))
	}
	err := json.Unmarshal(data, &pair)
	*m = merge(pair[0] + " " + pair[1])
	return err
}

// step is a stage of the tokenizer's pipeline, or a sequence of them.
type step struct {
	Type                      string
	Pretokenizers, Processors []step
	Pattern                   struct{ Regex string }
	Behavior                  string
	UseRegex                  *bool `json:"use_regex"`
	AddPrefixSpace            bool  `json:"add_prefix_space"`
	IndividualDigits          bool  `json:"individual_digits"`
	Single                    []map[string]json.RawMessage
}

func (s step) describe() string {
	switch {
	case s.Type == "Sequence":
		var parts []string
		for _, inner := range s.Pretokenizers {
			parts = append(parts, inner.describe())
		}
		return strings.Join(parts, " ")
	case s.Type == "Split" && s.Behavior == "Isolated":
		return s.Pattern.Regex
	case s.Type == "Digits" && s.IndividualDigits:
		return "digits"
	case s.Type != "ByteLevel" || s.AddPrefixSpace:
		return s.Type
	case s.UseRegex == nil || *s.UseRegex:
		return "words"
	}
	return "bytes"
}

// prependsToken reports whether a post-processor puts a special token before the text.
func (s step) prependsToken() bool {
	return len(s.Single) > 0 && s.Single[0]["SpecialToken"] != nil || slices.ContainsFunc(s.Processors, step.prependsToken)
}

// tokenizerMetadata describes a vocabulary of exactly size tokens, the rows of the embeddings.
func tokenizerMetadata(source Source, size int64) ([]gguf.KV, error) {
	var t tokenizer
	if err := source.readJSON("tokenizer.json", &t); err != nil {
		return nil, err
	}
	pre, err := t.preTokenizer()
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json: %w", err)
	}
	tokens, types, err := t.vocabulary(size)
	if err != nil {
		return nil, fmt.Errorf("tokenizer.json: %w", err)
	}
	merges := make([]string, len(t.Model.Merges))
	for i, m := range t.Model.Merges {
		merges[i] = string(m)
	}
	chat, err := chatMetadata(source, tokens)
	return append([]gguf.KV{
		{Key: "tokenizer.ggml.model", Value: "gpt2"},
		{Key: "tokenizer.ggml.pre", Value: pre},
		{Key: "tokenizer.ggml.tokens", Value: tokens},
		{Key: "tokenizer.ggml.token_type", Value: types},
		{Key: "tokenizer.ggml.merges", Value: merges},
		{Key: "tokenizer.ggml.add_bos_token", Value: t.Post.prependsToken()},
	}, chat...), err
}

func (t *tokenizer) preTokenizer() (string, error) {
	pre, known := preTokenizers[t.Pre.describe()]
	switch {
	case t.Model.Type != "BPE" || t.Model.ByteFallback:
		return "", errors.New("only byte-level BPE is converted, and not SentencePiece")
	case t.Normalizer.Type != "" && t.Normalizer.Type != "NFC":
		return "", fmt.Errorf("the normalizer %q is not supported", t.Normalizer.Type)
	case !known:
		return "", fmt.Errorf("the pre-tokenizer %#q is not supported", t.Pre.describe())
	}
	return pre, nil
}

func (t *tokenizer) vocabulary(size int64) (tokens []string, types []int32, err error) {
	tokens, types = make([]string, size), make([]int32, size)
	set := func(id int64, text string, kind int32) {
		if id < 0 || id >= size {
			err = fmt.Errorf("token %q has the id %d, and the model has %d tokens", text, id, size)
			return
		}
		tokens[id], types[id] = text, kind
	}
	for text, id := range t.Model.Vocab {
		set(id, text, normalToken)
	}
	for _, added := range t.Added {
		if added.Special {
			set(added.ID, added.Content, controlToken)
		} else {
			set(added.ID, added.Content, userDefinedToken)
		}
	}
	// Embeddings are often padded beyond the tokenizer, and llama.cpp wants a distinct text for each row.
	for id, text := range tokens {
		if text == "" {
			set(int64(id), fmt.Sprintf("[PAD%d]", id), unusedToken)
		}
	}
	return tokens, types, err
}
