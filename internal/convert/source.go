package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// maxTextBytes is several times the largest real tokenizer.json.
const maxTextBytes = 128 << 20

// Source opens a file of a checkpoint by name. Its error for an absent file wraps fs.ErrNotExist.
type Source func(name string) (*io.SectionReader, error)

// Folder returns the Source for a checkpoint on disk, and a function that closes the files it opened.
func Folder(dir string) (source Source, closeAll func()) {
	open := map[string]*os.File{}
	source = func(name string) (*io.SectionReader, error) {
		if open[name] == nil {
			file, err := os.Open(filepath.Join(dir, name))
			if err != nil {
				return nil, err
			}
			open[name] = file
		}
		info, err := open[name].Stat()
		if err != nil {
			return nil, err
		}
		return io.NewSectionReader(open[name], 0, info.Size()), nil
	}
	return source, func() {
		for _, file := range open {
			file.Close()
		}
	}
}

func (s Source) read(name string) ([]byte, error) {
	file, err := s(name)
	if err != nil {
		return nil, err
	}
	if file.Size() > maxTextBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxTextBytes>>20)
	}
	data := make([]byte, file.Size())
	if _, err := io.ReadFull(file, data); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return data, nil
}

func (s Source) readJSON(name string, into any) error {
	data, err := s.read(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// optional forgives the absence of a file.
func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
