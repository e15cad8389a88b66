// Package converttest makes tiny transformers checkpoints for tests.
package converttest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
)

// The dimensions of every checkpoint. The tokenizer is a little smaller than the embeddings.
const (
	Vocabulary = 272
	Width      = 64
	Hidden     = 32
	Heads      = 2
	HeadWidth  = Width / Heads
	Experts    = 4
)

// Object is a JSON object.
type Object = map[string]any

// Checkpoint is a model of one layer, open to changes before Files writes it.
type Checkpoint struct {
	Config, Tokenizer, TokenizerConfig Object
	Shapes                             map[string][]int
}

// New returns a checkpoint for one of transformers' model types.
func New(modelType string) *Checkpoint {
	c := &Checkpoint{
		Config: Object{
			"model_type": modelType, "vocab_size": Vocabulary, "max_position_embeddings": 512, "num_hidden_layers": 1,
			"hidden_size": Width, "intermediate_size": Hidden, "num_attention_heads": Heads, "tie_word_embeddings": true,
		},
		Tokenizer: tokenizer(),
		TokenizerConfig: Object{
			"eos_token": "<|end|>", "chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}assistant: ",
		},
		Shapes: map[string][]int{"model.embed_tokens.weight": {Vocabulary, Width}, "model.norm.weight": {Width}},
	}
	c.addAttention(modelType)
	c.addFeedForward(modelType)
	return c
}

func (c *Checkpoint) add(name string, shape ...int) { c.Shapes["model.layers.0."+name] = shape }

func (c *Checkpoint) addAttention(modelType string) {
	c.add("input_layernorm.weight", Width)
	for _, part := range []string{"q", "k", "v", "o"} {
		c.add("self_attn."+part+"_proj.weight", Width, Width)
	}
	for _, part := range []string{"self_attn.q", "self_attn.k"} {
		switch modelType {
		case "qwen2":
			c.add(part+"_proj.bias", Width)
		case "qwen3", "qwen3_moe":
			c.add(part+"_norm.weight", HeadWidth)
		case "olmoe":
			c.add(part+"_norm.weight", Width)
		}
	}
}

func (c *Checkpoint) addFeedForward(modelType string) {
	c.add("post_attention_layernorm.weight", Width)
	network := func(prefix string) {
		c.add(prefix+"gate_proj.weight", Hidden, Width)
		c.add(prefix+"up_proj.weight", Hidden, Width)
		c.add(prefix+"down_proj.weight", Width, Hidden)
	}
	switch modelType {
	case "granitemoe":
		maps.Copy(c.Config, Object{"num_local_experts": Experts, "num_experts_per_tok": 2, "logits_scaling": 6})
		c.add("block_sparse_moe.router.layer.weight", Experts, Width)
		c.add("block_sparse_moe.input_linear.weight", Experts, 2*Hidden, Width)
		c.add("block_sparse_moe.output_linear.weight", Experts, Width, Hidden)
	case "qwen3_moe", "olmoe":
		maps.Copy(c.Config, Object{"num_experts": Experts, "num_experts_per_tok": 2, "norm_topk_prob": modelType != "olmoe"})
		c.add("mlp.gate.weight", Experts, Width)
		for expert := range Experts {
			network(fmt.Sprintf("mlp.experts.%d.", expert))
		}
	default:
		network("mlp.")
	}
}

// tokenizer has the 256 bytes, spelled as GPT-2 spells them, one merge, and two added tokens.
func tokenizer() Object {
	vocabulary, spare := Object{"ab": 256}, rune(256)
	for b := range rune(256) {
		spelling := b
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			spelling, spare = spare, spare+1
		}
		vocabulary[string(spelling)] = b
	}
	return Object{
		"model":         Object{"type": "BPE", "vocab": vocabulary, "merges": [][]string{{"a", "b"}}},
		"pre_tokenizer": Object{"type": "ByteLevel"},
		"added_tokens":  []Object{{"id": 257, "content": "<|end|>", "special": true}, {"id": 258, "content": "<think>"}},
	}
}

// Weights returns a tensor's values, which depend on its name alone and are exact in every type.
func (c *Checkpoint) Weights(name string) []float32 {
	count, seed := 1, fnv.New64()
	for _, length := range c.Shapes[name] {
		count *= length
	}
	seed.Write([]byte(name))
	random, weights := rand.New(rand.NewPCG(seed.Sum64(), 0)), make([]float32, count)
	for i := range weights {
		weights[i] = float32(random.IntN(255)-127) / 256
	}
	return weights
}

// Files returns the checkpoint's files by name, with the tensors dealt out over shards files as F32.
func (c *Checkpoint) Files(shards int) map[string][]byte {
	files := map[string][]byte{
		"config.json": encode(c.Config), "tokenizer.json": encode(c.Tokenizer), "tokenizer_config.json": encode(c.TokenizerConfig),
	}
	names, index := slices.Sorted(maps.Keys(c.Shapes)), Object{}
	for shard := range shards {
		file := "model.safetensors"
		if shards > 1 {
			file = fmt.Sprintf("model-%05d-of-%05d.safetensors", shard+1, shards)
		}
		header, data := Object{"__metadata__": Object{"format": "pt"}}, []byte{}
		for i := shard; i < len(names); i += shards {
			start := len(data)
			data, _ = binary.Append(data, binary.LittleEndian, c.Weights(names[i]))
			header[names[i]] = Object{"dtype": "F32", "shape": c.Shapes[names[i]], "data_offsets": []int{start, len(data)}}
			index[names[i]] = file
		}
		text := encode(header)
		files[file] = slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
	}
	if shards > 1 {
		files["model.safetensors.index.json"] = encode(Object{"weight_map": index})
	}
	return files
}

func encode(value Object) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
