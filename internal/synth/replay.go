package synth

import (
	"fmt"

	"sluice/internal/gguf"
	"sluice/internal/trace"
)

// The dimensions of Qwen3-30B-A3B.
const (
	// ReplayLayers is the depth of the full-size replay model.
	ReplayLayers      = 48
	replayWidth       = 2048
	replayHeads       = 32
	replayKVHeads     = 4
	replayHeadSize    = 128
	replayExperts     = 128
	replayUsed        = 8
	replayExpertWidth = 768
	replayVocabulary  = 151936
)

// The replay model's weights are a circuit, and its hidden state has three parts:
//
//	[0, steps)     one-hot: which step of the routing this token is
//	always         1 for every token
//	[banks, 2048)  two banks, each with one nudge per expert
//
// A layer's router reads the step and the bank layer%2. Just before that, its attention writes this
// step's nudges into that bank, and takes the previous layer's out of the other.
const (
	banks  = replayWidth - 2*replayExperts
	always = banks - 1
	steps  = always

	// An embedding is two spikes, so tall that nudges and experts hardly change its RMS.
	spike     = 64
	spikeRMS  = spike / 32 // the square root of 2/2048 is 1/32
	nudgeGain = 4
)

// Replay lays out a model with the size, shapes and quantization of Qwen3-30B-A3B Q4_K_M, if it has all
// ReplayLayers. Its token "t0007 " is routed as token 7 of the routing, and is greedily followed by "t0008 ".
// Routing that is too short repeats. If it is nil, some is generated.
func Replay(routing *trace.Trace, layers int) (*Model, error) {
	if layers < 1 || layers > ReplayLayers {
		return nil, fmt.Errorf("the replay model can have 1 to %d layers, not %d", ReplayLayers, layers)
	}
	if routing == nil {
		var err error
		if routing, err = generateRouting(layers, steps); err != nil {
			return nil, err
		}
	}
	if routing.Layers < layers || routing.Used != replayUsed || routing.Experts > replayExperts || routing.Tokens() == 0 {
		return nil, fmt.Errorf("the trace has %d layers that use %d of %d experts, and the replay model needs %d that use %d of %d; "+
			"record one from Qwen3-30B-A3B, or give none",
			routing.Layers, routing.Used, routing.Experts, layers, replayUsed, replayExperts)
	}
	m := newReplay(layers)
	previous := new(script)
	for layer := range layers {
		current := newScript(routing, layer)
		b := block{m, layer, gguf.Q4K}
		b.nudge(previous, current)
		b.route(current, downType(layer, layers))
		previous = current
	}
	return m, nil
}

// newReplay starts the model with everything outside its layers.
func newReplay(layers int) *Model {
	m := newModel("qwen3moe", mostlyQ4KM, dimensions{
		layers: layers, context: 40960, width: replayWidth, denseWidth: 3 * replayWidth,
		heads: replayHeads, kvHeads: replayKVHeads, headSize: replayHeadSize, ropeBase: 1e7,
	})
	m.set("general.name", "synthetic-replay-30b-a3b")
	m.routing(replayExperts, replayUsed, replayExpertWidth)
	v := newVocabulary()
	first := len(v.tokens)
	for step := range steps {
		v.add(userDefinedToken, fmt.Sprintf("t%04d ", step))
	}
	for len(v.tokens) < replayVocabulary {
		v.add(normalToken, fmt.Sprintf("[%d]", len(v.tokens)))
	}
	v.describe(m)

	m.add("token_embd.weight", gguf.Q4K, func(r row) {
		step := r.index - first
		if step < 0 || step >= steps {
			step = r.rng.below(steps) // any other text is routed as some step too
		}
		r.setQ4K(step, spike)
		r.setQ4K(always, spike)
	}, replayWidth, replayVocabulary)
	m.add("output_norm.weight", gguf.F32, restoringNorm, replayWidth)
	m.add("output.weight", gguf.Q6K, func(r row) {
		if step := r.index - first; step >= 0 && step < steps {
			r.setQ6K((step+steps-1)%steps, 31)
		}
	}, replayWidth, replayVocabulary)
	return m
}

// restoringNorm is a norm's weights that bring the spikes to 1 and leave the nudges as they are.
func restoringNorm(r row) {
	for i := range replayWidth {
		weight := float32(spikeRMS)
		if i < banks {
			weight /= spike
		}
		r.setF32(i, weight)
	}
}

// nudge adds the attention that writes a layer's nudges.
func (b block) nudge(previous, current *script) {
	const queries, keys = replayHeads * replayHeadSize, replayKVHeads * replayHeadSize
	// Every query and key is the same vector, in the pairs that RoPE turns fastest. Two tokens' vectors then
	// agree only at the same position, so each token attends to itself alone.
	same := func(r row) { r.setQ4K(always, 1) }
	fastPairs := func(r row) {
		for pair := range 24 {
			r.setF32(pair, 10)
			r.setF32(pair+replayHeadSize/2, 10)
		}
	}
	// Value head 0 carries the change to bank 0, and head 1 that to bank 1.
	changes := func(r row) {
		bank, expert := r.index/replayHeadSize, r.index%replayHeadSize
		for step := 0; bank < 2 && step < steps; step++ {
			if bank == b.layer%2 {
				r.setQ6K(step, current.nudges[expert][step])
			} else {
				r.setQ6K(step, -previous.nudges[expert][step])
			}
		}
	}
	intoBanks := func(r row) {
		if at := r.index - banks; at >= 0 {
			bank, expert := at/replayExperts, at%replayExperts
			r.setQ4K(bank*queries/replayKVHeads+expert, 1) // from the first query head on that value head
		}
	}
	b.add("attn_norm.weight", gguf.F32, restoringNorm, replayWidth)
	b.add("attn_q.weight", b.dense, same, replayWidth, queries)
	b.add("attn_q_norm.weight", gguf.F32, fastPairs, replayHeadSize)
	b.add("attn_k.weight", b.dense, same, replayWidth, keys)
	b.add("attn_k_norm.weight", gguf.F32, fastPairs, replayHeadSize)
	b.add("attn_v.weight", gguf.Q6K, changes, replayWidth, keys)
	b.add("attn_output.weight", b.dense, intoBanks, queries, replayWidth)
}

// route adds the router and the experts, which cost as much as real ones but are too faint to change a choice.
func (b block) route(s *script, down gguf.Type) {
	router := func(r row) {
		for step, score := range s.scores[r.index][:] {
			r.setF32(step, score)
		}
		r.setF32(banks+b.layer%2*replayExperts+r.index, nudgeGain)
	}
	faint := noise(0.01)
	b.add("ffn_norm.weight", gguf.F32, restoringNorm, replayWidth)
	b.add("ffn_gate_inp.weight", gguf.F32, router, replayWidth, replayExperts)
	b.add("ffn_gate_exps.weight", gguf.Q4K, faint, replayWidth, replayExpertWidth, replayExperts)
	b.add("ffn_up_exps.weight", gguf.Q4K, faint, replayWidth, replayExpertWidth, replayExperts)
	b.add("ffn_down_exps.weight", down, faint, replayExpertWidth, replayWidth, replayExperts)
}

// downType follows Q4_K_M, which spends more bits on the first and last eighth of the layers, and every third between.
func downType(layer, layers int) gguf.Type {
	if middle := layer >= layers/8 && layer < 7*layers/8; middle && (layer-layers/8)%3 != 2 {
		return gguf.Q4K
	}
	return gguf.Q6K
}
