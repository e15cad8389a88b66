package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// SourceUnfinished marks the entries of Unfinished.
const SourceUnfinished = "unfinished"

// Unfinished returns the pulls that were interrupted or are under way, with the bytes that they hold.
func (s *Store) Unfinished() (models []Model) {
	for _, site := range s.sites() {
		if model, err := modelAt(site.dir, SourceUnfinished); err == nil {
			model.ref, model.Name = site.ref, site.ref.String()
			model.Bytes = totalSize(filesIn(site.dir, "*/*", "*/*/*"))
			models = append(models, model)
		}
	}
	return models
}

// Remove deletes a pulled model or an unfinished pull. It never deletes another program's model.
// A server that has the model open keeps it until it exits.
func (s *Store) Remove(name string) (Model, error) {
	model, err := s.removable(name)
	if err != nil {
		return Model{}, err
	}
	site := s.siteOf(model.ref)
	if locked, err := site.tryLock(); err != nil {
		return Model{}, err
	} else if !locked {
		return Model{}, fmt.Errorf("another process is pulling %s; stop it first", model.Name)
	}
	defer site.release()
	if err := site.withdraw(); err != nil {
		return Model{}, err
	}
	// The folders of the repository and its owner go too, if they are empty.
	repo := filepath.Dir(s.folderOf(model.ref))
	_, _ = os.Remove(repo), os.Remove(filepath.Dir(repo))
	return model, site.clear()
}

// removable is stricter than Find: it does not choose between quantizations.
func (s *Store) removable(name string) (Model, error) {
	own, err := s.pulled()
	if err != nil {
		return Model{}, err
	}
	own = append(own, s.Unfinished()...)
	if want, isRef := parseRef(name); isRef && want.quant == "" {
		matches := slices.DeleteFunc(slices.Clone(own), func(m Model) bool { return !strings.EqualFold(m.ref.repo, want.repo) })
		if len(matches) > 1 {
			return Model{}, fmt.Errorf("%s could be %s; name one", name, strings.Join(namesOf(matches), " or "))
		}
	}
	if model, found := match(own, name); found {
		return model, nil
	}
	if model, err := s.Find(name); err == nil {
		return Model{}, fmt.Errorf("%s belongs to %s (%s); Sluice deletes only the models that it pulled", model.Name, model.Source, model.Path)
	}
	if _, err := os.Stat(name); !errors.Is(err, os.ErrNotExist) {
		return Model{}, fmt.Errorf("%s is a path; give a name from 'sluice list'", name)
	}
	return Model{}, unknownName(name, namesOf(own), "'sluice list' shows the models here")
}
