package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"sluice/internal/convert"
	"sluice/internal/hub"
	"sluice/loader"
)

// localOwner stands in for the owner of a model that was converted from a folder.
const localOwner = "local"

var notInName = regexp.MustCompile(`\W*[^\w.-]\W*|\.{2,}|^\W+`)

func (p *Puller) pull(ctx context.Context, o *offer) (Model, error) {
	site, err := p.Store.claim(ctx, o.ref, p.Progress)
	if err != nil {
		return Model{}, err
	}
	defer site.release()
	// Another process may have finished the model while this one waited.
	if model, found := p.Store.pulledModel(o.ref); found {
		return model, nil
	}
	folder, err := site.downloadFolder(revisionOf(o.files))
	if err != nil {
		return Model{}, err
	}
	defer os.Remove(folder) // only if it is empty: nothing to resume
	if err := p.Store.checkSpace(o.ref, totalSize(o.files)+o.convertedBytes-totalSize(filesIn(folder, "*"))); err != nil {
		return Model{}, err
	}
	if err := p.download(ctx, o, folder); err != nil {
		return Model{}, err
	}
	if o.convertedBytes > 0 {
		return p.convert(ctx, site, folder)
	}
	if _, err := loader.Open(filepath.Join(folder, path.Base(o.files[0].Path))); err != nil {
		return Model{}, errors.Join(err, site.clear())
	}
	return site.publish(folder)
}

// revisionOf names a set of files by their content, so that a download never resumes with the bytes of another.
func revisionOf(files []hub.File) string {
	digest := sha256.New()
	for _, file := range files {
		fmt.Fprintln(digest, file.Path, file.Hash)
	}
	return fmt.Sprintf("%.8x", digest.Sum(nil))
}

func (p *Puller) download(ctx context.Context, o *offer, folder string) error {
	p.Progress.Start("downloading "+o.ref.String(), totalSize(o.files))
	var finished int64
	for _, file := range o.files {
		err := p.Hub.Download(ctx, file, filepath.Join(folder, path.Base(file.Path)), func(held int64) { p.Progress.Set(finished + held) })
		if ctx.Err() != nil {
			return fmt.Errorf("%s: %w; the next pull goes on from here", o.ref, context.Cause(ctx))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", o.ref, err)
		}
		finished += file.Size
	}
	return nil
}

// IsCheckpoint reports whether name, less any :quant, is a folder of safetensors files.
func IsCheckpoint(name string) bool {
	folder, _ := splitQuant(name)
	return len(glob(folder, "*.safetensors")) > 0
}

func splitQuant(name string) (folder, quant string) {
	if at := strings.LastIndex(name, ":"); at >= 0 && !isDir(name) && tagPattern.MatchString(name[at+1:]) {
		return name[:at], name[at+1:]
	}
	return name, ""
}

// Import converts the checkpoint in FOLDER[:quant] to the model local/FOLDER, replacing an earlier one
// of that name. The folder is only read.
func (p *Puller) Import(ctx context.Context, name string) (Model, error) {
	folder, quant := splitQuant(name)
	folder, err := filepath.Abs(folder)
	if err != nil {
		return Model{}, err
	}
	r := convertedRef(localOwner+"/"+strings.TrimLeft(notInName.ReplaceAllString(filepath.Base(folder), "-"), "-"), quant)
	if !hub.ValidRepo(r.repo) {
		return Model{}, fmt.Errorf("%s cannot name a model; rename the folder with up to 96 ASCII letters and digits", folder)
	}
	site, err := p.Store.claim(ctx, r, p.Progress)
	if err != nil {
		return Model{}, err
	}
	defer site.release()
	return p.convert(ctx, site, folder)
}

// convert publishes the GGUF form of a checkpoint. Publishing clears the site, and with it any downloaded sources.
func (p *Puller) convert(ctx context.Context, site *site, checkpoint string) (Model, error) {
	source, closeAll := convert.Folder(checkpoint)
	defer closeAll()
	plan, _, err := planConversion(site.ref, source)
	if err != nil {
		return Model{}, err
	}
	folder, err := site.emptyFolder("converted")
	if err != nil {
		return Model{}, err
	}
	defer os.RemoveAll(folder)
	if err := p.Store.checkSpace(site.ref, plan.Size); err != nil {
		return Model{}, err
	}
	file, err := os.Create(filepath.Join(folder, "model-"+site.ref.quant+ggufSuffix))
	if err != nil {
		return Model{}, err
	}
	defer file.Close()
	p.Progress.Start("converting to "+site.ref.quant, plan.Size)
	if err := plan.Write(ctx, file, p.Progress.Set); err != nil {
		return Model{}, fmt.Errorf("converting %s: %w", site.ref, err)
	}
	if err := file.Sync(); err != nil {
		return Model{}, err
	}
	return site.publish(folder)
}
