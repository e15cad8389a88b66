package convert

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"sluice/internal/gguf"
)

// family is what sets one architecture apart from a plain Llama. The keys of families are
// transformers' model types, which llama.cpp happens to share but for one underscore.
type family struct {
	// interleaved: llama.cpp rotates neighbouring pairs of a head, where transformers rotates its two halves.
	interleaved bool
	// headNorm and fullNorm: queries and keys are normalized per head, or across all heads.
	headNorm, fullNorm bool
	// biased lists the projections that llama.cpp adds a bias to if there is one.
	biased []string
	// experts: one tensor per expert. fusedExperts: one for all experts, with gate and up together.
	experts, fusedExperts bool
	// normalizedRouting is what llama.cpp does for the architecture, whatever norm_topk_prob says.
	normalizedRouting bool
	// needsHead: llama.cpp will not fall back on the embeddings for the output.
	needsHead bool
}

var (
	qkv  = []string{"attn_q", "attn_k", "attn_v"}
	qkvo = append(slices.Clone(qkv), "attn_output")

	families = map[string]family{
		"llama":      {interleaved: true, biased: qkvo},
		"granitemoe": {interleaved: true, biased: qkvo, fusedExperts: true},
		"qwen2":      {biased: qkv},
		"qwen3":      {headNorm: true},
		"qwen3_moe":  {headNorm: true, experts: true, normalizedRouting: true},
		"olmoe":      {fullNorm: true, experts: true, needsHead: true},
	}
)

// maxCount bounds every count in a configuration, so that products of them cannot overflow.
const maxCount = 1 << 24

// config is config.json.
type config struct {
	family

	ModelType    string  `json:"model_type"`
	Activation   string  `json:"hidden_act"`
	Vocabulary   int64   `json:"vocab_size"`
	Context      int64   `json:"max_position_embeddings"`
	Layers       int64   `json:"num_hidden_layers"`
	Width        int64   `json:"hidden_size"`
	Hidden       int64   `json:"intermediate_size"`
	Heads        int64   `json:"num_attention_heads"`
	KVHeads      int64   `json:"num_key_value_heads"`
	HeadWidth    int64   `json:"head_dim"`
	Epsilon      float32 `json:"rms_norm_eps"`
	TiedHead     bool    `json:"tie_word_embeddings"`
	ExpertHidden int64   `json:"moe_intermediate_size"`
	Experts      int64   `json:"num_experts"`
	LocalExperts int64   `json:"num_local_experts"`
	ExpertsUsed  int64   `json:"num_experts_per_tok"`
	NormTopK     bool    `json:"norm_topk_prob"`

	// transformers 5 moved rope_theta and rope_scaling into rope_parameters.
	Theta       float32 `json:"rope_theta"`
	RopeScaling rope    `json:"rope_scaling"`
	Rope        rope    `json:"rope_parameters"`

	AttentionScale float32 `json:"attention_multiplier"`
	EmbeddingScale float32 `json:"embedding_multiplier"`
	ResidualScale  float32 `json:"residual_multiplier"`
	LogitScale     float32 `json:"logits_scaling"`

	SlidingWindow bool    `json:"use_sliding_window"`
	ClipQKV       float32 `json:"clip_qkv"`
	Quantization  any     `json:"quantization_config"`
}

type rope struct {
	Type            string  `json:"rope_type"`
	OldType         string  `json:"type"`
	Theta           float32 `json:"rope_theta"`
	Factor          float64 `json:"factor"`
	LowFactor       float64 `json:"low_freq_factor"`
	HighFactor      float64 `json:"high_freq_factor"`
	OriginalContext int64   `json:"original_max_position_embeddings"`
}

func readConfig(source Source) (*config, error) {
	c := &config{Activation: "silu", Epsilon: 1e-6, AttentionScale: 1, EmbeddingScale: 1, ResidualScale: 1, LogitScale: 1}
	if err := source.readJSON("config.json", c); err != nil {
		return nil, err
	}
	var known bool
	if c.family, known = families[c.ModelType]; !known {
		return nil, fmt.Errorf("the model type %q is none of %s", c.ModelType, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
	}
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadWidth = cmp.Or(c.HeadWidth, c.Width/max(c.Heads, 1))
	c.Experts = cmp.Or(c.Experts, c.LocalExperts)
	c.ExpertHidden = cmp.Or(c.ExpertHidden, c.Hidden)
	c.Theta = cmp.Or(c.Rope.Theta, c.Theta, 10000)
	c.Rope = cmp.Or(c.RopeScaling, c.Rope)
	c.Rope.Type = cmp.Or(c.Rope.Type, c.Rope.OldType, "default")
	if err := cmp.Or(c.checkCounts(), c.checkFeatures()); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	return c, nil
}

func (c *config) architecture() string { return strings.ReplaceAll(c.ModelType, "_", "") }

func (c *config) routed() bool { return c.experts || c.fusedExperts }

func (c *config) checkCounts() error {
	counts := map[string]int64{
		"vocab_size": c.Vocabulary, "max_position_embeddings": c.Context, "num_hidden_layers": c.Layers,
		"hidden_size": c.Width, "intermediate_size": c.Hidden, "num_attention_heads": c.Heads,
		"num_key_value_heads": c.KVHeads, "head_dim": c.HeadWidth,
	}
	if c.routed() {
		counts["num_experts"], counts["num_experts_per_tok"] = c.Experts, c.ExpertsUsed
		counts["moe_intermediate_size"] = c.ExpertHidden
	}
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		if counts[key] < 1 || counts[key] > maxCount {
			return fmt.Errorf("%s is %d", key, counts[key])
		}
	}
	if c.HeadWidth%2 != 0 {
		return fmt.Errorf("head_dim is %d, which is odd", c.HeadWidth)
	}
	return nil
}

// checkFeatures refuses what would convert without complaint and then compute something else.
func (c *config) checkFeatures() error {
	switch {
	case c.Quantization != nil:
		return errors.New("the weights are already quantized, in a format other than GGUF")
	case c.Activation != "silu":
		return fmt.Errorf("hidden_act %q is not supported", c.Activation)
	case c.SlidingWindow:
		return errors.New("use_sliding_window is not supported")
	case c.ClipQKV != 0:
		return errors.New("clip_qkv is not supported")
	case c.experts && c.NormTopK != c.normalizedRouting:
		return fmt.Errorf("norm_topk_prob=%t is not supported for %s", c.NormTopK, c.ModelType)
	case c.Rope.Type == "default":
	case c.Rope.Type == "linear" && c.Rope.Factor > 0:
	case c.Rope.Type == "llama3" && c.ModelType == "llama" && c.Rope.Factor > 0 && c.Rope.HighFactor > c.Rope.LowFactor:
	default:
		return fmt.Errorf("this rope scaling, of type %q, is not supported", c.Rope.Type)
	}
	return nil
}

func (c *config) metadata() (meta []gguf.KV) {
	set := func(key string, value any) {
		if count, isCount := value.(int64); isCount {
			value = uint32(count)
		}
		meta = append(meta, gguf.KV{Key: c.architecture() + "." + key, Value: value})
	}
	set("vocab_size", c.Vocabulary)
	set("context_length", c.Context)
	set("block_count", c.Layers)
	set("embedding_length", c.Width)
	set("feed_forward_length", c.Hidden)
	set("attention.head_count", c.Heads)
	set("attention.head_count_kv", c.KVHeads)
	set("attention.key_length", c.HeadWidth)
	set("attention.value_length", c.HeadWidth)
	set("attention.layer_norm_rms_epsilon", c.Epsilon)
	set("rope.dimension_count", c.HeadWidth)
	set("rope.freq_base", c.Theta)
	if c.Rope.Type == "linear" {
		set("rope.scaling.type", "linear")
		set("rope.scaling.factor", float32(c.Rope.Factor))
	}
	if c.routed() {
		set("expert_count", c.Experts)
		set("expert_used_count", c.ExpertsUsed)
		set("expert_feed_forward_length", c.ExpertHidden)
	}
	if c.ModelType == "granitemoe" {
		set("attention.scale", c.AttentionScale)
		set("embedding_scale", c.EmbeddingScale)
		set("residual_scale", c.ResidualScale)
		set("logit_scale", c.LogitScale)
	}
	return meta
}

// ropeDivisors gives Llama 3's scaling as llama.cpp takes it: what to divide each frequency by.
// Fast frequencies stay, slow ones are divided by the factor, and those between are blended.
func (c *config) ropeDivisors() []float32 {
	divisors := make([]float32, c.HeadWidth/2)
	for i := range divisors {
		frequency := math.Pow(float64(c.Theta), -float64(i)/float64(len(divisors)))
		turns := float64(c.Rope.OriginalContext) * frequency / (2 * math.Pi)
		kept := min(1, max(0, (turns-c.Rope.LowFactor)/(c.Rope.HighFactor-c.Rope.LowFactor)))
		divisors[i] = float32(1 / (kept + (1-kept)/c.Rope.Factor))
	}
	return divisors
}
