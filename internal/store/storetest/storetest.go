// Package storetest keeps tests away from the user's models and from the real hub.
package storetest

import (
	"os"
	"path/filepath"
	"testing"

	"sluice/internal/hub/hubtest"
)

// Isolate points the environment at an empty home folder and an empty hub.
func Isolate(t testing.TB) (home string, hub *hubtest.Hub) {
	home, hub = t.TempDir(), hubtest.New(t)
	for name, value := range map[string]string{
		"HOME": home, "SLUICE_HOME": filepath.Join(home, "sluice"), "OLLAMA_MODELS": filepath.Join(home, "ollama"),
		"HF_ENDPOINT": hub.URL, "HF_TOKEN": "", "HF_HOME": "", "HF_HUB_CACHE": "", "XDG_CACHE_HOME": "",
	} {
		t.Setenv(name, value)
	}
	return home, hub
}

// WriteFiles writes files, whose names may have folders, under dir.
func WriteFiles(t testing.TB, dir string, files map[string][]byte) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
