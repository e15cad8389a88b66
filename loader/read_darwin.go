package loader

import (
	"os"

	"golang.org/x/sys/unix"
)

func openDirect(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_NOCACHE, 1); err != nil {
		_ = file.Close()
		return nil, &os.PathError{Op: "turn off caching for", Path: path, Err: err}
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_RDAHEAD, 0)
	return file, nil
}

func newDirect(files []*os.File, depth int) backend { return newPreaders(files, depth) }
