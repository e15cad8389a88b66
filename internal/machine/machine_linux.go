package machine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

var host = system{os.DirFS("/")}

// Memory returns the RAM that this process may use, and how much of it could be had now without
// swapping. It honours container limits, and counts reclaimable cache as available.
func Memory() (total, available int64, err error) { return host.memory() }

func (s system) memory() (total, available int64, err error) {
	info := s.counters("/proc/meminfo")
	available, known := info["MemAvailable"]
	if !known {
		return 0, 0, errors.New("/proc/meminfo does not say how much memory is available")
	}
	total, available = s.limitMemory(info["MemTotal"], available)
	return total, available, nil
}

// Swap returns the size of the swap space.
func Swap() int64 { return host.counters("/proc/meminfo")["SwapTotal"] }

// Cores returns the number of physical cores that this process can keep busy.
func Cores() int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(0, &set) != nil {
		return host.limitCores(runtime.NumCPU())
	}
	var allowed []int
	for id := 0; len(allowed) < set.Count(); id++ {
		if set.IsSet(id) {
			allowed = append(allowed, id)
		}
	}
	return host.cores(allowed)
}

func (s system) cores(allowed []int) int {
	physical := map[string]bool{}
	for _, id := range allowed {
		siblings := s.text(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", id))
		if siblings == "" {
			siblings = strconv.Itoa(id)
		}
		physical[siblings] = true
	}
	return s.limitCores(len(physical))
}

// CPUName returns the processor's model, or its architecture if the kernel names none.
func CPUName() string {
	for line := range strings.Lines(host.text("/proc/cpuinfo")) {
		key, value, _ := strings.Cut(line, ":")
		if key = strings.TrimSpace(key); key == "model name" || key == "Model" {
			return strings.Join(strings.Fields(value), " ")
		}
	}
	return runtime.GOARCH
}

// Process returns the usage of a live process.
func Process(pid int) (Usage, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, fmt.Errorf("process %d: %w", pid, err)
	}
	stat, err := process.Stat()
	if err != nil {
		return Usage{}, fmt.Errorf("process %d: %w", pid, err)
	}
	status := host.counters(fmt.Sprintf("/proc/%d/status", pid))
	return Usage{
		Resident: status["VmRSS"],
		Peak:     status["VmHWM"],
		CPU:      time.Duration(stat.CPUTime() * float64(time.Second)),
		// Another user's process hides this file; the rest is still worth having.
		ReadBytes: host.counters(fmt.Sprintf("/proc/%d/io", pid))["read_bytes"],
	}, nil
}

// parents maps each process to its parent.
func parents() (map[int]int, error) {
	processes, err := procfs.AllProcs()
	parent := map[int]int{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil {
			parent[stat.PID] = stat.PPID
		}
	}
	return parent, err
}

func adviseHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

func openUncached(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
}

func dropCache(file *os.File) error {
	// Dirty pages cannot be dropped. Read-only file systems refuse to sync, and have none.
	_ = file.Sync()
	return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
}

// OnWindowsMount reports a file that WSL reaches through Windows, at a fraction of the disk's speed.
func OnWindowsMount(path string) bool {
	var fs unix.Statfs_t
	return strings.Contains(strings.ToLower(host.text("/proc/sys/kernel/osrelease")), "microsoft") &&
		unix.Statfs(path, &fs) == nil && fs.Type == unix.V9FS_MAGIC
}
