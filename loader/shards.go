package loader

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"sluice/internal/gguf"
)

// shard is one file of a model.
type shard struct {
	*gguf.Header
	path         string
	index, count int
}

func newShard(path string, header *gguf.Header) (shard, error) {
	s := shard{Header: header, path: path, count: 1}
	// llama.cpp aborts on a later shard whose number has another type.
	for _, key := range []string{"split.count", "split.no"} {
		if value, set := header.Meta[key]; set && value.TypeName() != "uint16" {
			return shard{}, damaged(path, fmt.Errorf("%s is a %s, not a uint16", key, value.TypeName()))
		}
	}
	if count, _ := header.Meta["split.count"].Uint(0); count > 1 {
		index, set := header.Meta["split.no"].Uint(0)
		if !set || index >= count {
			return shard{}, damaged(path, fmt.Errorf("split.no must be below split.count, which is %d", count))
		}
		s.index, s.count = int(index), int(count)
	}
	return s, nil
}

// end is where the last tensor's data ends.
func (s shard) end() int64 {
	if len(s.Tensors) == 0 {
		return s.Length
	}
	last := s.Tensors[len(s.Tensors)-1]
	return last.Offset + last.Size()
}

// siblings returns the paths of all the model's shards, its own included.
func (s shard) siblings() ([]string, error) {
	if s.count == 1 {
		return []string{s.path}, nil
	}
	suffix := func(index int) string { return fmt.Sprintf("-%05d-of-%05d.gguf", index+1, s.count) }
	stem, named := strings.CutSuffix(s.path, suffix(s.index))
	if !named || stem == "" {
		return nil, fmt.Errorf("%s: this is shard %d of %d, and its name does not lead to the others; "+
			"name it model%s, and the others likewise in the same folder", s.path, s.index+1, s.count, suffix(s.index))
	}
	paths := make([]string, s.count)
	for i := range paths {
		paths[i] = stem + suffix(i)
	}
	return paths, nil
}

// assemble joins shards into one model and checks it.
func assemble(shards []shard) (*Model, error) {
	m := &Model{meta: shards[0].Meta}
	m.Arch, _ = m.Text("general.architecture")
	owners := map[string]string{}
	for i, s := range shards {
		if s.index != i || s.count != len(shards) {
			return nil, mismatched(s.path, fmt.Errorf("this is shard %d of %d, in the place of shard %d of %d",
				s.index+1, s.count, i+1, len(shards)))
		}
		for _, t := range s.Tensors {
			if owner, seen := owners[t.Name]; seen {
				return nil, mismatched(s.path, fmt.Errorf("tensor %q is also in %s", t.Name, filepath.Base(owner)))
			}
			owners[t.Name] = s.path
			m.Tensors = append(m.Tensors, Tensor{t.Name, uint32(t.Type), t.Shape, i, t.Offset, t.Size()})
		}
		m.Paths, m.headerLengths = append(m.Paths, s.path), append(m.headerLengths, s.Length)
	}
	if len(shards) > 1 {
		if m.meta["split.tensors.count"].TypeName() != "int32" {
			return nil, damaged(m.Paths[0], errors.New("split.tensors.count is missing or not an int32"))
		}
		if want, _ := m.Uint("split.tensors.count"); want != uint64(len(m.Tensors)) {
			return nil, mismatched(m.Paths[0], fmt.Errorf("the shards hold %d tensors and should hold %d", len(m.Tensors), want))
		}
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, nil
}

func mismatched(path string, cause error) error {
	return fmt.Errorf("%s: %w; download every shard again from one source", path, cause)
}
