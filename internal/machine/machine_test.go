package machine

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestThisMachine(t *testing.T) {
	total, available, err := Memory()
	if err != nil || available <= 0 || available > total {
		t.Errorf("Memory() = %d, %d, %v", total, available, err)
	}
	if cores := Cores(); cores < 1 || cores > runtime.NumCPU() {
		t.Errorf("%d cores of %d CPUs", cores, runtime.NumCPU())
	}
	bandwidth := MemoryBandwidth(Cores())
	if bandwidth <= 0 || CPUName() == "" {
		t.Errorf("CPU %q reads %g bytes a second", CPUName(), bandwidth)
	}
	t.Log(CPUName(), VectorFeatures(), Cores(), total, available, bandwidth/1e9)
}

func TestProcessTreeCountsChildren(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	own, err := Process(os.Getpid())
	if err != nil || own.Resident <= 0 || own.Peak <= 0 {
		t.Fatalf("Process() = %+v, %v", own, err)
	}
	if tree, err := ProcessTree(os.Getpid()); err != nil || tree.Peak <= own.Peak {
		t.Errorf("the tree's peak is %d (%v), and the parent's alone %d", tree.Peak, err, own.Peak)
	}
	_ = child.Process.Kill()
	_ = child.Wait()
	if _, err := Process(child.Process.Pid); err == nil {
		t.Error("a process that has ended gave no error")
	}
}

func TestDroppedFileIsReadFromStorage(t *testing.T) {
	const size = 4 << 20
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(strings.Repeat("data", size/4)), 0o600); err != nil {
		t.Fatal(err)
	}
	bytesRead := func(work func() error) int64 {
		before, _ := Process(os.Getpid())
		if err := work(); err != nil {
			t.Skip(err)
		}
		after, _ := Process(os.Getpid())
		return after.ReadBytes - before.ReadBytes
	}
	if bytesRead(func() error { _, err := ReadBandwidth(path); return err }) < size {
		t.Skip("the kernel counts no reads from this file system")
	}
	if err := DropCache(path); err != nil {
		t.Fatal(err)
	}
	if n := bytesRead(func() error { _, err := os.ReadFile(path); return err }); n < size {
		t.Errorf("%d of %d bytes came from storage", n, size)
	}
}

func TestUnusableFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "small")
	if DropCache(path) == nil {
		t.Error("dropped a file that does not exist")
	}
	if err := os.WriteFile(path, []byte("x"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadBandwidth(path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error that names the file", err)
	}
}
