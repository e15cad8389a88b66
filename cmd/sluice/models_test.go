package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sluice/internal/convert/converttest"
	"sluice/internal/store"
	"sluice/internal/store/storetest"
)

// typeCommand runs a command line with input on its standard input.
func typeCommand(t *testing.T, input string, args ...string) (stdout, stderr string, err error) {
	var out, aside strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(input))
	root.SetOut(&out)
	root.SetErr(&aside)
	err = root.ExecuteContext(t.Context())
	return out.String(), aside.String(), err
}

func TestPullListRemove(t *testing.T) {
	_, hub := storetest.Isolate(t)
	hub.Put("HuggingFaceTB/SmolLM2-135M-Instruct", converttest.New("llama").Files(1))
	if out, _, err := typeCommand(t, "", "list", "--json"); err != nil || out != "[]\n" {
		t.Fatalf("an empty store listed %q, %v", out, err)
	}

	out, progress, err := typeCommand(t, "", "pull", "smollm2")
	path := strings.TrimSuffix(out, "\n")
	if _, statErr := os.Stat(path); err != nil || statErr != nil || !strings.Contains(progress, "100%\n") || strings.Contains(progress, "\r") {
		t.Fatalf("pull printed %q and %q, %v", out, progress, err)
	}

	var listed []store.Model
	out, _, _ = typeCommand(t, "", "list", "--json")
	if err := json.Unmarshal([]byte(out), &listed); err != nil || len(listed) != 1 || listed[0].Name != "smollm2" || listed[0].Path != path {
		t.Fatalf("list printed %s", out)
	}
	if out, _, _ = typeCommand(t, "", "list"); !strings.Contains(out, "\nsmollm2 ") {
		t.Errorf("list printed %s", out)
	}

	out, _, err = typeCommand(t, "", "rm", "smolm2", "smollm2")
	if _, statErr := os.Stat(path); statErr == nil || !strings.HasPrefix(out, "deleted smollm2") || err == nil || !strings.Contains(err.Error(), "did you mean smollm2?") {
		t.Errorf("rm printed %q, %v", out, err)
	}
}

func TestPullConvertsAFolder(t *testing.T) {
	home, _ := storetest.Isolate(t)
	storetest.WriteFiles(t, filepath.Join(home, "tune"), converttest.New("olmoe").Files(2))
	if _, progress, err := typeCommand(t, "", "pull", filepath.Join(home, "tune")); err != nil || !strings.Contains(progress, "local/tune:Q8_0 is ready") {
		t.Errorf("got %q, %v", progress, err)
	}
}
