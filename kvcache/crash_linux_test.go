package kvcache

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

// crashFolder makes the test binary save a prefix there, on its main thread, which the test traces.
const crashFolder = "SAVE_A_PREFIX_IN"

const savedBefore, savedAfter = BlockTokens + 20, 2*BlockTokens + 40

func init() {
	if dir := os.Getenv(crashFolder); dir != "" {
		d := openDisk(dir, 1<<30)
		check(syscall.Tgkill(os.Getpid(), os.Getpid(), syscall.SIGUSR1))
		check(save(d, "", run(1, savedAfter)))
		os.Exit(0)
	}
}

// saveUntil kills a saving process as it enters or leaves its step-th system call, and reports whether it got that far.
func saveUntil(t *testing.T, dir string, step int) (killed bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	child := exec.Command(os.Args[0])
	child.Env, child.SysProcAttr = append(os.Environ(), crashFolder+"="+dir), &syscall.SysProcAttr{Ptrace: true}
	if err := child.Start(); err != nil {
		t.Skip("processes cannot be traced here:", err)
	}
	defer func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}()
	for resume := syscall.PtraceCont; ; {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(child.Process.Pid, &status, 0, nil); err == syscall.EINTR {
			continue
		} else if check(err); !status.Stopped() {
			if status.ExitStatus() != 0 {
				t.Fatalf("the save ended with status %#x", status)
			}
			return false
		}
		switch status.StopSignal() {
		case syscall.SIGUSR1:
			resume = syscall.PtraceSyscall
		case syscall.SIGTRAP:
			if step--; step < 0 {
				return true
			}
		}
		check(resume(child.Process.Pid, 0))
	}
}

func TestAKillAtEverySystemCall(t *testing.T) {
	found := map[int]bool{}
	for step, killed := 1, true; killed; step++ {
		dir, tokens := t.TempDir(), run(1, savedAfter)
		check(save(openDisk(dir, 1<<30), "", tokens[:savedBefore]))
		killed = saveUntil(t, dir, step)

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
