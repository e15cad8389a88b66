package engine

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"unsafe"

	"sluice/internal/llama"
	"sluice/loader"
)

// setLookaheads gives each layer the router of the next. The residual stream changes little from one
// layer to the next but the norms before their routers differ, so the ratio of the two is folded in.
// A router that is not F32 is left out, as is any bias after its activation: guesses are only hints.
func (x *experts) setLookaheads(file *loader.Model, model *llama.Model) error {
	s := x.shape
	x.guessBiases = make([][]float32, len(s.layers))
	var router, norm, nextNorm []float32
	for i := 0; i+1 < len(s.layers); i++ {
		this, next := s.layers[i].Layer, s.layers[i+1].Layer
		var errs [4]error
		router, errs[0] = readFloats(router, file, next, "ffn_gate_inp.weight")
		x.guessBiases[i], errs[1] = readFloats(nil, file, next, "ffn_gate_inp.bias")
		norm, errs[2] = readFloats(norm, file, this, "ffn_norm.weight", "post_attention_norm.weight")
		nextNorm, errs[3] = readFloats(nextNorm, file, next, "ffn_norm.weight", "post_attention_norm.weight")
		if err := cmp.Or(errs[:]...); err != nil {
			return err
		}
		if len(router) != s.experts*s.width {
			continue
		}
		if len(norm) == s.width && len(nextNorm) == s.width {
			foldNorms(router, norm, nextNorm)
		}
		model.SetLookahead(i, router, s.width)
	}
	return nil
}

// biasGuess completes the scores of a layer's lookahead router.
func (x *experts) biasGuess(layer int, scores []float32) {
	if bias := x.guessBiases[layer]; len(bias) == x.shape.experts {
		for row := range slices.Chunk(scores, len(bias)) {
			for expert := range row {
				row[expert] += bias[expert]
			}
		}
	}
}

func foldNorms(router, norm, nextNorm []float32) {
	// A channel that this layer's norm all but erases tells nothing, and must not swamp its neighbours in Q8_0.
	const maxRatio = 8
	for i, weight := range norm {
		if norm[i] = nextNorm[i] / weight; !(math.Abs(float64(norm[i])) <= maxRatio) {
			norm[i] = 0
		}
	}
	for row := range slices.Chunk(router, len(norm)) {
		for i, ratio := range norm {
			row[i] *= ratio
		}
	}
}

// readFloats reads the first of a layer's tensors that exists, into values. It gives nothing unless that is F32.
func readFloats(values []float32, file *loader.Model, layer int, names ...string) ([]float32, error) {
	for _, name := range names {
		name = fmt.Sprintf("blk.%d.%s", layer, name)
		index := slices.IndexFunc(file.Tensors, func(t loader.Tensor) bool { return t.Name == name })
		if index < 0 {
			continue
		}
		t := file.Tensors[index]
		if t.Type != 0 || t.Size == 0 {
			break
		}
		shard, err := os.Open(file.Paths[t.Shard])
		if err != nil {
			return nil, err
		}
		defer shard.Close()
		values = slices.Grow(values[:0], int(t.Size/4))[:t.Size/4]
		_, err = shard.ReadAt(unsafe.Slice((*byte)(unsafe.Pointer(&values[0])), t.Size), t.Offset)
		return values, err
	}
	return values[:0], nil
}
