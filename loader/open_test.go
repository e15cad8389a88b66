package loader_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"sluice/internal/gguf"
	"sluice/internal/synth"
	"sluice/internal/synth/synthtest"
	"sluice/loader"
)

func mustOpen(t testing.TB, path string) *loader.Model {
	t.Helper()
	m, err := loader.Open(path)
	check(t, err)
	return m
}

func TestOpenFindsExperts(t *testing.T) {
	for kind, want := range map[synth.Kind]struct {
		arch, quantization string
		layers             []int
	}{
		synth.Qwen3MoE: {"qwen3moe", "Q8_0", []int{0, 1, 2, 3}},
		synth.Mixed:    {"qwen3moe", "Q4_K_M", []int{0, 1, 2, 3}},
		synth.GPTOSS:   {"gpt-oss", "MXFP4", []int{0, 1, 2, 3}},
		synth.Shared:   {"deepseek", "Q8_0", []int{1, 2, 3}},
		synth.Hybrid:   {"qwen3next", "Q8_0", []int{0, 1, 2, 3}},
		synth.Dense:    {"llama", "Q8_0", nil},
	} {
		m := mustOpen(t, synthtest.Path(t, kind))
		var layers []int
		for _, layer := range m.ExpertLayers() {
			layers = append(layers, layer.Layer)
			if layer.Experts != 16 || len(layer.Tensors) != 3 {
				t.Errorf("%s: %+v", kind, layer)
			}
		}
		if m.Arch != want.arch || m.Quantization() != want.quantization || !slices.Equal(layers, want.layers) {
			t.Errorf("%s: got %s %s with experts in %v", kind, m.Arch, m.Quantization(), layers)
		}
	}
}

func TestFusedExpertsOfAnUnknownArchitecture(t *testing.T) {
	d := readDraft(t, synthtest.Path(t, synth.Shared)).with(becomes("novel"), edit{"general.file_type", nil},
		edit{"blk.1.ffn_gate_exps.weight", nil}, edit{"blk.1.ffn_up_exps.weight", "blk.1.ffn_gate_up_exps.weight"})
	m := mustOpen(t, save(t, "sha256-0123abcd", d.bytes(t, true))) // named as Ollama names its blobs
	tensors := m.ExpertLayers()[0].Tensors
	if len(tensors) != 2 || tensors[0].Name != "blk.1.ffn_gate_up_exps.weight" || m.Quantization() != "Q8_0" {
		t.Errorf("got %s with %+v", m.Quantization(), tensors)
	}
}

func TestMetadata(t *testing.T) {
	d := readDraft(t, synthtest.Path(t, synth.Dense)).with(edit{"flags", []bool{true, false}}, edit{"signed", []int32{1, -1}})
	m := mustOpen(t, save(t, "model.gguf", d.bytes(t, true)))
	pair := func(value any, ok bool) []any { return []any{value, ok} }
	for i, c := range [][2]any{
		{pair(m.Uint("llama.block_count")), pair(uint64(4), true)},
		{pair(m.Uint("flags")), pair(uint64(0), false)},
		{pair(m.Float("llama.rope.freq_base")), pair(1e6, true)},
		{pair(m.Text("tokenizer.ggml.model")), pair("gpt2", true)},
		{pair(m.Text("tokenizer.ggml.tokens")), pair("", false)},
		{m.Uints("flags"), []uint64{1, 0}},
		{m.Uints("llama.block_count"), []uint64{4}},
		{slices.Concat(m.Uints("signed"), m.Uints("absent"), m.Uints("general.name")), []uint64(nil)},
		{[]int{m.Len("flags"), m.Len("general.name"), m.Len("absent")}, []int{2, 0, 0}},
	} {
		if !reflect.DeepEqual(c[0], c[1]) {
			t.Errorf("case %d: got %v, want %v", i, c[0], c[1])
		}
	}
}

func writeShards(t *testing.T, kind synth.Kind) []string {
	first, err := synth.WriteSplit(filepath.Join(t.TempDir(), "model.gguf"), kind, 3)
	check(t, err)
	return []string{first, strings.Replace(first, "00001-of", "00002-of", 1), strings.Replace(first, "00001-of", "00003-of", 1)}
}

func TestAnyShardOpensTheWholeModel(t *testing.T) {
	whole, paths := readDraft(t, synthtest.Path(t, synth.Shared)), writeShards(t, synth.Shared)
	files := [][]byte{contents(t, paths[0]), contents(t, paths[1]), contents(t, paths[2])}
	for _, path := range paths {
		m := mustOpen(t, path)
		if !slices.Equal(m.Paths, paths) || len(m.Tensors) != len(whole.tensors) {
			t.Fatalf("got %d tensors in %v", len(m.Tensors), m.Paths)
		}
		for _, tensor := range m.Tensors {
			if !bytes.Equal(files[tensor.Shard][tensor.Offset:][:tensor.Size], whole.data[tensor.Name]) {
				t.Fatalf("%+v has the wrong bytes", tensor)
			}
		}
	}
}

func TestBadShardIsNamed(t *testing.T) {
	rewrite := func(e edit) func([]string) error {
		return func(paths []string) error {
			return os.WriteFile(paths[1], readDraft(t, paths[1]).with(e).bytes(t, true), 0o644)
		}
	}
	for reason, spoil := range map[string]func(paths []string) error{
		"shard 2 of 3 is missing": func(paths []string) error { return os.Remove(paths[1]) },
		"truncated":               func(paths []string) error { return os.Truncate(paths[1], 100_000) },
		"this is shard 3 of 3":    func(paths []string) error { return os.Rename(paths[2], paths[1]) },
		"this is shard 2 of 4":    rewrite(edit{"split.count", uint16(4)}),
		"not a uint16":            rewrite(edit{"split.no", 1}),
		"below split.count":       rewrite(edit{"split.no", nil}),
		"is also in":              rewrite(edit{"blk.2.attn_norm.weight", "output_norm.weight"}),
	} {
		paths := writeShards(t, synth.Dense)
		check(t, spoil(paths))
		if _, err := os.Stat(paths[2]); err != nil {
			check(t, os.Link(paths[1], paths[2]))
		}
		_, err := loader.Open(paths[0])
		expectError(t, err, paths[1], reason, "download")
	}
	paths := writeShards(t, synth.Dense)
	check(t, rewrite(edit{"blk.2.attn_norm.weight", nil})(paths))
	_, err := loader.Open(paths[0])
	expectError(t, err, "hold 38 tensors and should hold 39")
	_, err = loader.Open(save(t, "renamed.gguf", contents(t, paths[2])))
	expectError(t, err, "renamed.gguf", "name it model-00003-of-00003.gguf")
}

func TestWrongFilesAreExplained(t *testing.T) {
	path := synthtest.Path(t, synth.Dense)
	good, d := string(contents(t, path)), readDraft(t, path)
	edited := func(edits ...edit) string { return string(d.with(edits...).bytes(t, false)) }
	// Ollama numbers MXFP4 as 4, a type that ggml has retired.
	retype := func(file string) string {
		return strings.Replace(file, "\x20\x01\x00\x00\x00\x00\x00\x00\x08", "\x20\x01\x00\x00\x00\x00\x00\x00\x04", 1)
	}
	for _, c := range []struct{ file, cause, wayOut string }{
		{"", "empty", "download it again"},
		{"GG", "truncated", "download it again"},
		{good[:3000], "ends inside its header", "download it again"},
		{good[:len(good)-1], "1 bytes too few", "download it again"},
		{"GGUF\x03\x00\x00\x00" + strings.Repeat("\xff", 100), "invalid GGUF", "download it again"},
		{"GGUF\x01" + good[5:], "version 1", "version 2 or 3"},
		{retype(good), "unknown quantization type 4", "Q4_K_M"},
		{"\ufeff\n<!DOCTYPE html><html>", "web page", "/resolve/"},
		{"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer", "git lfs pull"},
		{"\x10\x27\x00\x00\x00\x00\x00\x00{\"__metadata__\":", "safetensors", "sluice pull"},
		{"tjgg\x03", "GGML format", "sluice pull"},
		{"PK\x03\x04", "zip", "unpack"},
		{"\x1f\x8b\x08", "compressed", "unpack"},
		{`{"schemaVersion":2}`, "Ollama manifest", "blob"},
		{`{"error":"Repository not found"}`, "Repository not found", "sluice pull"},
		{string(make([]byte, 9000)), "zeros", "download it again"},
		{"Entry not found", `not a GGUF file (it starts "Entry not found")`, "sluice pull"},
		{edited(becomes("gptoss")), "Ollama's own layout", "ggml-org/gpt-oss-20b-GGUF"},
		{retype(edited(becomes("gptoss"))), "Ollama's own layout", "ggml-org/gpt-oss-20b-GGUF"},
		{edited(becomes("clip")), "projector", "own GGUF"},
		{edited(becomes("t5")), "not a decoder-only", "choose"},
		{edited(edit{"general.type", "adapter"}), "LoRA", "merge"},
		{edited(edit{"", func(d *draft) { d.tensors = nil }}), "no tensors", "own GGUF"},
	} {
		path := save(t, "model.gguf", []byte(c.file))
		_, err := loader.Open(path)
		expectError(t, err, path, c.cause, c.wayOut)
	}
}

func TestWrongPathsAreExplained(t *testing.T) {
	folder := t.TempDir()
	pipe, model := filepath.Join(folder, "pipe"), save(t, "model.gguf", nil)
	check(t, syscall.Mkfifo(pipe, 0o644))
	for path, reason := range map[string]string{
		folder:              "directory; give the path of a .gguf",
		pipe:                "not a regular file",
		filepath.Dir(model): "such as " + model,
		filepath.Dir(save(t, "model.safetensors", nil)): "safetensors files and no GGUF",
	} {
		_, err := loader.Open(path)
		expectError(t, err, path, reason)
	}
	if _, err := loader.Open(filepath.Join(folder, "absent.gguf")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestInspectNeedsOnlyHeaders(t *testing.T) {
	paths := writeShards(t, synth.GPTOSS)
	var headers []io.Reader
	for _, path := range paths {
		file := contents(t, path)
		header, err := gguf.Read(bytes.NewReader(file))
		check(t, err)
		headers = append(headers, bytes.NewReader(file[:header.Length]))
	}
	m, err := loader.Inspect("owner/repo", headers...)
	check(t, err)
	if !reflect.DeepEqual(m.Tensors, mustOpen(t, paths[0]).Tensors) {
		t.Error("Inspect and Open disagree")
	}

	first := contents(t, paths[0])
	_, err = loader.Inspect("owner/repo", bytes.NewReader(first))
	expectError(t, err, "owner/repo", "shard 1 of 3")
	for _, cut := range []int{0, 100, 3000} {
		broken := io.MultiReader(bytes.NewReader(first[:cut]), iotest.ErrReader(syscall.ECONNRESET))
		if _, err := loader.Inspect("owner/repo", broken); !errors.Is(err, syscall.ECONNRESET) || strings.Contains(err.Error(), "invalid") {
			t.Errorf("a connection lost at byte %d: %v", cut, err)
		}
	}
}

func TestIdentity(t *testing.T) {
	identity := func(path string) [32]byte {
		id, err := mustOpen(t, path).Identity()
		check(t, err)
		return id
	}
	path := synthtest.Path(t, synth.Dense)
	original, d := identity(path), readDraft(t, path)
	if identity(save(t, "copy", contents(t, path))) != original {
		t.Error("a copy differs")
	}
	seen := map[[32]byte]bool{original: true}
	for _, tensor := range mustOpen(t, path).Tensors[:12] {
		tuned := contents(t, path)
		for i := range tensor.Size {
			tuned[tensor.Offset+i]++
		}
		seen[identity(save(t, "tuned", tuned))] = true
	}
	for _, base := range []float32{1e4, 2e4} {
		seen[identity(save(t, "edited", d.with(edit{".rope.freq_base", base}).bytes(t, true)))] = true
	}
	if len(seen) != 15 {
		t.Errorf("15 models have %d identities", len(seen))
	}

	paths := writeShards(t, synth.Dense)
	m := mustOpen(t, paths[0])
	check(t, os.Truncate(paths[2], 5000))
	_, err := m.Identity()
	expectError(t, err, paths[2])
}
