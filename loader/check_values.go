package loader

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

const (
	maxLayers  = 512 // LLAMA_MAX_LAYERS
	maxExperts = 512 // LLAMA_MAX_EXPERTS
	// These two are far above any real model, and keep llama.cpp's 32-bit products from overflowing.
	maxHeads = 1 << 12
	maxWidth = 1 << 19
)

type countForm int

const (
	optional countForm = iota
	required
	perLayer // optional, and either one number or one for each layer
)

// countRules bounds the architecture's counts. block_count comes first, as the arrays depend on it.
var countRules = []struct {
	name      string
	form      countForm
	low, high uint64
}{
	{"block_count", required, 1, maxLayers},
	{"context_length", required, 1, math.MaxInt32},
	{"embedding_length", required, 1, maxWidth},
	{"feed_forward_length", perLayer, 0, maxWidth},
	{"attention.head_count", perLayer, 0, maxHeads},
	{"attention.head_count_kv", perLayer, 0, maxHeads},
	{"attention.key_length", optional, 0, maxWidth},
	{"attention.value_length", optional, 0, maxWidth},
	{"attention.sliding_window", perLayer, 0, 1 << 23},
	{"rope.dimension_count", optional, 0, maxWidth},
	{"expert_count", optional, 0, maxExperts},
	{"expert_used_count", optional, 0, maxExperts},
	{"expert_group_count", optional, 0, maxExperts},
	{"expert_group_used_count", optional, 0, maxExperts},
	{"expert_shared_count", optional, 0, maxExperts},
	{"expert_feed_forward_length", perLayer, 0, maxWidth},
	{"expert_gating_func", optional, 0, 3},
	{"experts_per_group", optional, 0, maxExperts},
	{"leading_dense_block_count", optional, 0, maxLayers},
	{"interleave_moe_layer_step", optional, 0, maxLayers},
	{"nextn_predict_layers", optional, 0, maxLayers},
	{"n_deepstack_layers", optional, 0, maxLayers},
	{"pooling_type", optional, 0, 4},
	{"ssm.conv_kernel", optional, 2, maxHeads},
	{"ssm.inner_size", optional, 1, maxWidth},
	{"ssm.state_size", optional, 1, maxHeads},
	{"ssm.time_step_rank", optional, 1, maxHeads},
	{"ssm.group_count", optional, 0, maxHeads},
	{"shortconv.l_cache", optional, 2, maxHeads},
	{"wkv.head_size", optional, 1, maxHeads},
	{"token_shift_count", optional, 1, 2},
}

func (m *Model) checkCounts() error {
	for _, rule := range countRules {
		key, types := m.key(rule.name), []string{"uint32"}
		if rule.form == perLayer {
			types = append(types, "[]uint32", "[]int32")
		}
		if err := m.expect(key, types...); err != nil {
			return err
		}
		value, set := m.meta[key]
		if !set && rule.form == required {
			return fmt.Errorf("%s is missing", key)
		}
		if layers := m.param("block_count"); value.Array && int64(value.Len()) != layers {
			return fmt.Errorf("%s has %d entries for %d layers", key, value.Len(), layers)
		}
		for i := range value.Len() {
			if n, ok := value.Uint(i); !ok {
				return fmt.Errorf("%s has a negative entry", key)
			} else if n < rule.low || n > rule.high {
				return fmt.Errorf("%s is %d and must be from %d to %d", key, n, rule.low, rule.high)
			}
		}
	}
	return m.checkArchitectureCounts()
}

func (m *Model) checkArchitectureCounts() error {
	for _, name := range positiveCounts[m.Arch] {
		if m.param(name) == 0 {
			return fmt.Errorf("%s is missing or 0", m.key(name))
		}
	}
	layers, unused := m.param("block_count"), m.param("nextn_predict_layers")
	if need := unused + max(1, layerCycles[m.Arch]); layers < need {
		return fmt.Errorf("%s is %d, and this model needs at least %d layers", m.key("block_count"), layers, need)
	}
	if m.Arch == "baichuan" && layers != 32 && layers != 40 {
		return fmt.Errorf("%s is %d, and llama.cpp knows this model with 32 or 40 layers only", m.key("block_count"), layers)
	}
	return nil
}

var ropeScalings = []string{"none", "linear", "yarn", "longrope"}

func (m *Model) checkOtherValues() error {
	if scaling, set := m.Text(m.key("rope.scaling.type")); set && !slices.Contains(ropeScalings, scaling) {
		return fmt.Errorf("%s is %.40q and must be one of %v", m.key("rope.scaling.type"), scaling, ropeScalings)
	}
	for _, key := range slices.Sorted(maps.Keys(m.meta)) {
		x, isFloat := m.Float(key)
		if !isFloat || !strings.HasPrefix(key, m.key("")) {
			continue
		}
		unsigned := strings.HasSuffix(key, "_epsilon") || strings.HasSuffix(key, ".freq_base")
		if math.IsNaN(x) || math.IsInf(x, 0) || unsigned && x < 0 {
			return fmt.Errorf("%.80s cannot be %g", key, x)
		}
	}
	// llama.cpp reports a scalar of the wrong type, but aborts on an array of the wrong type.
	problems := []error{
		m.expect(m.key("classifier.output_labels"), "[]string"),
		m.expect(m.key("rope.dimension_sections"), "[]int32", "[]uint32"),
	}
	for _, name := range []string{"alpha_n", "alpha_p", "beta", "eps"} {
		problems = append(problems, m.expect("xielu."+name, "[]float32", "float32"))
	}
	return errors.Join(problems...)
}
