package loader

import (
	"cmp"
	"fmt"
	"slices"
)

// heads returns a layer's numbers of query heads and of key-value heads.
func (m *Model) heads(layer int) (queries, keys int64) {
	queries = m.count("attention.head_count", layer, 0)
	return queries, m.count("attention.head_count_kv", layer, queries)
}

func (m *Model) checkAttention() error {
	for layer := range int(m.param("block_count")) {
		if queries, keys := m.heads(layer); keys > 0 && queries%keys != 0 {
			return fmt.Errorf("layer %d has %d attention heads, which is no multiple of its %d key-value heads", layer, queries, keys)
		}
	}
	if head := m.param("attention.key_length_swa"); head > 0 && m.count("rope.dimension_count_swa", 0, m.count("rope.dimension_count", 0, m.param("attention.key_length"))) > head {
		return fmt.Errorf("%s must be at most %d", m.key("rope.dimension_count_swa"), head)
	}
	if !slices.Contains(plainAttention, m.Arch) {
		return nil
	}
	queries, _ := m.heads(0)
	if queries == 0 {
		return fmt.Errorf("%s is missing or 0", m.key("attention.head_count"))
	}
	usual := m.param("embedding_length") / queries
	key, value := m.count("attention.key_length", 0, usual), m.count("attention.value_length", 0, usual)
	rope := m.count("rope.dimension_count", 0, key)
	switch {
	case key == 0 || key != value:
		return fmt.Errorf("attention keys have length %d and values %d; %s needs them equal, and not 0", key, value, m.Arch)
	case rope > key || rope%2 != 0 || rope != key && slices.Contains(wholeHeadRope, m.Arch):
		return fmt.Errorf("%s is %d, which does not suit heads of length %d", m.key("rope.dimension_count"), rope, key)
	}
	return cmp.Or(m.checkRopeSections(key), m.checkProjections(key))
}

func (m *Model) checkRopeSections(headLength int64) error {
	key := m.key("rope.dimension_sections")
	if _, set := m.meta[key]; !set || !slices.Contains(sectionedRope, m.Arch) {
		return nil
	}
	s := m.Uints(key)
	if len(s) != 4 || s[0]+s[1]+s[2] == 0 || s[0]+s[1]+s[2]+s[3] > uint64(headLength) {
		return fmt.Errorf("%s must be four lengths that share out a head of %d", key, headLength)
	}
	return nil
}

// checkProjections compares each layer's head counts with its tensors. llama.cpp checks the tensors
// against the first layer's counts, or the embedding's width, and then computes with each layer's own.
func (m *Model) checkProjections(headLength int64) error {
	outputs := map[string]int64{}
	for layer := range int(m.param("block_count")) {
		queries, keys := m.heads(layer)
		if slices.Contains(deltaNets, m.Arch) {
			queries *= 2 // each comes with a gate
		}
		for name, heads := range map[string]int64{"q": queries, "k": keys, "v": keys} {
			outputs[fmt.Sprintf("blk.%d.attn_%s.weight", layer, name)] = heads * headLength
		}
	}
	for _, t := range m.Tensors {
		if want, known := outputs[t.Name]; known && (len(t.Shape) != 2 || t.Shape[1] != want) {
			return fmt.Errorf("tensor %q has shape %v, but the head counts and lengths call for %d rows", t.Name, t.Shape, want)
		}
	}
	return nil
}

func (m *Model) checkRouting() error {
	experts, used := m.param("expert_count"), m.param("expert_used_count")
	groups, usedGroups := m.param("expert_group_count"), m.param("expert_group_used_count")
	switch {
	case used > experts || used == 0 && experts > 0:
		return fmt.Errorf("%s is %d, but %s is %d", m.key("expert_used_count"), used, m.key("expert_count"), experts)
	case groups > 0 && (groups >= experts || experts%groups != 0):
		return fmt.Errorf("%s is %d, and %d experts do not divide into so many groups", m.key("expert_group_count"), groups, experts)
	case groups > 1 && (usedGroups == 0 || usedGroups >= groups):
		return fmt.Errorf("%s is %d and must be from 1 to %d", m.key("expert_group_used_count"), usedGroups, groups-1)
	}
	return m.checkGraphSize(used)
}

// checkGraphSize refuses a model edited to use so many experts that its graph outgrows the room which
// llama.cpp gives it. The size is an estimate, so the counts that published models use are not held to it.
func (m *Model) checkGraphSize(used int64) error {
	const usual, nodesPerLayer, nodesPerExpert = 16, 52, 2
	room := max(1024, 8*int64(len(m.Tensors)))
	if used > usual && int64(len(m.ExpertLayers()))*(nodesPerLayer+nodesPerExpert*used) > room {
		return fmt.Errorf("%s is %d, more than llama.cpp's graph has room for", m.key("expert_used_count"), used)
	}
	return nil
}

// checkExpertTensors makes good what ExpertLayers promises.
func (m *Model) checkExpertTensors() error {
	experts := m.param("expert_count")
	for _, t := range m.Tensors {
		if expertName.MatchString(t.Name) && (len(t.Shape) != 3 || t.Shape[2] != experts) {
			return fmt.Errorf("tensor %q has shape %v, but %s is %d", t.Name, t.Shape, m.key("expert_count"), experts)
		}
	}
	layers := m.param("block_count")
	for _, layer := range m.ExpertLayers() {
		if int64(layer.Layer) >= layers {
			return fmt.Errorf("there is a tensor %q, but %s is %d", layer.Tensors[0].Name, m.key("block_count"), layers)
		}
	}
	return nil
}

func (m *Model) checkRecurrence() error {
	inner, state := m.param("ssm.inner_size"), m.param("ssm.state_size")
	heads, groups := m.param("ssm.time_step_rank"), m.param("ssm.group_count")
	shifts, isRWKV := tokenShifts[m.Arch]
	switch {
	case isRWKV && m.count("token_shift_count", 0, 2) != shifts:
		return fmt.Errorf("%s must be %d", m.key("token_shift_count"), shifts)
	case slices.Contains(doubledInnerSize, m.Arch) && inner != 2*m.param("embedding_length"):
		return fmt.Errorf("%s is %d and must be twice the embedding's length", m.key("ssm.inner_size"), inner)
	case slices.Contains(deltaNets, m.Arch) && inner != heads*state:
		return fmt.Errorf("%s is %d and must be %d heads times a state of %d", m.key("ssm.inner_size"), inner, heads, state)
	case slices.Contains(positiveCounts[m.Arch], "ssm.group_count") && (heads == 0 || heads%groups != 0 || inner%heads != 0):
		return fmt.Errorf("the recurrent layers' width of %d does not divide into %d heads in %d groups", inner, heads, groups)
	}
	return nil
}
