package convert

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	ct "sluice/internal/convert/converttest"
	"sluice/internal/gguf"
	"sluice/loader"
)

func sourceOf(files map[string][]byte) Source {
	return func(name string) (*io.SectionReader, error) {
		data, found := files[name]
		if !found {
			return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
		}
		return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), nil
	}
}

type converted struct {
	*gguf.Header
	data []byte
}

func mustConvert(t *testing.T, files map[string][]byte, quant string) converted {
	t.Helper()
	plan, err := NewPlan(sourceOf(files), "tiny", quant)
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	if err := plan.Write(t.Context(), &file, func(int64) {}); err != nil {
		t.Fatal(err)
	}
	if int64(file.Len()) != plan.Size || !bytes.HasPrefix(file.Bytes(), plan.Header) {
		t.Fatalf("wrote %d bytes for a plan of %d, or another header", file.Len(), plan.Size)
	}
	if _, err := loader.Inspect("tiny", bytes.NewReader(plan.Header)); err != nil {
		t.Fatal(err)
	}
	header, _ := gguf.Read(bytes.NewReader(file.Bytes()))
	return converted{header, file.Bytes()}
}

func (c converted) tensor(name string) gguf.Tensor {
	return c.Tensors[slices.IndexFunc(c.Tensors, func(t gguf.Tensor) bool { return t.Name == name })]
}

func (c converted) floats(name string) []float32 {
	values := make([]float32, c.tensor(name).Weights())
	dtypes[c.tensor(name).Type.String()].decode(values, c.data[c.tensor(name).Offset:])
	return values
}

func (c converted) text(key string) string {
	text, _ := c.Meta[key].Text(0)
	return text
}

func (c converted) number(key string, i int) int {
	if n, ok := c.Meta[key].Uint(i); ok {
		return int(n)
	}
	return -1
}

func TestShardsDoNotChangeTheFile(t *testing.T) {
	for modelType := range families {
		whole, sharded := mustConvert(t, ct.New(modelType).Files(1), "q8_0"), mustConvert(t, ct.New(modelType).Files(3), "Q8_0")
		if !bytes.Equal(whole.data, sharded.data) {
			t.Errorf("%s differs when sharded", modelType)
		}
	}
}

func TestQueriesAreInterleavedOnlyForLlamaRope(t *testing.T) {
	// Row 1 of the second head comes from the start of that head's second half.
	for modelType, fromRow := range map[string]int{"llama": 48, "granitemoe": 48, "qwen2": 33, "olmoe": 33} {
		c := ct.New(modelType)
		got := mustConvert(t, c.Files(1), "F16").floats("blk.0.attn_q.weight")[33*ct.Width:][:ct.Width]
		if !slices.Equal(got, c.Weights("model.layers.0.self_attn.q_proj.weight")[fromRow*ct.Width:][:ct.Width]) {
			t.Errorf("%s: row 33 is not row %d of the checkpoint", modelType, fromRow)
		}
	}
}

func TestExpertsLandInOrder(t *testing.T) {
	const size = ct.Hidden * ct.Width
	granite, qwen := ct.New("granitemoe"), ct.New("qwen3_moe")
	fused := granite.Weights("model.layers.0.block_sparse_moe.input_linear.weight")
	split, stacked := mustConvert(t, granite.Files(1), "F32"), mustConvert(t, qwen.Files(2), "F32")
	for e := range ct.Experts {
		for half, part := range []string{"gate", "up"} {
			name := "blk.0.ffn_" + part + "_exps.weight"
			if !slices.Equal(split.floats(name)[e*size:][:size], fused[(2*e+half)*size:][:size]) {
				t.Errorf("granitemoe: expert %d has the wrong %s", e, part)
			}
			if !slices.Equal(stacked.floats(name)[e*size:][:size], qwen.Weights(fmt.Sprintf("model.layers.0.mlp.experts.%d.%s_proj.weight", e, part))) {
				t.Errorf("qwen3_moe: expert %d has the wrong %s", e, part)
			}
		}
	}
}

func TestTypes(t *testing.T) {
	c := ct.New("granitemoe")
	c.Config["intermediate_size"] = 20
	c.Shapes["model.layers.0.block_sparse_moe.input_linear.weight"][1] = 40
	c.Shapes["model.layers.0.block_sparse_moe.output_linear.weight"][2] = 20
	file := mustConvert(t, c.Files(1), DefaultQuant)
	for name, want := range map[string]gguf.Type{
		"token_embd": gguf.Q8_0, "blk.0.ffn_up_exps": gguf.Q8_0, "output_norm": gguf.F32,
		"blk.0.ffn_gate_inp": gguf.F32, "blk.0.ffn_down_exps": gguf.F16,
	} {
		if got := file.tensor(name + ".weight").Type; got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	want := gguf.AppendQ8_0(nil, c.Weights("model.embed_tokens.weight"))
	if !bytes.HasPrefix(file.data[file.tensor("token_embd.weight").Offset:], want) {
		t.Error("the embeddings have other bytes")
	}
}

func TestHalfPrecisionDecodes(t *testing.T) {
	for name, raw := range map[string][]byte{"BF16": {0xc0, 0x3f, 0x00, 0xc0}, "F16": {0x00, 0x3e, 0x00, 0xc0}} {
		got := make([]float32, 2)
		if dtypes[name].decode(got, raw); !slices.Equal(got, []float32{1.5, -2}) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestLlama3RopeScaling(t *testing.T) {
	c := ct.New("llama")
	c.Config["rope_parameters"] = ct.Object{
		"rope_type": "llama3", "rope_theta": 500000, "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
		"original_max_position_embeddings": 8192,
	}
	got := mustConvert(t, c.Files(1), "F32").floats("rope_freqs.weight")
	if got[7] != 1 || math.Abs(float64(got[8])-2.6945) > 1e-3 || got[9] != 8 {
		t.Errorf("got %v", got)
	}
}

func TestVocabulary(t *testing.T) {
	c := ct.New("qwen3")
	c.Tokenizer["post_processor"] = ct.Object{"processors": []ct.Object{{"single": []ct.Object{{"SpecialToken": ct.Object{}}}}}}
	c.TokenizerConfig["bos_token"] = ct.Object{"content": "<think>"}
	c.TokenizerConfig["chat_template"] = []ct.Object{{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}}
	files := c.Files(1)
	files["generation_config.json"] = []byte(`{"eos_token_id": [9999, 257, 10]}`)
	file := mustConvert(t, files, "F32")
	for key, want := range map[string]int{"eos_token_id": 257, "eot_token_id": 10, "eom_token_id": -1, "bos_token_id": 258, "add_bos_token": 1} {
		if got := file.number("tokenizer.ggml."+key, 0); got != want {
			t.Errorf("%s is %d, want %d", key, got, want)
		}
	}
	for id, want := range map[int]int32{256: normalToken, 257: controlToken, 258: userDefinedToken, ct.Vocabulary - 1: unusedToken} {
		if got := file.number("tokenizer.ggml.token_type", id); got != int(want) {
			t.Errorf("token %d has type %d, want %d", id, got, want)
		}
	}
	if file.text("tokenizer.ggml.merges") != "a b" || file.text("tokenizer.chat_template") != "plain" || file.text("tokenizer.chat_template.tool_use") != "tools" {
		t.Error("the merges or the templates are wrong")
	}
	files["chat_template.jinja"] = []byte("from the file")
	if got := mustConvert(t, files, "F32").text("tokenizer.chat_template"); got != "from the file" {
		t.Errorf("the template is %q", got)
	}
}

func TestPreTokenizers(t *testing.T) {
	split := func(digits string) []ct.Object {
		return []ct.Object{
			{"type": "Split", "behavior": "Isolated", "pattern": ct.Object{"Regex": wordsPattern + digits + restPattern}},
			{"type": "ByteLevel", "use_regex": false},
		}
	}
	for want, steps := range map[string][]ct.Object{
		"gpt-2":  {{"type": "ByteLevel", "use_regex": true}},
		"smollm": {{"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}},
		"qwen2":  split(`\p{N}`), "llama-bpe": split(`\p{N}{1,3}`),
	} {
		c := ct.New("llama")
		c.Tokenizer["pre_tokenizer"] = ct.Object{"type": "Sequence", "pretokenizers": steps}
		if got := mustConvert(t, c.Files(1), "F32").text("tokenizer.ggml.pre"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func wantRefusal(t *testing.T, files map[string][]byte, quant, want string) {
	t.Helper()
	if _, err := NewPlan(sourceOf(files), "tiny", quant); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestUnsupportedModelsAreRefused(t *testing.T) {
	for want, change := range map[string]func(*ct.Checkpoint){
		`"gpt2" is none of`:        func(c *ct.Checkpoint) { c.Config["model_type"] = "gpt2" },
		"already quantized":        func(c *ct.Checkpoint) { c.Config["quantization_config"] = ct.Object{} },
		"num_attention_heads is 0": func(c *ct.Checkpoint) { c.Config["num_attention_heads"] = 0 },
		`"yarn"`:                   func(c *ct.Checkpoint) { c.Config["rope_scaling"] = ct.Object{"type": "yarn"} },
		"norm_topk_prob":           func(c *ct.Checkpoint) { c.Config["norm_topk_prob"] = false },
		"model.layers.1.":          func(c *ct.Checkpoint) { c.Config["num_hidden_layers"] = maxCount },
		"calls for [300 64]":       func(c *ct.Checkpoint) { c.Config["vocab_size"] = 300 },
		"has no place":             func(c *ct.Checkpoint) { c.Shapes["model.layers.0.self_attn.q_proj.bias"] = []int{ct.Width} },
		"SentencePiece":            func(c *ct.Checkpoint) { c.Tokenizer["model"].(ct.Object)["byte_fallback"] = true },
		"`Metaspace`":              func(c *ct.Checkpoint) { c.Tokenizer["pre_tokenizer"] = ct.Object{"type": "Metaspace"} },
		"has the id 999":           func(c *ct.Checkpoint) { c.Tokenizer["added_tokens"] = []ct.Object{{"id": 999}} },
		"no eos_token":             func(c *ct.Checkpoint) { c.TokenizerConfig["eos_token"] = nil },
	} {
		c := ct.New("qwen3_moe")
		change(c)
		wantRefusal(t, c.Files(1), DefaultQuant, want)
	}
	wantRefusal(t, ct.New("llama").Files(1), "Q4_K_M", "not to Q4_K_M")
}

func TestDamagedFilesAreRefused(t *testing.T) {
	whole := ct.New("llama").Files(1)
	for want, damage := range map[string]map[string][]byte{
		"cut short":              {singleFile: whole[singleFile][:len(whole[singleFile])-1]},
		"not a safetensors file": {singleFile: []byte("<!doctype html>")},
		`the type "I32"`:         {singleFile: bytes.Replace(whole[singleFile], []byte("F32"), []byte("I32"), 1)},
		"unsafe name":            {indexFile: []byte(`{"weight_map": {"x": "../model.safetensors"}}`)},
		"absent.safetensors":     {indexFile: []byte(`{"weight_map": {"x": "absent.safetensors"}}`)},
		"tokenizer.json":         {"tokenizer.json": []byte("{")},
	} {
		files := maps.Clone(whole)
		maps.Copy(files, damage)
		wantRefusal(t, files, DefaultQuant, want)
	}
}

// A plan that is accepted must be one that can be written.
func FuzzPlan(f *testing.F) {
	whole := ct.New("granitemoe").Files(1)
	weights := whole[singleFile][8+binary.LittleEndian.Uint64(whole[singleFile]):]
	f.Add(whole["config.json"], whole[singleFile][8:len(whole[singleFile])-len(weights)], whole["tokenizer_config.json"])
	f.Fuzz(func(t *testing.T, config, header, tokenizerConfig []byte) {
		files := maps.Clone(whole)
		files["config.json"], files["tokenizer_config.json"] = config, tokenizerConfig
		files[singleFile] = slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, weights)
		if plan, err := NewPlan(sourceOf(files), "tiny", DefaultQuant); err == nil {
			if err := plan.Write(t.Context(), io.Discard, func(int64) {}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
