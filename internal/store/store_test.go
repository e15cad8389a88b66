package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/hub"
	"sluice/internal/hub/hubtest"
	"sluice/internal/store/storetest"
)

type files = map[string][]byte

// onProgress calls itself at every event of a pull.
type onProgress func(stage string)

func (f onProgress) Start(stage string, _ int64) { f(stage) }
func (f onProgress) Set(int64)                   { f("") }

func pullerFromEnvironment(t *testing.T) *Puller {
	t.Helper()
	home, homeErr := Home()
	client, err := hub.FromEnvironment()
	if err := errors.Join(homeErr, err); err != nil {
		t.Fatal(err)
	}
	client.RetryDelay = 0
	return &Puller{Store: Open(home), Hub: client, Supports: func(string) error { return nil }, Progress: onProgress(func(string) {})}
}

type fixture struct {
	*Puller
	t      *testing.T
	home   string
	server *hubtest.Hub
}

func setUp(t *testing.T) *fixture {
	home, server := storetest.Isolate(t)
	return &fixture{pullerFromEnvironment(t), t, home, server}
}

func (f *fixture) mustResolve(name string) Model {
	f.t.Helper()
	model, err := f.Resolve(f.t.Context(), name)
	if err != nil {
		f.t.Fatal(err)
	}
	return model
}

func (f *fixture) wantRefusal(name, text string) {
	f.t.Helper()
	_, err := f.Resolve(f.t.Context(), name)
	wantError(f.t, err, text)
}

func (f *fixture) wantListed(names ...string) {
	f.t.Helper()
	if models, err := f.Store.List(); err != nil || !slices.Equal(namesOf(models), names) {
		f.t.Errorf("listed %v, %v; want %v", namesOf(models), err, names)
	}
}

// diskUse is the size of every file in the store.
func (f *fixture) diskUse() (total int64) {
	_ = filepath.Walk(f.Store.dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += info.Size()
		}
		return err
	})
	return total
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestChoosingAFile(t *testing.T) {
	for _, c := range []struct{ files, want, chosen string }{
		{"m-Q8_0.gguf m-Q4_K_M.gguf m-Q4_K_S.gguf", "", "m-Q4_K_M.gguf"},
		{"m-Q2_K.gguf m-f16.gguf m-Q5_K_M.gguf", "", "m-Q5_K_M.gguf"},
		{"m-Q8_0.gguf m-UD-Q4_K_M.gguf", "", "m-UD-Q4_K_M.gguf"},
		{"gpt-oss-20b-mxfp4.gguf", "MXFP4", "gpt-oss-20b-mxfp4.gguf"},
		{"Q6_K-tune.Q4_K_M.gguf m.i1-IQ4_XS.gguf", "iq4_xs", "m.i1-IQ4_XS.gguf"},
		{"Q6_K-tune.Q4_K_M.gguf", "Q6_K", "there is no Q6_K; choose from Q4_K_M"},
		{"m-BF16.gguf mmproj-F16.gguf", "F16", "there is no F16; choose from BF16"},
		{"model.gguf imatrix.gguf", "", "model.gguf"},
		{"d-Q8_0.gguf larger-Q8_0.gguf", "Q8_0", "larger-Q8_0.gguf"},
		{"d-Q8_0.gguf larger-Q8_0.gguf", "d-Q8_0", "d-Q8_0.gguf"},
		{"a-Q8_0.gguf b-Q4_0.gguf", "a-Q8_0.gguf", "a-Q8_0.gguf"},
		{"Q8_0/m-00002-of-00002.gguf Q8_0/m-00001-of-00002.gguf", "q8_0", "Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf"},
		{"m-Q8_0-00001-of-00003.gguf m-Q8_0-00003-of-00003.gguf", "", "the shard m-Q8_0-00002-of-00003.gguf is missing"},
	} {
		var listed []hub.File
		for _, path := range strings.Fields(c.files) {
			listed = append(listed, hub.File{Path: path, Size: int64(len(path))})
		}
		chosen, err := chooseVariant(variantsOf(listed), c.want)
		var paths []string
		for _, file := range chosen.files {
			paths = append(paths, file.Path)
		}
		if err != nil {
			paths = []string{err.Error()}
		}
		if got := strings.Join(paths, " "); got != c.chosen {
			t.Errorf("%q of %s: got %s, want %s", c.want, c.files, got, c.chosen)
		}
	}
}

func TestMistakesNeverReachTheHub(t *testing.T) {
	f := setUp(t)
	t.Chdir(f.home)
	storetest.WriteFiles(t, ".", files{"models/granite.gguf": nil, "two/a.gguf": nil, "two/b.gguf": nil, "raw/model.safetensors": nil})
	for name, want := range map[string]string{
		"models/granit.gguf":  "did you mean models/granite.gguf?",
		"other/model.gguf":    "other/model.gguf: file does not exist",
		"models/absent":       "write hf.co/models/absent",
		"./absent":            "does not exist",
		"../../absent/x:Q8_0": "does not exist",
		"a/b/c":               "does not exist",
		"two":                 "holds 2 models",
		"raw":                 "sluice pull raw",
		"qwen3-30b-a3":        "did you mean qwen3-30b-a3b?",
		"gptoss-20b":          "did you mean gpt-oss-20b?",
		"granite":             "did you mean granite-moe?",
		"owner/repo:../x":     "no such model",
		"llama":               "owner/repo[:quant]",
		"":                    "no such model",
	} {
		f.wantRefusal(name, want)
	}
	if f.server.Requests.Load() != 0 {
		t.Error("the hub was asked")
	}
	f.wantRefusal("Qwen/Qwen3-30B-A3B-GUF", "did you mean Qwen/Qwen3-30B-A3B-GGUF?")
}

func TestPaths(t *testing.T) {
	f := setUp(t)
	storetest.WriteFiles(t, f.home, files{"split/m-00001-of-00002.gguf": []byte("abc"), "split/m-00002-of-00002.gguf": []byte("de")})
	first := filepath.Join(f.home, "split/m-00001-of-00002.gguf")
	for _, path := range []string{first, filepath.Dir(first)} {
		if m := f.mustResolve(path); m.Name != "m" || m.Path != first || m.Bytes != 5 || m.Source != SourceFile {
			t.Errorf("%s: got %+v", path, m)
		}
	}
	if _, err := f.Store.Find(first); !errors.Is(err, ErrNotFound) {
		t.Errorf("Find took a path: %v", err)
	}
}

func TestOtherProgramsModels(t *testing.T) {
	f := setUp(t)
	digest := strings.Repeat("a", 64)
	manifest := func(digest string, size int) []byte {
		return fmt.Appendf(nil, `{"layers": [{"mediaType": "other"}, {"mediaType": %q, "digest": "sha256:%s", "size": %d}]}`, ollamaWeights, digest, size)
	}
	const cache = ".cache/huggingface/hub/models--Qwen--Qwen3-30B-A3B-GGUF/"
	storetest.WriteFiles(t, f.home, files{
		cache + "blobs/123": []byte("GGUF"),
		cache + "snapshots/abc/m-Q8_0-00001-of-00002.gguf":       []byte("GGUF"),
		".lmstudio/models/owner/repo/m-Q6_K.gguf":                []byte("GGUF"),
		".lmstudio/models/owner/repo/mmproj-F16.gguf":            []byte("GGUF"),
		"ollama/blobs/sha256-" + digest:                          []byte("GGUF"),
		"ollama/manifests/registry.ollama.ai/library/olm/latest": manifest(digest, 4),
		"ollama/manifests/hf.co/owner/other/Q4_0":                manifest(digest, 4),
		"ollama/manifests/registry.ollama.ai/library/olm/short":  manifest(digest, 5),
		"ollama/manifests/registry.ollama.ai/library/olm/escape": manifest("../sha256-"+digest, 4),
		"ollama/manifests/registry.ollama.ai/library/olm/broken": []byte("{"),
	})
	if err := os.Symlink("../../blobs/123", filepath.Join(f.home, cache, "snapshots/abc/m-Q4_K_M.gguf")); err != nil {
		t.Fatal(err)
	}
	f.wantListed("olm:latest", "owner/other:Q4_0", "owner/repo:Q6_K", "qwen3-30b-a3b")
	for name, source := range map[string]string{
		"qwen3-30b-a3b": SourceHuggingFace, "hf.co/qwen/qwen3-30b-a3b-gguf": SourceHuggingFace,
		"owner/repo": SourceLMStudio, "olm": SourceOllama, "owner/other:q4_0": SourceOllama,
	} {
		model := f.mustResolve(name)
		_, err := f.Store.Remove(name)
		wantError(t, err, "belongs to "+source)
		if content, _ := os.ReadFile(model.Path); model.Source != source || model.Bytes != 4 || string(content) != "GGUF" {
			t.Errorf("%s: got %+v holding %q", name, model, content)
		}
	}
	if f.server.Requests.Load() != 0 || f.diskUse() != 0 {
		t.Error("a model was fetched or copied")
	}
}

// The layout is a stored format: a store that an earlier release wrote must stay readable.
func TestStoredLayout(t *testing.T) {
	f := setUp(t)
	storetest.WriteFiles(t, f.home, files{
		"sluice/models/owner/repo/Q8_0/any.gguf":                                []byte("GGUF"),
		"sluice/models/owner/repo/Q4_K_M/any.gguf":                              []byte("GGUF"),
		"sluice/models/HuggingFaceTB/SmolLM2-135M-Instruct/F16/model-F16.gguf":  []byte("GGUF"),
		"sluice/models/.partial/owner@late@Q8_0/0123456789abcdef/any.gguf.part": []byte("GG"),
	})
	f.wantListed("owner/repo:Q4_K_M", "owner/repo:Q8_0", "smollm2:F16")
	if model, err := f.Store.Find("OWNER/repo"); model.Name != "owner/repo:Q4_K_M" {
		t.Errorf("got %+v, %v", model, err)
	}
	_, err := f.Store.Remove("owner/repo")
	wantError(t, err, "owner/repo:Q4_K_M or owner/repo:Q8_0")
	_, err = f.Store.Remove("smollm2")
	wantError(t, err, "did you mean smollm2:F16?")
	for name, size := range map[string]int64{"owner/repo:q8_0": 4, "smollm2:F16": 4, "owner/late": 2} {
		if model, err := f.Store.Remove(name); err != nil || model.Bytes != size {
			t.Errorf("%s: removed %+v, %v", name, model, err)
		}
	}
	f.wantListed("owner/repo:Q4_K_M")
	if f.diskUse() != 4 {
		t.Errorf("%d bytes are left", f.diskUse())
	}
}
