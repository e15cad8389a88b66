package dashboard

import (
	"maps"
	"sync"
	"weak"

	"sluice/engine"
	"sluice/moe"
)

// leastGapMS is the shortest time between two looks at an engine, however many pages are open.
const leastGapMS = 200

// An expert's state is one hexadecimal digit, the sum of these.
const (
	resident = 1 << iota
	hit
	missed
	prefetched
)

// watchers turns the engines' counters into events, so that a page gets one character per expert.
type watchers struct {
	// clock is in milliseconds, and above zero.
	clock func() int64

	mu sync.Mutex
	// The keys are weak, so that an unloaded model's memory is not held until the next sample.
	byEngine map[weak.Pointer[engine.Engine]]*watcher
}

// watcher is the latest look at one engine.
type watcher struct {
	clock    int64
	snapshot engine.Snapshot
	activity []moe.Activity
	changed  []changes
}

// changes holds the clock of the look that last found each of an expert's counters changed.
type changes struct{ hits, misses, prefetches int64 }

// observation is what one page gets of a look. Its activity is shared, and never written again.
type observation struct {
	clock    int64
	snapshot engine.Snapshot
	activity []moe.Activity
	states   string
}

// observe describes an engine, with what its experts did after the clock read since. Zero asks for no events.
func (ws *watchers) observe(e *engine.Engine, since int64) observation {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.of(e)
	if now := ws.clock(); w.clock == 0 || now-w.clock >= leastGapMS {
		w.look(e, now)
	}
	if since <= 0 {
		since = w.clock
	}
	return observation{w.clock, w.snapshot, w.activity, w.states(since)}
}

func (ws *watchers) of(e *engine.Engine) *watcher {
	key := weak.Make(e)
	if ws.byEngine[key] == nil {
		if ws.byEngine == nil {
			ws.byEngine = map[weak.Pointer[engine.Engine]]*watcher{}
		}
		maps.DeleteFunc(ws.byEngine, func(old weak.Pointer[engine.Engine], _ *watcher) bool { return old.Value() == nil })
		ws.byEngine[key] = &watcher{}
	}
	return ws.byEngine[key]
}

func (w *watcher) look(e *engine.Engine, now int64) {
	activity := e.Activity()
	if w.changed == nil {
		w.changed = make([]changes, len(activity))
	}
	for i, before := range w.activity {
		after, changed := activity[i], &w.changed[i]
		if after.Hits != before.Hits {
			changed.hits = now
		}
		if after.Misses != before.Misses {
			changed.misses = now
		}
		if after.Prefetches != before.Prefetches {
			changed.prefetches = now
		}
	}
	w.clock, w.snapshot, w.activity = now, e.Snapshot(), activity
}

func (w *watcher) states(since int64) string {
	digits := make([]byte, len(w.activity))
	for i, c := range w.changed {
		digits[i] = "0123456789abcdef"[flag(w.activity[i].Resident, resident)|
			flag(c.hits > since, hit)|flag(c.misses > since, missed)|flag(c.prefetches > since, prefetched)]
	}
	return string(digits)
}

func flag(set bool, bit int) int {
	if set {
		return bit
	}
	return 0
}
