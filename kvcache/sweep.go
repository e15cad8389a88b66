package kvcache

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	fileSuffix    = ".kv"
	partialSuffix = ".partial"
	// abandonedAfter is the age at which a partial file is no other server's work in progress.
	abandonedAfter = 10 * time.Minute
)

// Only files named as a Disk names them are ever removed, whatever else the folder holds.
var (
	folderName  = regexp.MustCompile(`^[0-9a-f]{16}$`)
	blockName   = regexp.MustCompile(`^[0-9a-f]{32}\.kv$`)
	partialName = regexp.MustCompile(`^[0-9]+\.partial$`)
)

type storedFile struct {
	path string
	size int64
	used time.Time
}

// sweep brings the folder within its limit, least recently used first, and returns the files left.
func (d *Disk) sweep() []storedFile {
	files := listFiles(d.Dir)
	var total int64
	for _, file := range files {
		total += file.size
	}
	gone := map[string]bool{}
	if total > d.Limit {
		slices.SortFunc(files, func(a, b storedFile) int { return a.used.Compare(b.used) })
		// Going a tenth below keeps sweeps rare.
		for ; len(files) > 0 && total > d.Limit/10*9; files = files[1:] {
			_ = os.Remove(files[0].path)
			total -= files[0].size
			gone[files[0].path] = true
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.usage.Bytes = total
	for parent, blocks := range d.children {
		if d.children[parent] = slices.DeleteFunc(blocks, func(b *Block) bool { return gone[d.path(b)] }); len(d.children[parent]) == 0 {
			delete(d.children, parent)
		}
	}
	return files
}

// listFiles lists every model's blocks, and removes what crashed writers left behind.
func listFiles(dir string) []storedFile {
	var files []storedFile
	folders, _ := os.ReadDir(dir)
	for _, folder := range folders {
		if !folderName.MatchString(folder.Name()) {
			continue
		}
		entries, _ := os.ReadDir(filepath.Join(dir, folder.Name()))
		for _, entry := range entries {
			path := filepath.Join(dir, folder.Name(), entry.Name())
			info, err := entry.Info()
			switch {
			case err != nil || !info.Mode().IsRegular():
			case blockName.MatchString(entry.Name()):
				files = append(files, storedFile{path, info.Size(), info.ModTime()})
			case partialName.MatchString(entry.Name()) && time.Since(info.ModTime()) > abandonedAfter:
				_ = os.Remove(path)
			}
		}
	}
	return files
}
