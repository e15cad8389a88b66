package store

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sluice/internal/hub"
)

// Other programs' folders are only read, and whatever is unreadable or unfinished in them is passed over.

const (
	ollamaRegistry = "registry.ollama.ai/"
	ollamaWeights  = "application/vnd.ollama.image.model"
)

var ollamaDigest = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// glob returns slash paths relative to root, which may itself hold pattern characters.
func glob(root, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(cmp.Or(root, os.DevNull)), pattern)
	return matches
}

// under joins path to the folder in an environment variable, or gives "" if that is not set.
func under(variable, path string) string {
	if folder := os.Getenv(variable); folder != "" {
		return filepath.Join(folder, path)
	}
	return ""
}

// filesIn describes the regular files of folder that match one of the patterns, following links.
func filesIn(folder string, patterns ...string) (files []hub.File) {
	for _, pattern := range patterns {
		for _, name := range glob(folder, pattern) {
			if info, err := os.Stat(filepath.Join(folder, name)); err == nil && info.Mode().IsRegular() {
				files = append(files, hub.File{Path: name, Size: info.Size()})
			}
		}
	}
	return files
}

// modelsIn returns the whole models in a folder laid out like the repository that it came from.
func modelsIn(folder, repo, source string) (models []Model) {
	for _, v := range variantsOf(filesIn(folder, "*"+ggufSuffix, "*/*"+ggufSuffix)) {
		model, err := modelAt(filepath.Join(folder, v.files[0].Path), source)
		if err == nil && v.checkWhole() == nil {
			model.ref = ref{repo, v.quant}
			model.Name, model.Bytes = model.ref.String(), totalSize(v.files)
			models = append(models, model)
		}
	}
	return models
}

func modelAt(path, source string) (Model, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Model{}, err
	}
	return Model{Path: path, Source: source, Bytes: info.Size(), Modified: info.ModTime()}, nil
}

func huggingFaceModels() (models []Model) {
	root := cmp.Or(under("HF_HUB_CACHE", ""), under("HF_HOME", "hub"),
		under("XDG_CACHE_HOME", "huggingface/hub"), under("HOME", ".cache/huggingface/hub"))
	for _, snapshot := range glob(root, "models--*--*/snapshots/*") {
		folder, _, _ := strings.Cut(strings.TrimPrefix(snapshot, "models--"), "/")
		models = append(models, modelsIn(filepath.Join(root, snapshot), strings.Replace(folder, "--", "/", 1), SourceHuggingFace)...)
	}
	// The first of a name wins, and that should be the newest snapshot.
	slices.SortStableFunc(models, func(a, b Model) int { return b.Modified.Compare(a.Modified) })
	return models
}

func lmStudioModels() (models []Model) {
	var settings struct{ DownloadsFolder string }
	readJSON(under("HOME", ".lmstudio/settings.json"), &settings)
	for _, root := range []string{settings.DownloadsFolder, under("HOME", ".lmstudio/models"), under("HOME", ".cache/lm-studio/models")} {
		for _, repo := range glob(root, "*/*") {
			models = append(models, modelsIn(filepath.Join(root, repo), repo, SourceLMStudio)...)
		}
	}
	return models
}

func ollamaModels() (models []Model) {
	roots := []string{under("HOME", ".ollama/models"), "/usr/share/ollama/.ollama/models"}
	if chosen := os.Getenv("OLLAMA_MODELS"); chosen != "" {
		roots = []string{chosen}
	}
	for _, root := range roots {
		for _, manifest := range glob(root, "manifests/*/*/*/*") {
			if model, found := ollamaModel(root, manifest); found {
				models = append(models, model)
			}
		}
	}
	return models
}

// ollamaModel reads manifests/HOST/OWNER/NAME/TAG, and names the model as Ollama does.
func ollamaModel(root, manifest string) (Model, bool) {
	var content struct {
		Layers []struct {
			MediaType, Digest string
			Size              int64
		}
	}
	readJSON(filepath.Join(root, manifest), &content)
	for _, layer := range content.Layers {
		if layer.MediaType != ollamaWeights || !ollamaDigest.MatchString(layer.Digest) {
			continue
		}
		model, err := modelAt(filepath.Join(root, "blobs", strings.Replace(layer.Digest, ":", "-", 1)), SourceOllama)
		folder, tag := filepath.Split(strings.TrimPrefix(manifest, "manifests/"))
		model.Name = strings.TrimPrefix(strings.TrimPrefix(filepath.Clean(folder), ollamaRegistry), "library/") + ":" + tag
		if r, isRef := parseRef(model.Name); isRef && hubPrefix.MatchString(model.Name) {
			model.ref, model.Name = r, r.String()
		}
		return model, err == nil && model.Bytes == layer.Size
	}
	return Model{}, false
}

// readJSON leaves into as it is if the file cannot be read.
func readJSON(path string, into any) {
	if data, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(data, into)
	}
}
