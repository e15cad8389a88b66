package store

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"sluice/internal/crashtest"
)

var crashing = ref{"owner/tiny", "Q4_K_M"}

func init() {
	crashtest.Child(func(home string) error {
		site := Open(home).siteOf(crashing)
		_, err := site.publish(filepath.Join(site.dir, "finished"))
		return err
	})
}

func TestAKillAtEverySystemCallOfPublishing(t *testing.T) {
	fill := func(folder, content string) {
		for _, name := range []string{"first", "second"} {
			if err := os.MkdirAll(folder, 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(filepath.Join(folder, name+ggufSuffix), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	found := map[string]bool{}
	for step, killed := 1, true; killed; step++ {
		home := t.TempDir()
		s := Open(home)
		fill(s.folderOf(crashing), "old ")
		fill(filepath.Join(s.siteOf(crashing).dir, "finished"), "new ")
		killed = crashtest.Kill(t, home, step)
		var contents string
		for _, name := range glob(s.folderOf(crashing), "*") {
			content, _ := os.ReadFile(filepath.Join(s.folderOf(crashing), name))
			contents += string(content)
		}
		found[contents] = true
	}
	if want := map[string]bool{"old old ": true, "": true, "new new ": true}; !maps.Equal(found, want) {
		t.Errorf("the kills left %v; want the old model, none or the new one", found)
	}
}
