package loader

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"sluice/internal/bytesize"
	"sluice/internal/gguf"
)

// Open reads and checks the model at path, which for a split model may be any of its shards.
// A file is known by its content, whatever its name. Every error names the file and what to do about it.
func Open(path string) (*Model, error) {
	given, err := openShard(path)
	if err != nil {
		return nil, err
	}
	paths, err := given.siblings()
	if err != nil {
		return nil, err
	}
	shards := make([]shard, len(paths))
	for i, sibling := range paths {
		if sibling == path {
			shards[i] = given
			continue
		}
		shards[i], err = openShard(sibling)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%s: shard %d of %d is missing; download it into the same folder as the others",
				sibling, i+1, len(paths))
		}
		if err != nil {
			return nil, err
		}
	}
	return assemble(shards)
}

// Inspect is Open for headers alone, one per shard and in order, such as the starts of remote files.
// It reads little past each header, and so cannot tell whether the data is all there.
// The name stands for the model in errors and in Paths.
func Inspect(name string, headers ...io.Reader) (*Model, error) {
	if len(headers) == 0 {
		return nil, fmt.Errorf("%s: there is no header to inspect", name)
	}
	shards := make([]shard, len(headers))
	for i, header := range headers {
		label := name
		if len(headers) > 1 {
			label = fmt.Sprintf("%s (shard %d)", name, i+1)
		}
		var err error
		if shards[i], err = parseShard(label, header); err != nil {
			return nil, err
		}
	}
	return assemble(shards)
}

func openShard(path string) (shard, error) {
	// Stat comes first because opening a named pipe would block.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return shard{}, explainAccess(path, err)
	case info.IsDir():
		return shard{}, explainFolder(path)
	case !info.Mode().IsRegular():
		return shard{}, fmt.Errorf("%s: not a regular file; save the model to disk, where it can be read in any order", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return shard{}, explainAccess(path, err)
	}
	defer file.Close()
	s, err := parseShard(path, file)
	if err != nil {
		return shard{}, err
	}
	if need := s.end(); info.Size() < need {
		return shard{}, fmt.Errorf("%s: the file is truncated: it has %s of %s, %d bytes too few; download it again",
			path, bytesize.Format(info.Size()), bytesize.Format(need), need-info.Size())
	}
	return s, nil
}

func parseShard(path string, r io.Reader) (shard, error) {
	source := &watchedReader{Reader: r}
	buffered := bufio.NewReader(source)
	start, _ := buffered.Peek(sniffLength) // a short file is explained below, and source keeps any other error
	if source.failure == nil && !isGGUF(start) {
		return shard{}, fmt.Errorf("%s: %s", path, explainContent(start))
	}
	header, err := gguf.Read(buffered)
	if err != nil && source.failure != nil {
		return shard{}, fmt.Errorf("%s: reading the header: %w", path, source.failure)
	}
	// A file of the wrong sort may well have tensors that do not parse; its sort is the better explanation.
	if sort := explainSort(header.Meta); sort != "" {
		return shard{}, fmt.Errorf("%s: %s", path, sort)
	}
	if err != nil {
		return shard{}, explainHeader(path, err)
	}
	return newShard(path, header)
}

// watchedReader remembers a failed read, so that a bad disk or connection is not taken for a bad file.
type watchedReader struct {
	io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	if w.failure != nil {
		return 0, w.failure
	}
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}
