package loader

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

var (
	errShorter = errors.New("the file has become shorter")
	errChanged = errors.New("the file has changed since the model was loaded")
)

// Watch holds a model's files open, and notices when one is written over. One that is removed or
// replaced stays whole behind its descriptor. One goroutine owns a Watch.
type Watch struct {
	paths    []string
	identity [32]byte
	files    []*os.File
	stamps   []stamp
}

type stamp struct {
	size     int64
	modified unix.Timespec
}

// stampOf allocates nothing, because every read of an expert calls it.
func stampOf(file *os.File) (stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return stamp{stat.Size, stat.Mtim}, err
}

// Watch is for files that something else reads; a Reader watches its own.
func (m *Model) Watch() (*Watch, error) { return m.watch(os.Open) }

func (m *Model) watch(open func(path string) (*os.File, error)) (_ *Watch, err error) {
	w := &Watch{paths: m.Paths}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	for _, path := range m.Paths {
		file, err := open(path)
		if err != nil {
			return nil, err
		}
		w.files = append(w.files, file)
		first, err := stampOf(file)
		if err != nil {
			return nil, &os.PathError{Op: "stat", Path: path, Err: err}
		}
		w.stamps = append(w.stamps, first)
	}
	if w.identity, err = m.Identity(); err != nil {
		return nil, err
	}
	return w, nil
}

// Check returns an error while any of the files holds something other than it did.
func (w *Watch) Check() error {
	for shard, path := range w.paths {
		if err := w.check(shard); err != nil {
			return fmt.Errorf("%s: %w; restore it in place, or restart the server", path, err)
		}
	}
	return nil
}

func (w *Watch) check(shard int) error {
	now, err := stampOf(w.files[shard])
	switch {
	case err != nil || now == w.stamps[shard]:
		return err
	case now.size < w.stamps[shard].size:
		return errShorter
	case !w.stillNamed(shard):
		// Identity reads by name, so it would vouch for another file than the one in use.
		return errChanged
	}
	if model, err := Open(w.paths[0]); err == nil {
		if identity, err := model.Identity(); err == nil && identity == w.identity {
			w.stamps[shard] = now
			return nil
		}
	}
	return errChanged
}

func (w *Watch) stillNamed(shard int) bool {
	held, heldErr := w.files[shard].Stat()
	named, namedErr := os.Stat(w.paths[shard])
	return heldErr == nil && namedErr == nil && os.SameFile(held, named)
}

// Close closes the files.
func (w *Watch) Close() {
	for _, file := range w.files {
		_ = file.Close()
	}
}
