package engine

import (
	"encoding/json"
	"os"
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

// writeHotSet always uses one partial file, so that crashes leave no more than that.
func writeHotSet(path string, heat []float32) error {
	data, err := json.Marshal(hotSet{hotSetVersion, heat})
	if err == nil {
		err = os.WriteFile(path+".partial", data, 0o600)
	}
	if err != nil {
		return err
	}
	return os.Rename(path+".partial", path)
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
