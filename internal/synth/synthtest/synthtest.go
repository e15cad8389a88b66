// Package synthtest gives tests small models.
package synthtest

import (
	"path/filepath"
	"testing"

	"sluice/internal/synth"
)

// Path writes a model into a folder that is removed after the test, and returns its path.
func Path(t testing.TB, kind synth.Kind) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), string(kind)+".gguf")
	if err := synth.Write(path, kind); err != nil {
		t.Fatal(err)
	}
	return path
}
