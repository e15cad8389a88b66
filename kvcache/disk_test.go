package kvcache

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func openDisk(dir string, limit int64) *Disk {
	return must(OpenDisk(DiskConfig{Dir: dir, Limit: limit, Key: []byte("model"), MaxStateBytes: 1 << 16}))
}

// noise is the state of a prefix's last block, which does not compress.
func noise(prefix []Token) []byte {
	state := make([]byte, 2000)
	must(rand.NewChaCha8(newBlock(digest{}, prefix, false).id).Read(state))
	return state
}

func write(d *Disk, b *Block, state []byte) error {
	d.Announce(b)
	return d.Write(b, state)
}

// save writes what the disk lacks of tokens, as the engine does.
func save(d *Disk, tenant string, tokens []Token) error {
	for chain := d.Find(tenant, tokens); chain.Length < len(tokens); chain = d.Find(tenant, tokens) {
		b, _, end := chain.NextBlock(tokens)
		if err := write(d, b, noise(tokens[:end])); err != nil {
			return err
		}
	}
	d.Touch(d.Find(tenant, tokens))
	return nil
}

// load returns the number of tokens that can be read back, and fails if any state is wrong.
func load(t *testing.T, d *Disk, tenant string, tokens []Token) int {
	t.Helper()
	chain := d.Find(tenant, tokens)
	for i, b := range chain.Blocks {
		state, err := d.Read(b, nil)
		if err != nil {
			return i * BlockTokens
		}
		if !bytes.Equal(state, noise(slices.Concat(tokens[:i*BlockTokens], b.tokens))) {
			t.Errorf("block %d has another's state", i)
		}
	}
	return chain.Length
}

func files(dir string) []string { return must(filepath.Glob(filepath.Join(dir, "*", "*"))) }

func TestDiskAgreesWithASearch(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	d, saved := openDisk(dir, 1<<30), map[string][][]Token{}
	for round := range 150 {
		tenant := []string{"", "a"}[random.IntN(2)]
		tokens := slices.Concat(run(0, random.IntN(5)*64), run(Token(random.IntN(3)), 1+random.IntN(200)))
		want := 0
		for _, other := range saved[tenant] {
			want = max(want, Common(tokens, other))
		}
		if got := load(t, d, tenant, tokens); got != want {
			t.Fatalf("round %d: found %d tokens, want %d", round, got, want)
		}
		check(save(d, tenant, tokens))
		if saved[tenant] = append(saved[tenant], tokens); round%20 == 19 {
			before := d.Usage().Bytes
			if d = openDisk(dir, 1<<30); d.Usage().Bytes != before {
				t.Errorf("counted %d bytes, and the folder has %d", before, d.Usage().Bytes)
			}
		}
	}
	other := must(OpenDisk(DiskConfig{Dir: dir, Limit: 1 << 30, Key: []byte("another model")}))
	if other.Find("", saved[""][0]).Length != 0 {
		t.Error("another model sees these prefixes")
	}
}

func TestAGrowingChatWritesOnlyNewBlocks(t *testing.T) {
	dir := t.TempDir()
	d := openDisk(dir, 1<<30)
	check(save(d, "", run(1, 5*BlockTokens+10)))
	before := d.Usage().Written
	check(save(d, "", run(1, 5*BlockTokens+50)))
	if added := d.Usage().Written - before; added > before/5 || len(files(dir)) != 6 {
		t.Errorf("%d bytes after %d, in %d files", added, before, len(files(dir)))
	}
}

func TestCheckpointsAreFoundAlongTheirPrefix(t *testing.T) {
	dir, tokens := t.TempDir(), run(1, 300)
	d := openDisk(dir, 1<<30)
	check(save(d, "", tokens))
	for _, position := range []int{1, 128, 129, 300} {
		check(write(d, d.Find("", tokens).NewCheckpoint(tokens, position), []byte{byte(position)}))
	}
	d = openDisk(dir, 1<<30)
	for shared, want := range map[int]int{0: 0, 127: 1, 128: 2, 299: 3, 300: 4} {
		found := d.Find("", slices.Concat(tokens[:shared], run(2, 200))).Checkpoints
		for position, b := range found {
			if state := must(d.Read(b, nil)); position > shared || state[0] != byte(position) {
				t.Errorf("sharing %d tokens gave %v at %d", shared, state, position)
			}
		}
		if len(found) != want {
			t.Errorf("sharing %d tokens gave %d checkpoints, want %d", shared, len(found), want)
		}
	}
}

// plant puts content where a block's file belongs, and reads it through a fresh Disk.
func plant(dir string, content []byte) ([]byte, bool) {
	d := openDisk(dir, 1<<30)
	b, _, _ := d.Find("", nil).NextBlock([]Token{1, 2, 3})
	check(os.WriteFile(d.path(b), content, 0o600))
	state, err := openDisk(dir, 1<<30).Read(b, nil)
	return state, err == nil
}

func fileWith(dir string, state []byte) []byte {
	d := openDisk(dir, 1<<30)
	b, _, _ := d.Find("", nil).NextBlock([]Token{1, 2, 3})
	check(write(d, b, state))
	return must(os.ReadFile(d.path(b)))
}

func TestDamageAtEveryByte(t *testing.T) {
	dir := t.TempDir()
	for _, state := range [][]byte{noise(nil)[:40], bytes.Repeat([]byte("state"), 400)} {
		whole := fileWith(dir, state)
		if got, _ := plant(dir, whole); !bytes.Equal(got, state) || len(whole) > 200 {
			t.Fatalf("a file of %d bytes gave %q", len(whole), got)
		}
		for at := range whole {
			flipped := slices.Clone(whole)
			flipped[at] ^= 0x10
			for _, content := range [][]byte{whole[:at], flipped} {
				if got, ok := plant(dir, content); ok && !bytes.Equal(got, state) {
					t.Errorf("damage at byte %d gave a wrong state", at)
				} else if !ok && len(files(dir)) > 0 {
					t.Errorf("a file with damage at byte %d was kept", at)
				}
			}
		}
	}
}

func FuzzBlockFile(f *testing.F) {
	f.Add(fileWith(f.TempDir(), noise(nil)[:40]))
	f.Add(fileWith(f.TempDir(), make([]byte, 2000)))
	f.Fuzz(func(t *testing.T, content []byte) {
		r := bytes.NewReader(content)
		h, tokens, err := readHeader(r)
		if err != nil {
			return
		}
		state, err := readState(r, h, []byte("kept"), 1<<16)
		if len(tokens) > BlockTokens || !bytes.HasPrefix(state, []byte("kept")) || err == nil && uint64(len(state)) != 4+h.StateBytes {
			t.Errorf("%+v gave %d tokens and %d bytes", h, len(tokens), len(state))
		}
	})
}

func TestVersion1StillOpens(t *testing.T) {
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS("testdata/version1")))
	d := openDisk(dir, 1<<30)
	chain := d.Find("tenant", []Token{1, 2, 3, 4})
	if chain.Length != 3 || string(must(d.Read(chain.Blocks[0], nil))) != "cells" || !bytes.Equal(must(d.Read(chain.Checkpoints[2], nil)), make([]byte, 1000)) {
		t.Errorf("found %+v", chain)
	}
}

func TestAFileUnderAnothersNameIsAMiss(t *testing.T) {
	d := openDisk(t.TempDir(), 1<<30)
	check(save(d, "a", run(1, 9)))
	check(save(d, "b", run(1, 9)))
	check(os.Rename(d.path(d.Find("a", run(1, 9)).Blocks[0]), d.path(d.Find("b", run(1, 9)).Blocks[0])))
	if openDisk(d.Dir, 1<<30).Find("b", run(1, 9)).Length+load(t, d, "b", run(1, 9))+load(t, d, "a", run(1, 9)) != 0 {
		t.Error("a renamed file was used")
	}
}

func TestTheLimitTakesTheOldestFromItsEnd(t *testing.T) {
	const limit = 20000 // seven blocks
	dir := t.TempDir()
	d := openDisk(dir, limit)
	mine, fresh, stale := filepath.Join(d.folder, "notes.kv"), filepath.Join(d.folder, "1.partial"), filepath.Join(d.folder, "2.partial")
	for _, name := range []string{mine, fresh, stale} {
		check(os.WriteFile(name, make([]byte, limit), 0o600))
	}
	check(save(d, "", run(1, 5*BlockTokens)))
	for _, name := range files(dir) {
		if name != fresh {
			check(os.Chtimes(name, time.Time{}, must(os.Stat(name)).ModTime().Add(-time.Hour)))
		}
	}
	check(save(d, "", run(2, 4*BlockTokens)))
	old, recent := load(t, d, "", run(1, 5*BlockTokens)), load(t, d, "", run(2, 4*BlockTokens))
	if old != 3*BlockTokens || recent != 4*BlockTokens || d.Usage().Bytes > limit {
		t.Errorf("kept %d old tokens and %d recent ones in %d bytes", old, recent, d.Usage().Bytes)
	}
	if left := files(dir); !slices.Contains(left, mine) || !slices.Contains(left, fresh) || slices.Contains(left, stale) {
		t.Errorf("the folder has %v", left)
	}
}

func TestTwoDisksShareAFolder(t *testing.T) {
	dir := t.TempDir()
	var servers sync.WaitGroup
	for range 2 {
		d := openDisk(dir, 50000)
		servers.Go(func() {
			for i := range 60 {
				tokens := run(Token(i%13), 100+3*i)
				check(save(d, "", tokens))
				load(t, d, "", tokens)
			}
		})
	}
	servers.Wait()
	if d := openDisk(dir, 50000); d.Usage().Bytes > 50000 || load(t, d, "", run(59%13, 277)) != 277 {
		t.Errorf("a third finds %+v, without the last prefix", d.Usage())
	}
}

func TestFilesArePrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	check(save(openDisk(dir, 1<<30), "", run(1, 9)))
	check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info()).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s is %v", path, mode)
		}
		return err
	}))
}

// ranInChild runs the test in a process of its own, or reports false if this is that process.
func ranInChild(t *testing.T) bool {
	t.Helper()
	const variable = "KVCACHE_TEST_CHILD"
	if os.Getenv(variable) != "" {
		return false
	}
	child := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	if output, err := child.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())) {
		t.Errorf("the child ended with %v:\n%s", err, output)
	}
	return true
}

func TestAFolderThatTakesNoMore(t *testing.T) {
	// A limit on file size binds the whole process, and so the log that go test keeps of it.
	if ranInChild(t) {
		return
	}
	for name, block := range map[string]func(t *testing.T, d *Disk) (undo func()){
		"read-only": func(t *testing.T, d *Disk) func() {
			if os.Getuid() == 0 {
				t.Skip("permissions do not bind root")
			}
			check(os.Chmod(d.folder, 0o500))
			return func() { check(os.Chmod(d.folder, 0o700)) }
		},
		"full": func(*testing.T, *Disk) func() {
			var limit syscall.Rlimit
			check(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
			signal.Ignore(syscall.SIGXFSZ)
			check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1000, Max: limit.Max}))
			return func() { check(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit)) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := openDisk(t.TempDir(), 1<<30)
			check(save(d, "", run(1, 9)))
			undo := block(t, d)
			err := save(d, "", run(1, 20))
			undo()
			if err == nil || load(t, d, "", run(1, 20)) != 9 || len(files(d.Dir)) != 1 {
				t.Errorf("saving gave %v, and left %v", err, files(d.Dir))
			}
			if check(save(d, "", run(1, 20))); load(t, d, "", run(1, 20)) != 20 {
				t.Error("saving did not recover")
			}
		})
	}
}
