package synth

import "sluice/internal/gguf"

func qwen35MoE() *Model {
	const keys, values = keyHeads * stateSize, valueHeads * stateSize
	m := newHybrid("qwen35moe")
	m.param("rope.dimension_sections", []int32{3, 3, 2, 0})
	for layer := range layers {
		b := block{m, layer, gguf.Q8_0}
		if layer%4 == 3 {
			b.attention(gguf.Q8_0, 2*width)
			b.headNorms()
		} else {
			b.norm("attn_norm", width)
			b.matrix("attn_qkv", b.dense, width, 2*keys+values)
			b.matrix("attn_gate", b.dense, width, values)
			b.matrix("ssm_conv1d", gguf.F32, convKernel, 2*keys+values)
			b.matrix("ssm_beta", b.dense, width, valueHeads)
			b.matrix("ssm_alpha", b.dense, width, valueHeads)
			b.deltaState()
		}
		b.norm("post_attention_norm", width)
		b.fusedExperts(hybridExpertWidth)
		b.matrix("ffn_gate_inp_shexp", gguf.F32, width)
		b.feedForward("_shexp", hybridExpertWidth)
	}
	return m
}

func gemma4() *Model {
	const expertWidth, windowHead = 96, headSize / 2
	m := newSmall("gemma4", mostlyQ8_0, gguf.Q8_0, gguf.Q8_0)
	m.routing(experts, expertsUsed, expertWidth)
	m.param("attention.sliding_window", 32)
	m.param("attention.sliding_window_pattern", []bool{true, true, true, false})
	m.param("attention.key_length_swa", windowHead)
	m.param("attention.value_length_swa", windowHead)
	m.param("rope.dimension_count_swa", windowHead)
	m.param("embedding_length_per_layer_input", 0)
	m.param("final_logit_softcapping", float32(30))
	m.add("rope_freqs.weight", gguf.F32, uniform(1, 1), headSize/2)
	for layer := range layers {
		b, head := block{m, layer, gguf.Q8_0}, windowHead
		if layer == 3 {
			head = headSize
		}
		for _, name := range []string{"attn_norm", "ffn_norm", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"} {
			b.norm(name, width)
		}
		// Embeddings are scaled by the root of the width, and a layer must add as much to matter.
		for _, name := range []string{"post_attention_norm", "post_ffw_norm"} {
			b.add(name+".weight", gguf.F32, uniform(9, 11), width)
		}
		b.matrix("attn_q", b.dense, width, heads*head)
		b.matrix("attn_k", b.dense, width, kvHeads*head)
		b.matrix("attn_v", b.dense, width, kvHeads*head)
		b.matrix("attn_output", b.dense, heads*head, width)
		// Attention has no scale of its own.
		b.add("attn_q_norm.weight", gguf.F32, uniform(0.9*unitGain(head), 1.1*unitGain(head)), head)
		b.norm("attn_k_norm", head)
		b.feedForward("", denseWidth)
		b.fusedExperts(expertWidth)
		b.add("ffn_gate_inp.scale", gguf.F32, uniform(15, 17), width)
		b.add("ffn_down_exps.scale", gguf.F32, uniform(0.5, 1.5), experts)
	}
	return m
}

func (b block) fusedExperts(hidden int) {
	b.matrix("ffn_gate_inp", gguf.F32, width, experts)
	b.matrix("ffn_gate_up_exps", gguf.Q8_0, width, 2*hidden, experts)
	b.matrix("ffn_down_exps", gguf.Q8_0, hidden, width, experts)
}
