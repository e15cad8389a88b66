package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sluice/loader"
)

// shape is what a model's header says of the memory that it will take.
type shape struct {
	denseBytes, expertBytes, fileBytes, parameters int64
	// lookupBytes of denseBytes are an embedding table, of which a token reads one row.
	lookupBytes int64
	// blockBytes is the weights of each layer, and last those of the output.
	blockBytes     []int64
	embeddingBytes int64

	layers        []loader.ExpertLayer
	experts, used int
	// Experts of one size share a class of slots. classOf is by index in layers.
	classOf []int
	classes []slotClass

	trained, width, vocabulary int
	// Keys and values per token, in layers that see everything and in those with a window.
	fullValues, windowValues int64
	window                   int
	// recurrentValues is the state of one sequence.
	recurrentValues int64
	// activations bounds the values that one token of a batch is computed in.
	activations int64
}

type slotClass struct {
	bytes  int64
	layers int
}

// windowPeriods gives, for architectures with sliding windows, one in how many layers sees everything.
// llama.cpp has these in its code. Others are planned as if every layer had both kinds of state.
var windowPeriods = map[string]int{"gpt-oss": 2, "gemma2": 2, "gemma3": 6, "gemma3n": 5, "cohere2": 4, "exaone4": 4, "olmo2": 4}

// readShape describes the part of a model that is left when workers take its last layers, the output being one.
func readShape(m *loader.Model, remote int) shape {
	number := func(key string) int64 { return int64(slices.Max(append(m.Uints(m.Arch+"."+key), 0))) }
	s := shape{
		blockBytes: make([]int64, number("block_count")+1), used: int(number("expert_used_count")),
		trained: int(number("context_length")), width: int(number("embedding_length")),
		vocabulary: m.Len("tokenizer.ggml.tokens"), window: int(number("attention.sliding_window")),
	}
	// Layers for predicting several tokens at once come last, and are not loaded.
	local := min(len(s.blockBytes)-remote, len(s.blockBytes)-1-int(number("nextn_predict_layers")))
	s.layers = slices.DeleteFunc(slices.Clone(m.ExpertLayers()), func(l loader.ExpertLayer) bool { return l.Layer >= local })
	var widest int64
	output, recurrent := &s.blockBytes[len(s.blockBytes)-1], map[int]bool{}
	for _, t := range m.Tensors {
		s.parameters += product(t.Shape)
		s.fileBytes += t.Size
		var layer int
		var part string
		if _, err := fmt.Sscanf(t.Name, "blk.%d.%s", &layer, &part); err == nil && layer >= 0 && layer < len(s.blockBytes)-1 {
			s.blockBytes[layer] += t.Size
			recurrent[layer] = recurrent[layer] || strings.HasPrefix(part, "ssm_") || strings.HasPrefix(part, "time_mix") || strings.HasPrefix(part, "shortconv")
			if len(t.Shape) == 2 {
				widest = max(widest, t.Shape[0], t.Shape[1])
			}
			if layer >= local {
				continue
			}
		}
		s.denseBytes += t.Size
		switch t.Name {
		case "token_embd.weight":
			s.embeddingBytes = t.Size
		case "output.weight":
			*output = t.Size
		}
	}
	if *output > 0 {
		s.lookupBytes = s.embeddingBytes
		s.denseBytes -= *output * int64(min(remote, 1))
	}
	*output = cmp.Or(*output, s.embeddingBytes)
	s.readExperts()
	s.readState(m, number, recurrent)

	s.activations = 6*int64(s.width) + 4*widest
	if len(s.layers) > 0 {
		hidden := min(s.layers[0].Tensors[0].Shape[0], s.layers[0].Tensors[0].Shape[1])
		s.activations += int64(s.used)*(int64(s.width)+2*hidden) + 6*int64(s.experts)
	}
	if s.recurrentValues > 0 {
		s.activations += 24 * widest // scans work on whole chunks
	}
	return s
}

func (s *shape) readExperts() {
	for _, layer := range s.layers {
		var slot int64
		for _, t := range layer.Tensors {
			s.expertBytes += t.Size
			slot += partBytes(t, layer.Experts)
		}
		class := slices.IndexFunc(s.classes, func(c slotClass) bool { return c.bytes == slot })
		if class < 0 {
			class, s.classes = len(s.classes), append(s.classes, slotClass{bytes: slot})
		}
		s.classes[class].layers++
		s.classOf, s.experts = append(s.classOf, class), layer.Experts
	}
	s.denseBytes -= s.expertBytes
}

// partBytes is the room for one expert of a tensor, wherever in a block of the file it starts.
func partBytes(t loader.Tensor, experts int) int64 {
	return loader.Extent{Offset: 4095, Size: t.Size / int64(experts)}.Span()
}

func (s *shape) readState(m *loader.Model, number func(string) int64, recurrent map[int]bool) {
	heads := max(number("attention.head_count"), 1)
	headWidth := cmp.Or(number("attention.key_length"), int64(s.width)/heads) + cmp.Or(number("attention.value_length"), int64(s.width)/heads)
	kvHeads := m.Uints(m.Arch + ".attention.head_count_kv")
	period, pattern := windowPeriods[m.Arch], m.Uints(m.Arch+".attention.sliding_window_pattern")
	if len(pattern) == 1 {
		pattern = nil // a period, which architectures count from different layers
	}
	for layer := range int(number("block_count")) {
		headWidth, slides, sees := headWidth, period == 0 || layer%period != period-1, period == 0 || layer%period == period-1
		if layer < len(pattern) {
			if slides, sees = pattern[layer] != 0, pattern[layer] == 0; slides {
				headWidth = cmp.Or(number("attention.key_length_swa")+number("attention.value_length_swa"), headWidth)
			}
		}
		values := number("attention.head_count") * headWidth
		if len(kvHeads) > 0 {
			values = int64(kvHeads[layer%len(kvHeads)]) * headWidth
		}
		if recurrent[layer] {
			inner, state := cmp.Or(number("ssm.inner_size"), int64(s.width)), cmp.Or(number("ssm.state_size"), number("wkv.head_size"))
			s.recurrentValues += inner*state + max(number("ssm.conv_kernel"), 4)*(inner+2*state*number("ssm.group_count"))
			// Falcon-H1 attends and scans in every layer.
			if m.Arch != "falcon-h1" {
				continue
			}
		}
		if s.window > 0 && slides {
			s.windowValues += values
		}
		if s.window == 0 || sees {
			s.fullValues += values
		}
	}
	// A window that is not in the table is often only nominal, and as long as the context.
	if period == 0 && pattern == nil && s.window > 4096 {
		s.window, s.windowValues = 0, 0
	}
}

// expertTensors names them layer by layer.
func (s shape) expertTensors() [][]string {
	names := make([][]string, len(s.layers))
	for i, layer := range s.layers {
		for _, t := range layer.Tensors {
			names[i] = append(names[i], t.Name)
		}
	}
	return names
}

// costlySequences says that each sequence id takes many megabytes, used or not.
func (s shape) costlySequences() bool { return s.recurrentValues > 0 || s.window > 256 }

// layerBytes is the size of the largest layer's experts in slots.
func (s shape) layerBytes() (bytes int64) {
	for _, c := range s.classes {
		bytes = max(bytes, c.bytes*int64(s.experts))
	}
	return bytes
}

// slotBytes is the size of one slot in every layer.
func (s shape) slotBytes() (bytes int64) {
	for _, c := range s.classes {
		bytes += c.bytes * int64(c.layers)
	}
	return bytes
}

func product(shape []int64) int64 {
	n := int64(1)
	for _, size := range shape {
		n *= size
	}
	return n
}
