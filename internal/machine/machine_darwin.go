package machine

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sysctl reads a number of either width, or 0 if the system has none of that name.
func sysctl(name string) int64 {
	raw, _ := unix.SysctlRaw(name)
	var wide [8]byte
	copy(wide[:], raw)
	return int64(binary.LittleEndian.Uint64(wide[:]))
}

// Memory returns the RAM that this process may use, and how much of it could be had now without
// swapping or compressing. It counts reclaimable cache as available.
func Memory() (total, available int64, err error) {
	size, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return 0, 0, fmt.Errorf("sysctl hw.memsize: %w", err)
	}
	pages := sysctl("vm.page_free_count") + sysctl("vm.page_pageable_external_count") + sysctl("vm.page_purgeable_count")
	return int64(size), min(int64(size), pages*int64(os.Getpagesize())), nil
}

// Swap returns the size of the swap space, which macOS grows on demand.
func Swap() int64 { return sysctl("vm.swapusage") }

// Cores returns the number of performance cores.
func Cores() int {
	for _, name := range []string{"hw.perflevel0.physicalcpu", "hw.physicalcpu"} {
		if n := sysctl(name); n > 0 {
			return int(n)
		}
	}
	return runtime.NumCPU()
}

// CPUName returns the processor's model, or its architecture if the kernel names none.
func CPUName() string {
	if name, err := unix.Sysctl("machdep.cpu.brand_string"); err == nil {
		return name
	}
	return runtime.GOARCH
}

// rusageInfo is struct rusage_info_v4 of <sys/resource.h>.
type rusageInfo struct {
	_                [16]byte
	userTime         uint64
	systemTime       uint64
	_                [4]uint64
	residentSize     uint64
	_                [9]uint64
	diskBytesRead    uint64
	_                [11]uint64
	maxPhysFootprint uint64
	_                [6]uint64
}

// Process returns the usage of a live process.
func Process(pid int) (Usage, error) {
	// This is proc_pid_rusage(pid, RUSAGE_INFO_V4, &info), which x/sys does not wrap.
	const callPIDRusage, flavorV4 = 9, 4
	var info rusageInfo
	_, _, errno := syscall.Syscall6(syscall.SYS_PROC_INFO, callPIDRusage, uintptr(pid), flavorV4, 0, uintptr(unsafe.Pointer(&info)), 0)
	if errno != 0 {
		return Usage{}, fmt.Errorf("process %d: %w", pid, errno)
	}
	// Times are in ticks of the time base, which are nanoseconds only on Intel.
	seconds := float64(info.userTime+info.systemTime) / float64(max(1, sysctl("hw.tbfrequency")))
	return Usage{
		Resident:  int64(info.residentSize),
		Peak:      int64(max(info.residentSize, info.maxPhysFootprint)),
		CPU:       time.Duration(seconds * float64(time.Second)),
		ReadBytes: int64(info.diskBytesRead),
	}, nil
}

// parents maps each process to its parent.
func parents() (map[int]int, error) {
	processes, err := unix.SysctlKinfoProcSlice("kern.proc.all")
	parent := map[int]int{}
	for i := range processes {
		parent[int(processes[i].Proc.P_pid)] = int(processes[i].Eproc.Ppid)
	}
	return parent, err
}

func adviseHugePages([]byte) {}

func openUncached(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if _, err := unix.FcntlInt(file.Fd(), unix.F_NOCACHE, 1); err != nil {
		file.Close()
		return nil, err
	}
	// F_NOCACHE still reads pages that are already cached.
	_ = dropCache(file)
	return file, nil
}

func dropCache(file *os.File) error {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	defer release(mapping)
	return unix.Msync(mapping, unix.MS_SYNC|unix.MS_INVALIDATE)
}

// OnWindowsMount is false here.
func OnWindowsMount(string) bool { return false }
