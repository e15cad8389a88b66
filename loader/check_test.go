package loader_test

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"sluice/internal/gguf"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
	"sluice/loader"
)

func allDrafts(t testing.TB) map[synth.Kind]*draft {
	drafts := map[synth.Kind]*draft{}
	for _, kind := range synth.Kinds() {
		drafts[kind] = readDraft(t, synthtest.Path(t, kind))
	}
	return drafts
}

func inspect(t testing.TB, d *draft) error {
	_, err := loader.Inspect("model.gguf", bytes.NewReader(d.bytes(t, false)))
	return err
}

const vocabularySize = 288

func TestChecksRefuse(t *testing.T) {
	drafts := allDrafts(t)
	for kind, cases := range map[synth.Kind]map[string][]edit{
		synth.Mixed: {
			"architecture is missing":         {{"general.architecture", 1}},
			"block_count is missing":          {{".block_count", nil}},
			"block_count is 0":                {{".block_count", 0}},
			"block_count is 513":              {{".block_count", 513}},
			"but qwen3moe.block_count is 3":   {{".block_count", 3}},
			"has type int64":                  {{".context_length", int64(8)}},
			"expert_count is 513":             {{".expert_count", 513}},
			"but qwen3moe.expert_count is 32": {{".expert_count", 32}},
			"expert_used_count is 17":         {{".expert_used_count", 17}},
			"expert_used_count is 0":          {{".expert_used_count", nil}},
			"so many groups":                  {{".expert_group_count", 3}},
			"must be from 1 to 3":             {{".expert_group_count", 4}, {".expert_group_used_count", 4}},
			"expert_gating_func is 9":         {{".expert_gating_func", 9}},
			"needs at least 5 layers":         {{".nextn_predict_layers", 4}},
			"head_count is missing or 0":      {{".attention.head_count", 0}},
			"no multiple of its 3":            {{".attention.head_count_kv", 3}},
			"has type []float32":              {{".attention.head_count", []float32{4, 4, 4, 4}}},
			"3 entries for 4 layers":          {{".attention.head_count", []int32{4, 4, 4}}},
			"negative entry":                  {{".attention.head_count", []int32{4, 4, -4, 4}}},
			`"blk.2.attn_k.weight" has shape`: {{".attention.head_count_kv", []int32{2, 2, 4, 2}}},
			"length 64 and values 32":         {{".attention.value_length", 32}},
			"dimension_count is 32":           {{".rope.dimension_count", 32}},
			`type is "dynamic"`:               {{".rope.scaling.type", "dynamic"}},
			"epsilon cannot be -1":            {{".attention.layer_norm_rms_epsilon", float32(-1)}},
			"freq_base cannot be NaN":         {{".rope.freq_base", float32(math.NaN())}},
			"output_labels has type":          {{".classifier.output_labels", []int32{1}}},
			"must be F32":                     {{"blk.0.attn_q_norm.weight", gguf.F16}},
			"cannot use weights":              {{"blk.0.ffn_up_exps.weight", gguf.Q8K}},
			"has shape [256 4096]":            {{"blk.0.ffn_up_exps.weight", []int64{256, 4096}}},
			"width of 256 and 289 tokens":     {token(vocabularySize, "more"), {"tokenizer.ggml.token_type", nil}},
			"graph has room for":              append(manyExperts(256), edit{".expert_used_count", 200}),
		},
		synth.Dense: {
			"names no tokenizer":            {{"tokenizer.ggml.model", "none"}},
			"tokens has type string":        {{"tokenizer.ggml.tokens", "a"}},
			"has 0 tokens":                  {{"tokenizer.ggml.tokens", nil}},
			"has 2 tokens":                  {{"tokenizer.ggml.tokens", []string{"a", "b"}}},
			"merges has type []int32":       {{"tokenizer.ggml.merges", []int32{1}}},
			"token_type has type []uint8":   {{"tokenizer.ggml.token_type", make([]uint8, vocabularySize)}},
			"token_type has 5 entries":      {{"tokenizer.ggml.token_type", make([]int32, 5)}},
			"scores has 0 entries":          {{"tokenizer.ggml.scores", []float32{}}},
			"eos_token_id is 288":           {{"tokenizer.ggml.eos_token_id", vocabularySize}},
			`tokens 97 and 98 are both "a"`: {token(98, "a")},
			`tokens 97 and 99 are both "a"`: {token(99, "a\x00b")},
			`both "[EMPTY_1]"`:              {token(1, ""), token(2, "[EMPTY_1]")},
			"5000 bytes":                    {token(1, strings.Repeat("x", 5000))},
			"no token for the byte <0x00>":  {{"tokenizer.ggml.model", "llama"}},
			"no token for a newline":        {{"tokenizer.ggml.model", "rwkv"}},
			"is a byte token":               {{"tokenizer.ggml.model", "bert"}, {"tokenizer.ggml.token_type", slices.Repeat([]int32{6}, vocabularySize)}},
			"32 or 40 layers":               {becomes("baichuan")},
			"not aligned to 32":             {{"general.alignment", 1}},
			"four lengths":                  {becomes("qwen2vl"), {".rope.dimension_sections", make([]int32, 4)}},
			"token_shift_count must be 1":   {becomes("arwkv7")},
			"twice the embedding":           {becomes("mamba"), {".ssm.inner_size", 256}},
			"expert_count is missing or 0":  {becomes("glm4moe")},
		},
		synth.GPTOSS: {
			"sliding_window is missing or 0": {{".attention.sliding_window", 0}},
			"must be F32":                    {{"blk.0.ffn_up_exps.bias", gguf.BF16}},
		},
		synth.Hybrid: {
			"group_count is missing or 0": {{".ssm.group_count", 0}},
			"must be a matrix":            {{"blk.0.ssm_conv1d.weight", []int64{4, 256, 2}}},
			"4 heads in 3 groups":         {{".ssm.group_count", 3}},
			"inner_size is 64":            {{".ssm.inner_size", 64}},
			"dimension_count is 15":       {{".rope.dimension_count", 15}},
			"needs at least 4 layers":     {{".block_count", 3}},
		},
	} {
		for reason, edits := range cases {
			expectError(t, inspect(t, drafts[kind].with(edits...)), "model.gguf: ", reason, "download it again")
		}
	}
}

func manyExperts(count int) []edit {
	return []edit{{".expert_count", count}, {"", func(d *draft) {
		for i, tensor := range d.tensors {
			if len(tensor.Shape) == 3 {
				d.tensors[i].Shape = []int64{tensor.Shape[0], tensor.Shape[1], int64(count)}
			}
		}
	}}}
}

// These are odd, but llama.cpp runs them.
func TestChecksAllow(t *testing.T) {
	d := readDraft(t, synthtest.Path(t, synth.Hybrid))
	sentencePiece := []edit{{"tokenizer.ggml.model", "llama"}, token(9, "\t")}
	for b := range 256 {
		if b != '\t' {
			sentencePiece = append(sentencePiece, token(b, fmt.Sprintf("<0x%02X>", b)))
		}
	}
	for name, edits := range map[string][]edit{
		"no padding token":          {{"tokenizer.ggml.padding_token_id", uint32(math.MaxUint32)}},
		"BPE without every byte":    {token(4, "other")},
		"empty tokens":              {token(4, ""), token(5, "")},
		"a byte spelled as itself":  sentencePiece,
		"one group of experts":      {{".expert_group_count", 1}},
		"no keys in some layers":    {{".attention.head_count_kv", []int32{0, 0, 0, 2}}},
		"a gate vector in BF16":     {{"blk.0.ffn_gate_inp_shexp.weight", gguf.BF16}},
		"latent attention":          {becomes("deepseek2"), {".attention.key_length", 576}, {".attention.value_length", 512}},
		"a single file with splits": {{"split.count", uint16(0)}, {"split.no", uint16(0)}},
	} {
		if err := inspect(t, d.with(edits...)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzInspect(f *testing.F) {
	for _, d := range allDrafts(f) {
		f.Add(d.with(edit{"tokenizer.chat_template", nil}).bytes(f, false))
	}
	f.Fuzz(func(t *testing.T, header []byte) {
		m, err := loader.Inspect("model.gguf", bytes.NewReader(header))
		if err != nil {
			expectError(t, err, "model.gguf: ")
			return
		}
		for _, layer := range m.ExpertLayers() {
			for _, tensor := range layer.Tensors {
				if tensor.Offset <= 0 || tensor.Size <= 0 || tensor.Size%int64(layer.Experts) != 0 {
					t.Errorf("%d experts in %+v of %s", layer.Experts, tensor, m.Quantization())
				}
			}
		}
	})
}
