package hub

import (
	"bytes"
	"context"
	"io"
	"io/fs"
)

// A header's length is unknown until it is parsed, so each request asks for twice as much as the last.
const (
	firstWindow = 256 << 10
	lastWindow  = 8 << 20
)

// Peek reads parts of a file by range requests, to look at its header before a download.
// The bytes are not hash-checked, the reader serves one goroutine, and its failures are *fs.PathError.
func (c *Client) Peek(ctx context.Context, file File) *io.SectionReader {
	return io.NewSectionReader(&window{ctx: ctx, client: c, file: file, ahead: firstWindow}, 0, file.Size)
}

// window holds the range that was fetched last.
type window struct {
	ctx    context.Context
	client *Client
	file   File
	ahead  int64
	start  int64
	data   bytes.Buffer
}

func (w *window) ReadAt(p []byte, offset int64) (int, error) {
	if offset < w.start || offset+int64(len(p)) > w.start+int64(w.data.Len()) {
		w.start = offset
		w.data.Reset()
		end := min(offset+max(int64(len(p)), w.ahead), w.file.Size)
		w.ahead = min(2*w.ahead, lastWindow)
		if err := w.client.copyRange(w.ctx, &w.data, w.file, offset, end); err != nil {
			return 0, &fs.PathError{Op: "read", Path: w.file.Path, Err: err}
		}
	}
	return copy(p, w.data.Bytes()[offset-w.start:]), nil
}
