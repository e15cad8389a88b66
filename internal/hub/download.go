package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
)

// PartSuffix is added to the name of a file until it is whole and verified.
const PartSuffix = ".part"

var errCorrupt = errors.New("the download does not match the hub's checksum and was discarded; try again")

// Download fetches a file to dest, going on from what an earlier call left in dest+PartSuffix.
// dest appears only once its hash is right and its bytes are on disk, so an existing dest is kept.
// progress is told how many bytes are held. The caller keeps other processes away from dest.
func (c *Client) Download(ctx context.Context, file File, dest string, progress func(held int64)) error {
	if info, err := os.Stat(dest); err == nil && info.Size() == file.Size {
		progress(file.Size)
		return nil
	}
	if file.Hash == "" {
		return fmt.Errorf("%s: the hub gives no checksum, as for a gated model; accept its terms on the hub and set HF_TOKEN", file.Path)
	}
	resumed, err := c.fill(ctx, file, dest+PartSuffix, progress)
	if resumed && errors.Is(err, errCorrupt) {
		// A power cut can leave garbage in the part that was kept.
		_, err = c.fill(ctx, file, dest+PartSuffix, progress)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file.Path, err)
	}
	return os.Rename(dest+PartSuffix, dest)
}

// tally hashes and counts the bytes of a download.
type tally struct {
	ctx      context.Context
	hash     hash.Hash
	held     int64
	progress func(held int64)
}

func (t *tally) Write(p []byte) (int, error) {
	t.hash.Write(p)
	t.held += int64(len(p))
	t.progress(t.held)
	return len(p), t.ctx.Err()
}

// fill completes and verifies a partial file, and removes it if it turns out wrong.
func (c *Client) fill(ctx context.Context, file File, path string, progress func(int64)) (resumed bool, err error) {
	part, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return false, err
	}
	defer part.Close()
	sum := &tally{ctx: ctx, hash: file.newHash(), progress: progress}
	if _, err := io.Copy(sum, part); err != nil {
		return false, err
	}
	resumed = sum.held > 0
	if err := c.copyRange(ctx, io.MultiWriter(part, sum), file, sum.held, file.Size); err != nil {
		return resumed, err
	}
	if hex.EncodeToString(sum.hash.Sum(nil)) != file.Hash {
		return resumed, errors.Join(errCorrupt, os.Remove(path))
	}
	return resumed, part.Sync()
}

func (f File) newHash() hash.Hash {
	h := sha256.New()
	if len(f.Hash) == 2*sha1.Size {
		h = sha1.New()
	}
	if f.gitBlob {
		fmt.Fprintf(h, "blob %d\x00", f.Size)
	}
	return h
}

// copyRange writes the bytes from start up to end to w, reconnecting as often as it takes.
func (c *Client) copyRange(ctx context.Context, w io.Writer, file File, start, end int64) error {
	return c.retry(ctx, func() (bool, error) {
		if start >= end {
			return false, nil
		}
		body, err := c.openRange(ctx, file, start, end)
		if err != nil {
			return false, err
		}
		defer body.Close()
		n, err := io.CopyN(w, body, end-start)
		start += n
		return n > 0, cutShort(err, start, file)
	})
}

func cutShort(err error, reached int64, file File) error {
	if errors.Is(err, io.EOF) {
		return transient{fmt.Errorf("the hub sent only %d of %d bytes", reached, file.Size)}
	}
	return err
}

// openRange returns a body that stands at start, whether or not the server honours ranges.
func (c *Client) openRange(ctx context.Context, file File, start, end int64) (io.ReadCloser, error) {
	resp, err := c.get(ctx, file.url, fmt.Sprintf("%d-%d", start, end-1))
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		var skipped int64
		skipped, err = io.CopyN(io.Discard, resp.Body, start)
		err = cutShort(err, skipped, file)
	} else if sent := resp.Header.Get("Content-Range"); !strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", start)) {
		err = fmt.Errorf("asked for the bytes from %d on, the hub sent %q", start, sent)
	}
	if err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp.Body, nil
}
