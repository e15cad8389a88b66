package machine

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// system reads the kernel's files below a root directory, which tests replace.
type system struct{ root fs.FS }

// text returns a file's content, or "" if it cannot be read: most of these files are optional.
func (s system) text(name string) string {
	data, _ := fs.ReadFile(s.root, strings.TrimPrefix(path.Clean(name), "/"))
	return strings.TrimSpace(string(data))
}

func (s system) number(name string) (int64, bool) {
	n, err := strconv.ParseInt(s.text(name), 10, 64)
	return n, err == nil
}

// counters reads a file of "name value" or "name: value kB" lines. Sizes come back in bytes.
func (s system) counters(name string) map[string]int64 {
	counters := map[string]int64{}
	for line := range strings.Lines(s.text(name)) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		n, err := strconv.ParseInt(fields[1], 10, 64)
		if err != nil {
			continue
		}
		if fields[len(fields)-1] == "kB" {
			n <<= 10
		}
		counters[strings.TrimSuffix(fields[0], ":")] = n
	}
	return counters
}

// cgroups lists the directories of this process's group and its ancestors, in the version 2
// hierarchy and in the controller's version 1 hierarchy.
func (s system) cgroups(controller string) []string {
	var dirs []string
	for line := range strings.Lines(s.text("/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3:
		case fields[1] == "":
			dirs = append(dirs, s.ancestors("cgroup2", "", fields[2])...)
		case inList(fields[1], controller):
			dirs = append(dirs, s.ancestors("cgroup", controller, fields[2])...)
		}
	}
	return dirs
}

// ancestors finds where a group is mounted. A container often sees only its own part of the tree.
func (s system) ancestors(fileSystem, controller, group string) []string {
	var dirs []string
	for line := range strings.Lines(s.text("/proc/self/mountinfo")) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || source[0] != fileSystem || controller != "" && !inList(source[2], controller) {
			continue
		}
		below, inside := strings.CutPrefix(group+"/", strings.TrimSuffix(mount[3], "/")+"/")
		if !inside || strings.HasPrefix(below, "../") {
			below = ""
		}
		for below = path.Clean("/" + below); below != "/"; below = path.Dir(below) {
			dirs = append(dirs, path.Join(mount[4], below))
		}
		dirs = append(dirs, mount[4])
	}
	return dirs
}

func inList(commaSeparated, item string) bool {
	return slices.Contains(strings.Split(commaSeparated, ","), item)
}

// memoryFiles names a cgroup version's limit, its usage, and the prefix of its totals in memory.stat.
var memoryFiles = []struct{ limit, usage, prefix string }{
	{"memory.max", "memory.current", ""},
	{"memory.high", "memory.current", ""},
	{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}

// limitMemory lowers the host's figures to those of the tightest cgroup.
func (s system) limitMemory(total, available int64) (int64, int64) {
	host := total
	for _, dir := range s.cgroups("memory") {
		for _, files := range memoryFiles {
			limit, limited := s.number(path.Join(dir, files.limit))
			if !limited || limit >= host {
				continue
			}
			used, _ := s.number(path.Join(dir, files.usage))
			stat := s.counters(path.Join(dir, "memory.stat"))
			reclaimable := stat[files.prefix+"active_file"] + stat[files.prefix+"inactive_file"] + stat["slab_reclaimable"]
			total = min(total, limit)
			available = min(available, max(0, limit-max(0, used-reclaimable)))
		}
	}
	return total, available
}

// limitCores lowers a number of cores to the tightest CPU quota. It rounds down, because threads
// that meet at barriers all wait for one that is throttled.
func (s system) limitCores(cores int) int {
	for _, dir := range s.cgroups("cpu") {
		quota, period, found := strings.Cut(s.text(path.Join(dir, "cpu.max")), " ")
		if !found {
			quota, period = s.text(path.Join(dir, "cpu.cfs_quota_us")), s.text(path.Join(dir, "cpu.cfs_period_us"))
		}
		q, _ := strconv.ParseFloat(quota, 64)
		p, _ := strconv.ParseFloat(period, 64)
		if q > 0 && p > 0 {
			cores = int(math.Min(float64(cores), q/p))
		}
	}
	return max(1, cores)
}
