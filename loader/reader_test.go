package loader

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sluice/internal/pages"
	"sluice/internal/synth"
)

// eachReader runs a test on every backend, over a model of two shards. Tag i may be read into room(i).
func eachReader(t *testing.T, test func(t *testing.T, r *Reader, room func(tag uint64) []byte)) {
	for _, mode := range []string{"direct", "pread", "mmap"} {
		t.Run(mode, func(t *testing.T) {
			path, err := synth.WriteSplit(filepath.Join(t.TempDir(), "model.gguf"), synth.Dense, 2)
			if err != nil {
				t.Fatal(err)
			}
			m, err := Open(path)
			if err != nil {
				t.Fatal(err)
			}
			region, err := pages.Reserve(pages.Huge)
			if err != nil {
				t.Fatal(err)
			}
			defer region.Close()
			r, err := m.NewReader(strings.Replace(mode, "pread", "direct", 1), 8)
			if err != nil && mode != "mmap" {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			if mode == "pread" {
				r.backend.close()
				r.backend = newPreaders(r.watch.files, 8)
			}
			test(t, r, func(tag uint64) []byte { return region.Bytes[tag*pages.Huge/8:] })
		})
	}
}

func TestReadersGiveTheFilesBytes(t *testing.T) {
	eachReader(t, func(t *testing.T, r *Reader, room func(uint64) []byte) {
		random := rand.New(rand.NewPCG(1, 1))
		for round := range 20 {
			content, err := os.ReadFile(r.watch.paths[round%2])
			if err != nil {
				t.Fatal(err)
			}
			// The first and last bytes, one whole block, and then anything.
			size := int64(len(content))
			extents := []Extent{{round % 2, 0, 1}, {round % 2, size - 1, 1}, {round % 2, block, block}}
			for len(extents) < 8 {
				extents = append(extents, Extent{round % 2, random.Int64N(size - 200000), 1 + random.Int64N(200000)})
			}
			for tag, e := range extents {
				r.Start(uint64(tag), e, room(uint64(tag)))
			}
			var finished []Finished
			for len(finished) < len(extents) {
				finished = r.Collect(finished, time.Minute)
			}
			for _, f := range finished {
				if e := extents[f.Tag]; f.Err != nil || !bytes.Equal(room(f.Tag)[e.Lead():][:e.Size], content[e.Offset:][:e.Size]) {
					t.Fatalf("%+v was not read right: %v", e, f.Err)
				}
			}
		}
		if extra := r.Collect(nil, time.Millisecond); len(extra) > 0 {
			t.Errorf("an idle reader gave %v", extra)
		}
	})
}

func TestReadersNameAFileThatWasCutShort(t *testing.T) {
	eachReader(t, func(t *testing.T, r *Reader, room func(uint64) []byte) {
		path := r.watch.paths[1]
		if err := os.Truncate(path, 3*block+10); err != nil {
			t.Fatal(err)
		}
		// Past the end, across it, and in the last page, which a mapping pads with zeros.
		for _, e := range []Extent{{1, 9 * block, 100}, {1, block, 5 * block}, {1, 3 * block, 100}} {
			r.Start(0, e, room(0))
			if err := r.Collect(nil, time.Minute)[0].Err; err == nil || !strings.Contains(err.Error(), path) {
				t.Errorf("%+v gave %v", e, err)
			}
		}
	})
}
