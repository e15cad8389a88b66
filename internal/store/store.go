// Package store turns model names into GGUF files. It keeps the models that Sluice pulls, and finds those
// that other programs keep.
//
// A pulled model is the folder models/OWNER/REPO/QUANT, which holds nothing but GGUF files. It is built
// under models/.partial and arrives, and leaves, by one rename: readers need no lock, and no index can go stale.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The places that a Model can come from.
const (
	SourcePulled      = "sluice"
	SourceFile        = "file"
	SourceHuggingFace = "huggingface"
	SourceLMStudio    = "lmstudio"
	SourceOllama      = "ollama"
)

// ErrNotFound is wrapped by the error for a name that matches no model.
var ErrNotFound = errors.New("no such model")

// Model is a whole model on this machine.
type Model struct {
	Name     string    `json:"name"`
	Path     string    `json:"path"` // the GGUF file, or its first shard
	Source   string    `json:"source"`
	Bytes    int64     `json:"bytes"` // of all shards
	Modified time.Time `json:"modified"`

	ref ref
}

// Store is a folder of models. Any number of goroutines and processes may share it.
type Store struct {
	dir string
}

// Home returns Sluice's folder: $SLUICE_HOME, else sluice in the user's cache folder.
func Home() (string, error) {
	if home := os.Getenv("SLUICE_HOME"); home != "" {
		return filepath.Abs(home)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; set SLUICE_HOME to a folder for models", err)
	}
	return filepath.Join(cache, "sluice"), nil
}

// Open returns the store under home. Nothing is created before the first pull.
func Open(home string) *Store {
	return &Store{dir: filepath.Join(home, "models")}
}

// List returns the models on this machine by name. Of two with one name it keeps Sluice's own.
func (s *Store) List() ([]Model, error) {
	models, err := s.pulled()
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	models = slices.DeleteFunc(slices.Concat(models, huggingFaceModels(), lmStudioModels(), ollamaModels()), func(m Model) bool {
		name := strings.ToLower(m.Name)
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
	slices.SortFunc(models, func(a, b Model) int { return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) })
	return models, nil
}

// Find looks a name up among the models of List. It never takes the name for a path and never
// asks the hub, so the name may come from a client.
func (s *Store) Find(name string) (Model, error) {
	models, err := s.List()
	if err != nil {
		return Model{}, err
	}
	if model, found := match(models, name); found {
		return model, nil
	}
	return Model{}, unknownName(name, namesOf(models), "'sluice list' shows the models here, and 'sluice pull' gets more")
}

func match(models []Model, name string) (Model, bool) {
	candidates := slices.Clone(models)
	if want, isRef := parseRef(name); isRef {
		candidates = slices.DeleteFunc(candidates, func(m Model) bool { return !strings.EqualFold(m.ref.repo, want.repo) })
		var quants []string
		for _, model := range candidates {
			if strings.EqualFold(filepath.Base(model.Path), want.quant) {
				return model, true
			}
			quants = append(quants, model.ref.quant)
		}
		if at := choose(quants, want.quant); at >= 0 {
			return candidates[at], true
		}
	}
	for _, model := range models {
		if strings.EqualFold(model.Name, name) || strings.EqualFold(model.Name, name+":latest") {
			return model, true
		}
	}
	return Model{}, false
}

func namesOf(models []Model) (names []string) {
	for _, model := range models {
		names = append(names, model.Name)
	}
	return names
}

func (s *Store) folderOf(r ref) string {
	return filepath.Join(s.dir, filepath.FromSlash(r.repo), r.quant)
}

func (s *Store) pulled() ([]Model, error) {
	if _, err := os.ReadDir(s.dir); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w; check SLUICE_HOME", err)
	}
	var models []Model
	for _, folder := range glob(s.dir, "[^.]*/*/*") {
		parts := strings.Split(folder, "/")
		if model, found := s.pulledModel(ref{parts[0] + "/" + parts[1], parts[2]}); found {
			models = append(models, model)
		}
	}
	return models, nil
}

func (s *Store) pulledModel(r ref) (Model, bool) {
	models := modelsIn(s.folderOf(r), r.repo, SourcePulled)
	if len(models) == 0 {
		return Model{}, false
	}
	model := models[0]
	model.ref, model.Name = r, r.String()
	return model, true
}
