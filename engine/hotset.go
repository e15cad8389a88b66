package engine

import (
	"encoding/json"
	"os"
	"path/filepath"
)

// hotSet is the file from which a restart warms the pool. It is only a hint: any other is ignored.
type hotSet struct {
	Version int       `json:"version"`
	Heat    []float32 `json:"heat"`
}

const hotSetVersion = 1

func readHotSet(path string) []float32 {
	var set hotSet
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &set) != nil || set.Version != hotSetVersion {
		return nil
	}
	return set.Heat
}

func writeHotSet(path string, heat []float32) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := json.NewEncoder(file).Encode(hotSet{hotSetVersion, heat}); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// saveHotSet queues the pool's heat for writing, if anything has been computed since the last time.
func (e *Engine) saveHotSet() {
	lookups := e.totals.Experts.Hits + e.totals.Experts.Misses
	if e.disk == nil || e.experts == nil || lookups == e.experts.savedAt {
		return
	}
	e.experts.savedAt = lookups
	heat := e.experts.pool.Heat()
	e.disk.writes <- func() {
		if err := writeHotSet(e.disk.hotSet, heat); err != nil {
			e.log.Debug("the hot set was not saved", "cause", err)
		}
	}
}
