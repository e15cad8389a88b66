package loader

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"sluice/internal/synth"
)

func TestOnlyRestoringInPlaceSatisfiesAWatch(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path, err := synth.WriteSplit(filepath.Join(t.TempDir(), "model.gguf"), synth.Dense, 2)
	must(err)
	model, err := Open(path)
	must(err)
	watch, err := model.Watch()
	must(err)
	defer watch.Close()
	original, err := os.ReadFile(path)
	must(err)
	spoiled := slices.Clone(original)
	clear(spoiled[len(spoiled)/2:])

	// A file system's clock may not tick between two writes.
	clock := time.Now()
	write := func(path string, content []byte) {
		clock = clock.Add(time.Minute)
		must(os.WriteFile(path, content, 0o600))
		must(os.Chtimes(path, clock, clock))
	}
	expect := func(after string, want error) {
		t.Helper()
		if err := watch.Check(); !errors.Is(err, want) {
			t.Errorf("after %s: got %v, want %v", after, err, want)
		}
	}

	write(path, spoiled)
	expect("writing over it", errChanged)
	write(path, original)
	expect("restoring it in place", nil)
	write(path, spoiled)
	write(path+".new", original)
	must(os.Rename(path+".new", path))
	expect("renaming a good copy over the spoiled one", errChanged)
}
