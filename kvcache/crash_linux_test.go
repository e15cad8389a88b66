package kvcache

import (
	"testing"

	"sluice/internal/crashtest"
)

const savedBefore, savedAfter = BlockTokens + 20, 2*BlockTokens + 40

func init() {
	crashtest.Child(func(dir string) error { return save(openDisk(dir, 1<<30), "", run(1, savedAfter)) })
}

func TestAKillAtEverySystemCall(t *testing.T) {
	found := map[int]bool{}
	for step, killed := 1, true; killed; step++ {
		dir, tokens := t.TempDir(), run(1, savedAfter)
		check(save(openDisk(dir, 1<<30), "", tokens[:savedBefore]))
		killed = crashtest.Kill(t, dir, step)

		d := openDisk(dir, 1<<30)
		listed := d.Find("", tokens).Length
		if whole := load(t, d, "", tokens); whole != listed || whole < savedBefore {
			t.Fatalf("after a kill at step %d, %d tokens are listed and %d can be read; %d were saved before", step, listed, whole, savedBefore)
		}
		if check(save(d, "", tokens)); load(t, d, "", tokens) != savedAfter {
			t.Fatalf("after a kill at step %d, saving did not recover", step)
		}
		found[listed] = true
	}
	if !found[savedBefore] || !found[2*BlockTokens] || !found[savedAfter] {
		t.Errorf("the kills should fall before, between and after the files, but left %v tokens", found)
	}
}
