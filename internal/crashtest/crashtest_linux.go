// Package crashtest kills a process at each of its system calls in turn.
package crashtest

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

const variable = "CRASHTEST_ARGUMENT"

// Child runs work and exits, if this process is one that Kill started. Call it from init,
// because only the main thread is traced.
func Child(work func(argument string) error) {
	argument := os.Getenv(variable)
	if argument == "" {
		return
	}
	if err := errors.Join(syscall.Tgkill(os.Getpid(), os.Getpid(), syscall.SIGUSR1), work(argument)); err != nil {
		panic(err)
	}
	os.Exit(0)
}

// Kill runs the test binary's Child, and kills it as it enters or leaves a system call for the step-th time.
// It reports false if the work was finished by then.
func Kill(t *testing.T, argument string, step int) (killed bool) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	child := exec.Command(os.Args[0])
	child.Env, child.SysProcAttr = append(os.Environ(), variable+"="+argument), &syscall.SysProcAttr{Ptrace: true}
	if err := child.Start(); err != nil {
		t.Skip("processes cannot be traced here:", err)
	}
	defer func() {
		_ = child.Process.Kill()
		_ = child.Wait()
	}()
	for resume := syscall.PtraceCont; ; {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(child.Process.Pid, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
			continue
		case err != nil || !status.Stopped() && status.ExitStatus() != 0:
			t.Fatalf("the work ended with status %#x, %v", status, err)
		case status.Exited():
			return false
		case status.StopSignal() == syscall.SIGUSR1:
			resume = syscall.PtraceSyscall
		case status.StopSignal() == syscall.SIGTRAP:
			if step--; step < 0 {
				return true
			}
		}
		if err := resume(child.Process.Pid, 0); err != nil {
			t.Fatal(err)
		}
	}
}
