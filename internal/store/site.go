package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"sluice/internal/bytesize"
)

const (
	partialFolder = ".partial"
	lockFolder    = ".locks"
	lockPoll      = 100 * time.Millisecond
	// spareBytes stay free, so that a pull does not fill the disk to its last block.
	spareBytes = 64 * bytesize.MiB
)

// site is the folder where one model is built or taken down. Its holder has the model's lock,
// which the kernel gives back if the process dies.
type site struct {
	store *Store
	ref   ref
	dir   string
	lock  *flock.Flock
}

func (s *Store) siteOf(r ref) *site {
	key := strings.ReplaceAll(r.repo, "/", "@") + "@" + r.quant
	// Lock files are never removed: two processes could then hold two files of one name.
	return &site{s, r, filepath.Join(s.dir, partialFolder, key), flock.New(filepath.Join(s.dir, lockFolder, strings.ToLower(key)))}
}

// sites returns every site that is on disk, held or not.
func (s *Store) sites() (sites []*site) {
	for _, key := range glob(filepath.Join(s.dir, partialFolder), "*@*@*") {
		parts := strings.Split(key, "@")
		sites = append(sites, s.siteOf(ref{parts[0] + "/" + parts[1], parts[2]}))
	}
	return sites
}

func (s *site) tryLock() (bool, error) {
	if err := os.MkdirAll(filepath.Dir(s.lock.Path()), 0o755); err != nil {
		return false, fmt.Errorf("%w; set SLUICE_HOME to a folder that you can write to", err)
	}
	return s.lock.TryLock()
}

// claim waits for the site of a model.
func (s *Store) claim(ctx context.Context, r ref, progress Progress) (*site, error) {
	site := s.siteOf(r)
	locked, err := site.tryLock()
	if err == nil && !locked {
		progress.Start("waiting for another process that is pulling "+r.String(), 0)
		_, err = site.lock.TryLockContext(ctx, lockPoll)
	}
	return site, err
}

func (s *site) release() {
	_ = os.Remove(s.dir) // only if it is empty
	_ = s.lock.Unlock()
}

func (s *site) clear() error { return os.RemoveAll(s.dir) }

// downloadFolder returns the folder for one revision of the files, and drops all else that the site holds.
func (s *site) downloadFolder(revision string) (string, error) {
	for _, other := range glob(s.dir, "*") {
		if other != revision {
			if err := os.RemoveAll(filepath.Join(s.dir, other)); err != nil {
				return "", err
			}
		}
	}
	folder := filepath.Join(s.dir, revision)
	return folder, os.MkdirAll(folder, 0o755)
}

func (s *site) emptyFolder(name string) (string, error) {
	folder := filepath.Join(s.dir, name)
	return folder, errors.Join(os.RemoveAll(folder), os.MkdirAll(folder, 0o755))
}

// withdraw moves the model's folder, if there is one, out of sight and into the site.
func (s *site) withdraw() error {
	trash, err := s.emptyFolder("trash")
	if err != nil {
		return err
	}
	if err := os.Rename(s.store.folderOf(s.ref), filepath.Join(trash, "model")); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// publish makes a finished folder the model, and clears the site.
func (s *site) publish(folder string) (Model, error) {
	dest := s.store.folderOf(s.ref)
	if err := errors.Join(syncFolder(folder), s.withdraw(), os.MkdirAll(filepath.Dir(dest), 0o755)); err != nil {
		return Model{}, err
	}
	if err := os.Rename(folder, dest); err != nil {
		return Model{}, err
	}
	if err := errors.Join(syncFolder(filepath.Dir(dest)), s.clear()); err != nil {
		return Model{}, err
	}
	model, found := s.store.pulledModel(s.ref)
	if !found {
		return Model{}, fmt.Errorf("%s vanished from %s", s.ref, dest)
	}
	return model, nil
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	// Some network and FUSE file systems cannot sync a folder.
	if err := folder.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// sweep deletes the sources that a process left behind when it was killed just after publishing.
func (s *Store) sweep() {
	for _, site := range s.sites() {
		if locked, _ := site.tryLock(); locked {
			if _, published := s.pulledModel(site.ref); published {
				_ = site.clear() // the next sweep tries again
			}
			site.release()
		}
	}
}

// freeBytes is a variable so that tests can fill the disk.
var freeBytes = func(path string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err
}

func (s *Store) checkSpace(r ref, needed int64) error {
	// A file system that cannot tell gets the benefit of the doubt.
	if free, err := freeBytes(s.dir); err == nil && free < needed+spareBytes {
		return fmt.Errorf("%s needs %s of disk, and %s has %s free; make room, or set SLUICE_HOME to a folder on another disk",
			r, bytesize.Format(needed+spareBytes), s.dir, bytesize.Format(free))
	}
	return nil
}
