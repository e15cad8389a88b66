// Package leaktest checks that a test leaves no goroutine and no open file behind.
package leaktest

import (
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"
)

// Check counts both now, and again after the cleanups that are registered later.
func Check(t testing.TB) {
	t.Helper()
	goroutines, files := runtime.NumGoroutine(), openFiles(t)
	t.Cleanup(func() {
		for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
			if runtime.NumGoroutine() <= goroutines && openFiles(t) <= files {
				return
			}
		}
		var stacks strings.Builder
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		t.Errorf("goroutines went from %d to %d, and open files from %d to %d:\n%s", goroutines, runtime.NumGoroutine(), files, openFiles(t), &stacks)
	})
}

func openFiles(t testing.TB) int {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		t.Fatal(err)
	}
	return len(names)
}
