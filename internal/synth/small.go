package synth

import (
	"fmt"
	"math"

	"sluice/internal/gguf"
)

// The dimensions that the small models share.
const (
	layers      = 4
	width       = 256
	heads       = 4
	kvHeads     = 2
	headSize    = width / heads
	denseWidth  = 512
	experts     = 16
	expertsUsed = 4
)

// Values of general.file_type.
const (
	mostlyQ8_0  = 7
	mostlyQ4KM  = 15
	mostlyMXFP4 = 38
)

var builders = map[Kind]func() *Model{
	Qwen3MoE: qwen3MoE, Mixed: mixed, GPTOSS: gptOSS, Shared: shared, Dense: dense, Hybrid: hybrid,
	Qwen35MoE: qwen35MoE, Gemma4: gemma4,
}

func qwen3MoE() *Model {
	m := newSmall("qwen3moe", mostlyQ8_0, gguf.Q8_0, gguf.Q8_0)
	m.routing(experts, expertsUsed, width)
	for layer := range layers {
		block{m, layer, gguf.Q8_0}.qwen3MoE(gguf.Q8_0, gguf.Q8_0, gguf.Q8_0)
	}
	return m
}

func mixed() *Model {
	m := newSmall("qwen3moe", mostlyQ4KM, gguf.Q4K, gguf.Q6K)
	m.routing(experts, expertsUsed, width)
	for layer, types := range [layers]struct{ up, down gguf.Type }{
		{gguf.Q4K, gguf.Q6K}, {gguf.Q4K, gguf.Q4K}, {gguf.Q5_0, gguf.Q5_0}, {gguf.Q4K, gguf.Q6K},
	} {
		block{m, layer, gguf.Q4K}.qwen3MoE(gguf.Q6K, types.up, types.down)
	}
	return m
}

func (b block) qwen3MoE(values, up, down gguf.Type) {
	b.attention(values, width)
	b.headNorms()
	b.norm("ffn_norm", width)
	b.experts(up, down, width)
}

func gptOSS() *Model {
	const expertWidth = 160
	m := newSmall("gpt-oss", mostlyMXFP4, gguf.Q8_0, gguf.Q8_0)
	m.routing(experts, expertsUsed, expertWidth)
	m.param("attention.sliding_window", 32)
	for layer := range layers {
		b := block{m, layer, gguf.Q8_0}
		b.attention(gguf.Q8_0, width)
		b.add("attn_sinks.weight", gguf.F32, noise(1), heads)
		b.bias("attn_q", width)
		b.bias("attn_k", kvHeads*headSize)
		b.bias("attn_v", kvHeads*headSize)
		b.bias("attn_output", width)
		b.norm("post_attention_norm", width)
		b.experts(gguf.MXFP4, gguf.MXFP4, expertWidth)
		b.bias("ffn_gate_inp", experts)
		b.bias("ffn_gate_exps", expertWidth, experts)
		b.bias("ffn_up_exps", expertWidth, experts)
		b.bias("ffn_down_exps", width, experts)
	}
	return m
}

func shared() *Model {
	const expertWidth, sharedExperts = 64, 2
	m := newSmall("deepseek", mostlyQ8_0, gguf.Q8_0, gguf.Q8_0)
	m.routing(experts, expertsUsed, expertWidth)
	m.param("leading_dense_block_count", 1)
	m.param("expert_shared_count", sharedExperts)
	m.param("expert_weights_scale", float32(1))
	for layer := range layers {
		b := block{m, layer, gguf.Q8_0}
		b.attention(gguf.Q8_0, width)
		b.norm("ffn_norm", width)
		if layer == 0 {
			b.feedForward("", denseWidth)
			continue
		}
		b.experts(gguf.Q8_0, gguf.Q8_0, expertWidth)
		b.feedForward("_shexp", sharedExperts*expertWidth)
	}
	return m
}

func dense() *Model {
	m := newSmall("llama", mostlyQ8_0, gguf.Q8_0, gguf.Q8_0)
	for layer := range layers {
		b := block{m, layer, gguf.Q8_0}
		b.attention(gguf.Q8_0, width)
		b.norm("ffn_norm", width)
		b.feedForward("", denseWidth)
	}
	return m
}

// The dimensions of a recurrent layer, a gated delta net.
const (
	convKernel = 4
	stateSize  = 32
	keyHeads   = 2
	valueHeads = 4
)

const hybridExpertWidth = 64

func newHybrid(arch string) *Model {
	m := newSmall(arch, mostlyQ8_0, gguf.Q8_0, gguf.Q8_0)
	m.routing(experts, expertsUsed, hybridExpertWidth)
	m.param("expert_shared_feed_forward_length", hybridExpertWidth)
	m.param("rope.dimension_count", headSize/4)
	m.param("ssm.conv_kernel", convKernel)
	m.param("ssm.state_size", stateSize)
	m.param("ssm.group_count", keyHeads)
	m.param("ssm.time_step_rank", valueHeads)
	m.param("ssm.inner_size", valueHeads*stateSize)
	return m
}

func hybrid() *Model {
	const expertWidth = hybridExpertWidth
	m := newHybrid("qwen3next")
	for layer := range layers {
		b := block{m, layer, gguf.Q8_0}
		if layer%4 == 3 {
			b.attention(gguf.Q8_0, 2*width) // each query comes with a gate
			b.headNorms()
		} else {
			b.recurrence()
		}
		b.norm("post_attention_norm", width)
		b.experts(gguf.Q8_0, gguf.Q8_0, expertWidth)
		b.matrix("ffn_gate_inp_shexp", gguf.F32, width)
		b.feedForward("_shexp", expertWidth)
	}
	return m
}

// newSmall starts a model with everything outside its layers.
func newSmall(arch string, fileType int, embedding, output gguf.Type) *Model {
	m := newModel(arch, fileType, dimensions{
		layers: layers, context: 32768, width: width, denseWidth: denseWidth,
		heads: heads, kvHeads: kvHeads, headSize: headSize, ropeBase: 1e6,
	})
	v := newVocabulary()
	v.describe(m)
	// Special tokens keep a logit of 0, so greedy text neither ends nor opens a tag unless it is made to.
	logits := func(r row) {
		if v.types[r.index] == normalToken {
			noise(2 * unitGain(width))(r)
		}
	}
	m.add("token_embd.weight", embedding, noise(1), width, len(v.tokens))
	m.add("output_norm.weight", gguf.F32, uniform(0.9, 1.1), width)
	m.add("output.weight", output, logits, width, len(v.tokens))
	return m
}

// unitGain is the deviation of weights at which a matrix keeps the scale of its input.
func unitGain(inputs int) float32 { return float32(1 / math.Sqrt(float64(inputs))) }

// block adds tensors to one layer.
type block struct {
	model *Model
	layer int
	dense gguf.Type // of most matrices outside the experts
}

func (b block) add(name string, typ gguf.Type, fill filler, shape ...int) {
	b.model.add(fmt.Sprintf("blk.%d.%s", b.layer, name), typ, fill, shape...)
}

func (b block) matrix(name string, typ gguf.Type, shape ...int) {
	b.add(name+".weight", typ, noise(unitGain(shape[0])), shape...)
}

func (b block) norm(name string, length int) {
	b.add(name+".weight", gguf.F32, uniform(0.9, 1.1), length)
}

func (b block) bias(name string, shape ...int) { b.add(name+".bias", gguf.F32, noise(0.1), shape...) }

func (b block) attention(values gguf.Type, queries int) {
	b.norm("attn_norm", width)
	b.matrix("attn_q", b.dense, width, queries)
	b.matrix("attn_k", b.dense, width, kvHeads*headSize)
	b.matrix("attn_v", values, width, kvHeads*headSize)
	b.matrix("attn_output", b.dense, width, width)
}

func (b block) headNorms() {
	b.norm("attn_q_norm", headSize)
	b.norm("attn_k_norm", headSize)
}

func (b block) recurrence() {
	const keys, values = keyHeads * stateSize, valueHeads * stateSize
	b.norm("attn_norm", width)
	b.matrix("ssm_in", b.dense, width, 2*keys+2*values)
	b.matrix("ssm_conv1d", gguf.F32, convKernel, 2*keys+values)
	b.matrix("ssm_ba", b.dense, width, 2*valueHeads)
	b.deltaState()
}

func (b block) deltaState() {
	const values = valueHeads * stateSize
	b.bias("ssm_dt", valueHeads)
	// A slow decay, so that a wrong state shows in the logits for many tokens.
	b.add("ssm_a", gguf.F32, uniform(-0.05, -0.005), valueHeads)
	b.norm("ssm_norm", stateSize)
	b.matrix("ssm_out", b.dense, values, width)
}

func (b block) feedForward(suffix string, hidden int) {
	b.matrix("ffn_gate"+suffix, b.dense, width, hidden)
	b.matrix("ffn_up"+suffix, b.dense, width, hidden)
	b.matrix("ffn_down"+suffix, b.dense, hidden, width)
}

func (b block) experts(up, down gguf.Type, hidden int) {
	b.matrix("ffn_gate_inp", gguf.F32, width, experts)
	b.matrix("ffn_gate_exps", up, width, hidden, experts)
	b.matrix("ffn_up_exps", up, width, hidden, experts)
	b.matrix("ffn_down_exps", down, hidden, width, experts)
}
