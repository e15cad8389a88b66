package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"sluice/internal/gguf"
)

// tokenizerConfig is tokenizer_config.json.
type tokenizerConfig struct {
	BOS       tokenText `json:"bos_token"`
	EOS       tokenText `json:"eos_token"`
	Unknown   tokenText `json:"unk_token"`
	Padding   tokenText `json:"pad_token"`
	Templates templates `json:"chat_template"`
}

// tokenText is written as a string, or as an object with its content.
type tokenText struct{ Content string }

func (t *tokenText) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*struct{ Content string })(t))
	}
	return json.Unmarshal(data, &t.Content)
}

// templates is written as one template, or as a list of named ones.
type templates map[string]string

func (t *templates) UnmarshalJSON(data []byte) error {
	list := []struct{ Name, Template string }{{Name: "default"}}
	var into any = &list[0].Template
	if data[0] == '[' {
		into = &list
	}
	err := json.Unmarshal(data, into)
	*t = templates{}
	for _, entry := range list {
		(*t)[entry.Name] = entry.Template
	}
	return err
}

// tokenIDs is written as one id, or as a list.
type tokenIDs []int

func (t *tokenIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int)(t))
}

// chatMetadata names the special tokens and the chat template.
func chatMetadata(source Source, tokens []string) ([]gguf.KV, error) {
	var config tokenizerConfig
	var generation struct {
		Ends tokenIDs `json:"eos_token_id"`
	}
	template, err := source.read("chat_template.jinja")
	if err := errors.Join(optional(err), source.readJSON("tokenizer_config.json", &config),
		optional(source.readJSON("generation_config.json", &generation))); err != nil {
		return nil, err
	}
	var meta []gguf.KV
	setID := func(name string, id int) {
		if id >= 0 {
			meta = append(meta, gguf.KV{Key: "tokenizer.ggml." + name + "_token_id", Value: id})
		}
	}
	ends := endTokens(append([]int{slices.Index(tokens, config.EOS.Content)}, generation.Ends...), len(tokens))
	if len(ends) == 0 {
		return nil, errors.New("tokenizer_config.json names no eos_token, so no reply would end")
	}
	// llama.cpp has three keys for tokens that end a reply.
	for i, name := range []string{"eos", "eot", "eom"}[:min(3, len(ends))] {
		setID(name, ends[i])
	}
	// Without a beginning token of its own, llama.cpp would take token 11 for it.
	if bos := slices.Index(tokens, config.BOS.Content); bos >= 0 {
		setID("bos", bos)
	} else {
		setID("bos", ends[len(ends)-1])
	}
	setID("unknown", slices.Index(tokens, config.Unknown.Content))
	setID("padding", slices.Index(tokens, config.Padding.Content))
	if text := cmp.Or(string(template), config.Templates["default"]); text != "" {
		meta = append(meta, gguf.KV{Key: "tokenizer.chat_template", Value: text})
	}
	if text := config.Templates["tool_use"]; text != "" {
		meta = append(meta, gguf.KV{Key: "tokenizer.chat_template.tool_use", Value: text})
	}
	return meta, nil
}

// endTokens keeps the ids that are valid, each once and in order.
func endTokens(ids []int, vocabulary int) (ends []int) {
	for _, id := range ids {
		if id >= 0 && id < vocabulary && !slices.Contains(ends, id) {
			ends = append(ends, id)
		}
	}
	return ends
}
