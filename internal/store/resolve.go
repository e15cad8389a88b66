package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sluice/internal/hub"
	"sluice/loader"
)

// Puller resolves the names that a user types: paths, models on this machine, and models on the hub.
type Puller struct {
	Store *Store
	Hub   *hub.Client
	// Supports vets an architecture before its download.
	Supports func(architecture string) error
	Progress Progress
}

// Progress hears how a pull is going.
type Progress interface {
	// Start begins a stage of total bytes, and so ends the one before. A stage of 0 bytes is a wait.
	Start(stage string, total int64)
	// Set tells how many bytes of the stage are done.
	Set(done int64)
}

// Resolve returns the model that a name means, and pulls it if it is not on this machine.
func (p *Puller) Resolve(ctx context.Context, name string) (Model, error) {
	p.Store.sweep()
	model, want, err := p.Store.locate(name)
	if err != nil || model.Path != "" {
		return model, err
	}
	o, err := p.findOffer(ctx, want)
	if err != nil {
		return Model{}, err
	}
	if err := p.Supports(o.header.Arch); err != nil {
		return Model{}, fmt.Errorf("%s was not downloaded: %w", o.ref, err)
	}
	return p.pull(ctx, o)
}

// Inspect returns the header of the model that a name means, and downloads no weights.
func (p *Puller) Inspect(ctx context.Context, name string) (*loader.Model, error) {
	model, want, err := p.Store.locate(name)
	if err != nil {
		return nil, err
	}
	if model.Path != "" {
		return loader.Open(model.Path)
	}
	o, err := p.findOffer(ctx, want)
	if err != nil {
		return nil, err
	}
	return o.header, nil
}

// locate returns either a model on this machine or what to ask the hub for.
func (s *Store) locate(name string) (Model, ref, error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() {
		model, err := fileModel(name)
		return model, ref{}, err
	}
	models, err := s.List()
	if err != nil {
		return Model{}, ref{}, err
	}
	if model, found := match(models, name); found {
		return model, ref{}, nil
	}
	want, isRef := parseRef(name)
	switch {
	case isRef && !looksLikePath(name):
		return Model{}, want, nil
	case isDir(name):
		model, err := folderModel(name)
		return model, ref{}, err
	case looksLikePath(name):
		return Model{}, ref{}, missingFile(name, isRef)
	}
	known := namesOf(models)
	for _, short := range Shortcuts {
		known = append(known, short.Name)
	}
	return Model{}, ref{}, unknownName(name, known,
		"give a GGUF file, a Hugging Face owner/repo[:quant], or a name from 'sluice list' or 'sluice pull --help'")
}

// fileModel describes a file without judging its content, which is the loader's job.
func fileModel(path string) (Model, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Model{}, err
	}
	model, err := modelAt(path, SourceFile)
	model.Name = strings.TrimSuffix(filepath.Base(path), ggufSuffix)
	if shard := shardPattern.FindStringSubmatch(model.Name); shard != nil {
		model.Name = shard[1]
		for _, v := range groupShards(filesIn(filepath.Dir(path), "*-of-"+shard[3]+ggufSuffix)) {
			if v.stem == model.Name {
				model.Bytes = totalSize(v.files)
			}
		}
	}
	return model, err
}

// folderModel takes a folder for the one model in it.
func folderModel(folder string) (Model, error) {
	variants := groupShards(filesIn(folder, "*"+ggufSuffix))
	switch {
	case len(variants) == 1:
		return fileModel(filepath.Join(folder, variants[0].files[0].Path))
	case len(variants) > 1:
		return Model{}, fmt.Errorf("%s holds %d models; name one, such as %s", folder, len(variants), filepath.Join(folder, variants[0].files[0].Path))
	case IsCheckpoint(folder):
		return Model{}, fmt.Errorf("%s holds safetensors; convert them with 'sluice pull %s'", folder, folder)
	}
	return Model{}, fmt.Errorf("%s is a folder with no GGUF file", folder)
}

func missingFile(name string, couldBeRepo bool) error {
	if _, err := os.Stat(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	folder, base := filepath.Split(name)
	if guess := nearest(base, glob(filepath.Clean(folder), "*")); guess != "" {
		return fmt.Errorf("%s: %w; did you mean %s?", name, fs.ErrNotExist, folder+guess)
	}
	if couldBeRepo {
		return fmt.Errorf("%s: %w; if it is a repository, write hf.co/%s", name, fs.ErrNotExist, name)
	}
	return fmt.Errorf("%s: %w", name, fs.ErrNotExist)
}
