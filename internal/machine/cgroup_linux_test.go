package machine

import (
	"maps"
	"testing"
	"testing/fstest"
)

type files = map[string]string

func fake(sets ...files) system {
	all := files{"proc/meminfo": "MemTotal: 1000 kB\nMemAvailable: 800 kB\n"}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	root := fstest.MapFS{}
	for name, text := range all {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return system{root}
}

var (
	version2 = files{
		"proc/self/cgroup":    "0::/a/b\n",
		"proc/self/mountinfo": "1 0 0:1 / /cg rw shared:9 - cgroup2 cgroup2 rw\n",
	}
	// A container without a cgroup namespace sees the host's names, and its own group at the mount point.
	version1 = files{
		"proc/self/cgroup": "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x\n1:cpuset:/other\n",
		"proc/self/mountinfo": "1 0 0:1 /docker/x /cg/memory rw - cgroup cgroup rw,memory\n" +
			"2 0 0:2 /docker/x /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
	}
)

func TestMemoryHonoursCgroups(t *testing.T) {
	for name, test := range map[string]struct {
		system           system
		total, available int64
	}{
		"no cgroup": {fake(), 1024000, 819200},
		"no limit":  {fake(version2, files{"cg/a/b/memory.max": "max"}), 1024000, 819200},
		"cache is available": {fake(version2, files{
			"cg/a/b/memory.max": "5000", "cg/a/b/memory.current": "4000",
			"cg/a/b/memory.stat": "active_file 1000\ninactive_file 1500\nshmem 700\n",
		}), 5000, 3500},
		"a fuller parent": {fake(version2, files{
			"cg/a/b/memory.max": "5000", "cg/a/memory.max": "9000", "cg/a/memory.current": "8000",
		}), 5000, 1000},
		"over the soft limit": {fake(version2, files{"cg/memory.high": "5000", "cg/memory.current": "6000"}), 5000, 0},
		"version 1": {fake(version1, files{
			"cg/memory/memory.limit_in_bytes": "6000", "cg/memory/memory.usage_in_bytes": "3000",
			"cg/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 2000\n",
		}), 6000, 5000},
		"version 1, no limit": {fake(version1, files{"cg/memory/memory.limit_in_bytes": "9223372036854771712"}), 1024000, 819200},
	} {
		total, available, err := test.system.memory()
		if err != nil || total != test.total || available != test.available {
			t.Errorf("%s: got %d, %d, %v; want %d, %d", name, total, available, err, test.total, test.available)
		}
	}
	if _, _, err := fake(files{"proc/meminfo": ""}).memory(); err == nil {
		t.Error("an empty meminfo gave no error")
	}
}

func TestCoresHonourSiblingsAndQuota(t *testing.T) {
	const cpus = "sys/devices/system/cpu/"
	twins := files{cpus + "cpu0/topology/thread_siblings_list": "0,2", cpus + "cpu2/topology/thread_siblings_list": "0,2"}
	for name, test := range map[string]struct {
		system system
		want   int
	}{
		"no topology":     {fake(), 4},
		"siblings":        {fake(twins), 3},
		"no quota":        {fake(version2, files{"cg/a/b/cpu.max": "max 100000"}), 4},
		"parent's quota":  {fake(version2, files{"cg/a/cpu.max": "250000 100000"}), 2},
		"under one core":  {fake(version1, files{"cg/cpu/cpu.cfs_quota_us": "50000", "cg/cpu/cpu.cfs_period_us": "100000"}), 1},
		"version 1, none": {fake(version1, files{"cg/cpu/cpu.cfs_quota_us": "-1", "cg/cpu/cpu.cfs_period_us": "100000"}), 4},
	} {
		if got := test.system.cores([]int{0, 1, 2, 3}); got != test.want {
			t.Errorf("%s: %d cores, want %d", name, got, test.want)
		}
	}
}
