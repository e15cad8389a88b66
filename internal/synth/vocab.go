package synth

import (
	"strings"
	"unicode"
)

// Token types, as GGUF numbers them.
const (
	normalToken      = 1
	controlToken     = 3
	userDefinedToken = 4
)

// chatTemplate is ChatML, with tools listed as JSON and called in <tool_call> tags.
const chatTemplate = `
{%- if tools -%}
	{{- '<|im_start|>system\nCall a tool with <tool_call>\n{"name": ..., "arguments": ...}\n</tool_call>\n' -}}
	{%- for tool in tools -%}{{- tool | tojson -}}{{- '\n' -}}{%- endfor -%}
	{{- '<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
	{{- '<|im_start|>' + message.role + '\n' -}}
	{%- if message.content -%}{{- message.content -}}{%- endif -%}
	{%- if message.tool_calls -%}
		{%- for call in message.tool_calls -%}
			{{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
			{{- call.function.arguments | tojson -}}
			{{- '}\n</tool_call>' -}}
		{%- endfor -%}
	{%- endif -%}
	{{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}`

// merges are in the byte alphabet, in which Ġ is a space and Ċ a newline.
var merges = []string{
	"Ġ t", "h e", "i n", "e r", "o n", "r e", "Ġ a", "Ġt he", "e n", "a t", "o r", "e s", "Ġ s",
	"n d", "Ġa nd", "in g", "Ġ o", "Ġo f", "i s", "i t", "Ġt o", "l l", "Ġ w", "Ġ Ġ", "Ċ Ċ",
}

// vocabulary is a byte-level BPE in which token b is the byte b.
type vocabulary struct {
	tokens   []string
	types    []int32
	bos, eos int
}

func newVocabulary() *vocabulary {
	v := new(vocabulary)
	// The alphabet spells a byte as itself if that is visible, and else with the next letter from U+0100 on.
	standIn := rune(0x100)
	for letter := range rune(256) {
		if letter == ' ' || !unicode.IsPrint(letter) {
			letter, standIn = standIn, standIn+1
		}
		v.add(normalToken, string(letter))
	}
	for _, merge := range merges {
		v.add(normalToken, strings.ReplaceAll(merge, " ", ""))
	}
	v.bos = v.add(controlToken, "<|endoftext|>")
	v.add(controlToken, "<|im_start|>")
	v.eos = v.add(controlToken, "<|im_end|>")
	for _, tag := range []string{"<think>", "</think>", "<tool_call>", "</tool_call>"} {
		v.add(userDefinedToken, tag)
	}
	return v
}

func (v *vocabulary) add(typ int32, text string) (id int) {
	v.tokens, v.types = append(v.tokens, text), append(v.types, typ)
	return len(v.tokens) - 1
}

func (v *vocabulary) describe(m *Model) {
	m.set("tokenizer.ggml.model", "gpt2")
	m.set("tokenizer.ggml.pre", "qwen2")
	m.set("tokenizer.ggml.tokens", v.tokens)
	m.set("tokenizer.ggml.token_type", v.types)
	m.set("tokenizer.ggml.merges", merges)
	m.set("tokenizer.ggml.bos_token_id", v.bos)
	m.set("tokenizer.ggml.eos_token_id", v.eos)
	m.set("tokenizer.ggml.add_bos_token", false)
	m.set("tokenizer.chat_template", strings.TrimSpace(chatTemplate))
}
