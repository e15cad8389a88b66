package engine

import (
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
// Biases are ignored, and a router that is not F32 is left out: guesses are only hints.
func setLookaheads(file *loader.Model, s shape, model *llama.Model) error {
	var router, norm, nextNorm []float32
	for i := 0; i+1 < len(s.layers); i++ {
		this, next := s.layers[i].Layer, s.layers[i+1].Layer
		var errs [3]error
		router, errs[0] = readFloats(router, file, next, "ffn_gate_inp.weight")
		norm, errs[1] = readFloats(norm, file, this, "ffn_norm.weight", "post_attention_norm.weight")
		nextNorm, errs[2] = readFloats(nextNorm, file, next, "ffn_norm.weight", "post_attention_norm.weight")
		for _, err := range errs {
			if err != nil {
				return err
			}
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
