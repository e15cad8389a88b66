package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"sluice/internal/convert"
	"sluice/internal/hub"
	"sluice/loader"
)

// offer is a model on the hub, as far as it can be known without its weights.
type offer struct {
	ref    ref
	files  []hub.File
	header *loader.Model
	// convertedBytes is the size of the GGUF file to make of the files, or 0 if they are GGUF.
	convertedBytes int64
}

func (p *Puller) findOffer(ctx context.Context, want ref) (*offer, error) {
	repo, err := p.Hub.Repo(ctx, want.repo)
	if err != nil {
		if guess := nearest(want.repo, shortcutRepos()); guess != "" && !strings.EqualFold(guess, want.repo) && ctx.Err() == nil {
			err = fmt.Errorf("%w; did you mean %s?", err, guess)
		}
		return nil, err
	}
	if variants := variantsOf(repo.Files); len(variants) > 0 {
		chosen, err := chooseVariant(variants, want.quant)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", repo.Name, err)
		}
		return p.ggufOffer(ctx, ref{repo.Name, chosen.quant}, chosen.files)
	}
	if !slices.ContainsFunc(repo.Files, func(f hub.File) bool { return path.Ext(f.Path) == ".safetensors" }) {
		return nil, fmt.Errorf("%s has neither GGUF nor safetensors files; look for a GGUF copy of the model", repo.Name)
	}
	return p.safetensorsOffer(ctx, convertedRef(repo.Name, want.quant), repo.Files)
}

func convertedRef(repo, quant string) ref {
	return ref{repo, strings.ToUpper(cmp.Or(quant, convert.DefaultQuant))}
}

func shortcutRepos() (repos []string) {
	for _, short := range Shortcuts {
		repos = append(repos, short.Repo)
	}
	return repos
}

func (p *Puller) ggufOffer(ctx context.Context, r ref, files []hub.File) (*offer, error) {
	var headers []io.Reader
	for _, file := range files {
		headers = append(headers, p.Hub.Peek(ctx, file))
	}
	header, err := loader.Inspect(r.String(), headers...)
	return &offer{ref: r, files: files, header: header}, blameTransfer(r, err)
}

// safetensorsOffer plans the conversion over range requests. The files that the plan opens are the ones to download.
func (p *Puller) safetensorsOffer(ctx context.Context, r ref, files []hub.File) (*offer, error) {
	o := &offer{ref: r}
	plan, header, err := planConversion(r, func(name string) (*io.SectionReader, error) {
		at := slices.IndexFunc(files, func(f hub.File) bool { return f.Path == name })
		if at < 0 {
			return nil, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
		}
		o.files = append(o.files, files[at])
		return p.Hub.Peek(ctx, files[at]), nil
	})
	if err != nil {
		return nil, blameTransfer(r, err)
	}
	o.header, o.convertedBytes = header, plan.Size
	return o, nil
}

// blameTransfer strips a parser's advice from an error that was the network's and not the file's.
func blameTransfer(r ref, err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", r, failed)
	}
	return err
}

// planConversion also returns the header that the converted file will have.
func planConversion(r ref, source convert.Source) (*convert.Plan, *loader.Model, error) {
	plan, err := convert.NewPlan(source, path.Base(r.repo), r.quant)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot convert %s: %w; a GGUF copy of the model needs no conversion", r.repo, err)
	}
	header, err := loader.Inspect(r.String(), bytes.NewReader(plan.Header))
	return plan, header, err
}
