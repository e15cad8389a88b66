package loader

import (
	"slices"
	"strings"
)

// These tables hold what llama.cpp assumes of single architectures. They only add checks:
// an architecture that is in none of them loads all the same.

// wholeHeadRope lists the architectures whose keys, values and rotary embedding have one length.
var wholeHeadRope = strings.Fields(`
	apertus arcee arctic baichuan chameleon codeshell cogvlm dbrx deci deepseek dots1 dream ernie4_5 ernie4_5-moe
	exaone exaone4 falcon gpt-oss granite granitemoe grok grovemoe hunyuan-dense hunyuan-moe internlm2 llada
	llada-moe llama llama4 minicpm mistral3 olmo olmo2 olmoe orion pangu-embedded plamo qwen2 qwen2moe qwen2vl
	qwen3 qwen3moe qwen3vl qwen3vlmoe rnd1 seed_oss smallthinker smollm3 solar starcoder2 xverse`)

// plainAttention lists those whose keys and values have one length, of which the rotary embedding may take part.
var plainAttention = slices.Concat(wholeHeadRope, strings.Fields(`
	afmoe bailingmoe2 chatglm cohere2 command-r gemma gemma2 gemma3 gemma3n glm4 glm4moe gptneox lfm2 lfm2moe
	minimax-m2 nemotron openelm phi2 phi3 phimoe qwen qwen35moe qwen3next stablelm`))

// sectionedRope lists those whose rotary embedding is shared out between time, height and width.
var sectionedRope = []string{"qwen2vl", "qwen3vl", "qwen3vlmoe", "qwen35moe"}

// deltaNets lists those with gated attention between recurrent layers.
var deltaNets = []string{"qwen3next", "qwen35moe"}

// tokenShifts is the only token_shift_count with which each RWKV architecture runs.
var tokenShifts = map[string]int64{"rwkv6": 2, "rwkv7": 2, "rwkv6qwen2": 1, "arwkv7": 1}

// doubledInnerSize lists those whose recurrent layers are twice as wide as the embedding.
var doubledInnerSize = []string{"mamba", "mamba2", "jamba", "granitehybrid"}

// layerCycles is the number of layers after which an architecture has had each of its sorts of layer.
// With fewer, one of its two caches is empty.
var layerCycles = map[string]int64{"gpt-oss": 2, "qwen3next": 4, "qwen35moe": 4}

// positiveCounts lists the counts that an architecture divides by, or asserts to be set.
var positiveCounts = map[string][]string{
	"bailingmoe2":    {"expert_count", "expert_gating_func"},
	"cohere2":        {"attention.sliding_window"},
	"dots1":          {"expert_gating_func"},
	"ernie4_5-moe":   {"expert_count", "interleave_moe_layer_step"},
	"falcon-h1":      {"ssm.group_count"},
	"gemma3n":        {"attention.sliding_window"},
	"glm4moe":        {"expert_count"},
	"gpt-oss":        {"expert_count", "attention.sliding_window"},
	"granitehybrid":  {"ssm.group_count"},
	"grovemoe":       {"expert_count", "experts_per_group"},
	"lfm2moe":        {"expert_count", "expert_gating_func"},
	"llada-moe":      {"expert_count"},
	"mamba2":         {"ssm.group_count"},
	"minimax-m2":     {"expert_gating_func"},
	"nemotron_h":     {"ssm.group_count"},
	"nemotron_h_moe": {"expert_count", "ssm.group_count"},
	"qwen35moe":      {"expert_count", "ssm.group_count", "ssm.state_size", "ssm.time_step_rank"},
	"qwen3next":      {"expert_count", "ssm.group_count", "ssm.state_size", "ssm.time_step_rank"},
	"smallthinker":   {"expert_count", "expert_gating_func"},
}
