package convert

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sluice/internal/gguf"
)

// output is a tensor of the GGUF file: its spans end to end, or values that were computed.
type output struct {
	gguf.Tensor
	spans  []span
	values []float32
}

// layout maps the checkpoint's tensors to llama.cpp's. After the first error it adds nothing more.
type layout struct {
	*config
	matrixType gguf.Type
	unused     map[string]stored
	outputs    []output
	err        error
}

// layOut accounts for every tensor: one that is missing, misshapen or left over is an error.
func layOut(c *config, tensors map[string]stored, matrixType gguf.Type) ([]output, error) {
	l := &layout{config: c, matrixType: matrixType, unused: tensors}
	embeddings := l.take("model.embed_tokens.weight", c.Vocabulary, c.Width)
	l.add("token_embd.weight", embeddings.shape, embeddings.span)
	for layer := int64(0); layer < c.Layers && l.err == nil; layer++ {
		to, from := fmt.Sprintf("blk.%d.", layer), fmt.Sprintf("model.layers.%d.", layer)
		l.attention(to, from)
		l.feedForward(to, from)
	}
	l.rename("output_norm.weight", "model.norm.weight", c.Width)
	if _, hasHead := l.unused["lm_head.weight"]; hasHead && !c.TiedHead {
		l.rename("output.weight", "lm_head.weight", c.Vocabulary, c.Width)
	} else if c.needsHead {
		l.add("output.weight", embeddings.shape, embeddings.span)
	}
	if l.err != nil {
		return nil, l.err
	}
	if c.Rope.Type == "llama3" {
		tensor := gguf.Tensor{Name: "rope_freqs.weight", Type: gguf.F32, Shape: []int64{c.HeadWidth / 2}}
		l.outputs = append(l.outputs, output{Tensor: tensor, values: c.ropeDivisors()})
	}
	for _, name := range slices.Sorted(maps.Keys(l.unused)) {
		if name != "lm_head.weight" && !strings.HasSuffix(name, ".rotary_emb.inv_freq") {
			return nil, fmt.Errorf("tensor %q has no place in llama.cpp's %s", name, c.architecture())
		}
	}
	return l.outputs, nil
}

func (l *layout) attention(to, from string) {
	queries, keys := l.Heads*l.HeadWidth, l.KVHeads*l.HeadWidth
	l.rename(to+"attn_norm.weight", from+"input_layernorm.weight", l.Width)
	from += "self_attn."
	for _, p := range []struct {
		to, from      string
		rows, columns int64
		rotated       bool
	}{
		{"attn_q", "q_proj", queries, l.Width, true},
		{"attn_k", "k_proj", keys, l.Width, true},
		{"attn_v", "v_proj", keys, l.Width, false},
		{"attn_output", "o_proj", l.Width, queries, false},
	} {
		move := l.rename
		if p.rotated && l.interleaved {
			move = l.interleave
		}
		move(to+p.to+".weight", from+p.from+".weight", p.rows, p.columns)
		if _, hasBias := l.unused[from+p.from+".bias"]; hasBias && slices.Contains(l.biased, p.to) {
			move(to+p.to+".bias", from+p.from+".bias", p.rows)
		}
	}
	if l.headNorm {
		queries, keys = l.HeadWidth, l.HeadWidth
	}
	if l.headNorm || l.fullNorm {
		l.rename(to+"attn_q_norm.weight", from+"q_norm.weight", queries)
		l.rename(to+"attn_k_norm.weight", from+"k_norm.weight", keys)
	}
}

func (l *layout) feedForward(to, from string) {
	l.rename(to+"ffn_norm.weight", from+"post_attention_layernorm.weight", l.Width)
	switch {
	case l.fusedExperts:
		from += "block_sparse_moe."
		l.rename(to+"ffn_gate_inp.weight", from+"router.layer.weight", l.Experts, l.Width)
		l.splitGateUp(to, from+"input_linear.weight")
		l.rename(to+"ffn_down_exps.weight", from+"output_linear.weight", l.Experts, l.Width, l.ExpertHidden)
	case l.experts:
		l.rename(to+"ffn_gate_inp.weight", from+"mlp.gate.weight", l.Experts, l.Width)
		l.stack(to+"ffn_gate_exps.weight", from+"mlp.experts.%d.gate_proj.weight", l.ExpertHidden, l.Width)
		l.stack(to+"ffn_up_exps.weight", from+"mlp.experts.%d.up_proj.weight", l.ExpertHidden, l.Width)
		l.stack(to+"ffn_down_exps.weight", from+"mlp.experts.%d.down_proj.weight", l.Width, l.ExpertHidden)
	default:
		l.rename(to+"ffn_gate.weight", from+"mlp.gate_proj.weight", l.Hidden, l.Width)
		l.rename(to+"ffn_up.weight", from+"mlp.up_proj.weight", l.Hidden, l.Width)
		l.rename(to+"ffn_down.weight", from+"mlp.down_proj.weight", l.Width, l.Hidden)
	}
}

func (l *layout) rename(to, from string, shape ...int64) {
	l.add(to, shape, l.take(from, shape...).span)
}

// interleave reorders each head's rows from a1 a2 ... b1 b2 ... to a1 b1 a2 b2 ...
func (l *layout) interleave(to, from string, shape ...int64) {
	tensor, rows := l.take(from, shape...), shape[0]
	var spans []span
	for row := int64(0); row < rows && l.err == nil; row++ {
		within := row % l.HeadWidth
		spans = append(spans, tensor.part(row-within+within/2+within%2*l.HeadWidth/2, rows))
	}
	l.add(to, shape, spans...)
}

// stack joins one tensor per expert.
func (l *layout) stack(to, fromFormat string, rows, columns int64) {
	var spans []span
	for expert := int64(0); expert < l.Experts && l.err == nil; expert++ {
		spans = append(spans, l.take(fmt.Sprintf(fromFormat, expert), rows, columns).span)
	}
	l.add(to, []int64{l.Experts, rows, columns}, spans...)
}

// splitGateUp takes apart a tensor in which each expert has its gate rows and then its up rows.
func (l *layout) splitGateUp(to, from string) {
	fused := l.take(from, l.Experts, 2*l.ExpertHidden, l.Width)
	for half, name := range []string{"ffn_gate_exps.weight", "ffn_up_exps.weight"} {
		var spans []span
		for expert := int64(0); expert < l.Experts && l.err == nil; expert++ {
			spans = append(spans, fused.part(2*expert+int64(half), 2*l.Experts))
		}
		l.add(to+name, []int64{l.Experts, l.ExpertHidden, l.Width}, spans...)
	}
}

func (l *layout) take(name string, shape ...int64) stored {
	tensor, found := l.unused[name]
	delete(l.unused, name)
	switch {
	case l.err != nil:
	case !found:
		l.err = fmt.Errorf("tensor %q is missing", name)
	case !slices.Equal(tensor.shape, shape):
		l.err = fmt.Errorf("tensor %q has the shape %v, and config.json calls for %v", name, tensor.shape, shape)
	}
	return tensor
}

func (l *layout) add(name string, shape []int64, spans ...span) {
	if l.err != nil {
		return
	}
	tensor := gguf.Tensor{Name: name, Type: l.matrixType, Shape: slices.Clone(shape)}
	slices.Reverse(tensor.Shape)
	switch {
	case len(shape) == 1 || strings.HasSuffix(name, "ffn_gate_inp.weight"):
		// These are small, and rounding in a router would change which experts run.
		tensor.Type = gguf.F32
	case tensor.Shape[0]%tensor.Type.BlockSize() != 0:
		tensor.Type = gguf.F16
	}
	l.outputs = append(l.outputs, output{Tensor: tensor, spans: spans})
}
