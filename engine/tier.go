package engine

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"sluice/internal/llama"
	"sluice/moe"
)

// ramTier stands between the SSD and a pool in a device's own memory. It sees only what the device misses,
// so experts that stay there age out here, and the two hold mostly different ones.
type ramTier struct {
	memory *store
	// source is memory, unless a test has wrapped it.
	source  moe.Store
	upload  func(layer, part, slot int, expert []byte)
	classes []tierClass
	// scanning says that a prompt is passing through, whose experts must not push out those of decoding.
	scanning bool
	uploaded bool

	// hits are requests that need only a copy. reading has the device's slot for each read from the SSD.
	hits    []moe.Read
	reading map[moe.Read]int
	done    []moe.Done
}

type tierKey struct{ layer, expert int }

type tierEntry struct {
	slot int
	// landed has a bit for each part, and users counts the requests that need the slot.
	landed, users int
}

type tierClass struct {
	// passing holds what only prompts have needed, and gives its slots up first.
	kept, passing *simplelru.LRU[tierKey, *tierEntry]
	slots, taken  int
}

// leastTierSlots leaves a slot to take, whatever is in flight.
func leastTierSlots(depth int) int { return depth + llama.MaxParts }

func newRAMTier(memory *store, source moe.Store, budget int64, depth int) *ramTier {
	t := &ramTier{memory: memory, source: source, reading: map[moe.Read]int{}}
	for _, class := range memory.shape.classes {
		budget -= class.bytes * int64(leastTierSlots(depth))
	}
	for class, size := range memory.shape.classes {
		slots := min(leastTierSlots(depth)+memory.slotsFor(class, max(budget, 0))-1, size.layers*memory.shape.experts)
		memory.setSlots(class, slots)
		kept, _ := simplelru.NewLRU[tierKey, *tierEntry](slots, nil)
		passing, _ := simplelru.NewLRU[tierKey, *tierEntry](slots, nil)
		t.classes = append(t.classes, tierClass{kept: kept, passing: passing, slots: slots})
	}
	return t
}

func (t *ramTier) classOf(layer int) *tierClass { return &t.classes[t.memory.shape.classOf[layer]] }

func (t *ramTier) peek(layer, expert int) *tierEntry {
	c, key := t.classOf(layer), tierKey{layer, expert}
	if e, ok := c.kept.Peek(key); ok {
		return e
	}
	e, _ := c.passing.Peek(key)
	return e
}

func (t *ramTier) has(layer, expert int) bool {
	e := t.peek(layer, expert)
	return e != nil && e.landed == 1<<len(t.memory.shape.layers[layer].Tensors)-1
}

func (t *ramTier) Start(r moe.Read) int64 {
	c, key, e := t.classOf(r.Layer), tierKey{r.Layer, r.Expert}, t.peek(r.Layer, r.Expert)
	if e == nil {
		e = &tierEntry{slot: c.takeSlot()}
		c.passing.Add(key, e)
	}
	if !t.scanning {
		c.passing.Remove(key)
		c.kept.Add(key, e)
	}
	if e.users++; e.landed&(1<<r.Part) != 0 {
		t.hits = append(t.hits, r)
		return 0
	}
	deviceSlot := r.Slot
	r.Slot = e.slot
	t.reading[r] = deviceSlot
	return t.source.Start(r)
}

func (c *tierClass) takeSlot() int {
	if c.taken < c.slots {
		c.taken++
		return c.taken - 1
	}
	for _, list := range [...]*simplelru.LRU[tierKey, *tierEntry]{c.passing, c.kept} {
		for range list.Len() {
			key, e, _ := list.RemoveOldest()
			if e.users == 0 {
				return e.slot
			}
			list.Add(key, e)
		}
	}
	panic("the RAM tier has fewer slots than there are reads in flight")
}

func (t *ramTier) Collect(done []moe.Done, wait time.Duration) []moe.Done {
	for _, r := range t.hits {
		done, wait = append(done, t.deliver(moe.Done{Read: r})), 0
	}
	if t.hits = t.hits[:0]; len(t.reading) == 0 {
		return done
	}
	t.done = t.source.Collect(t.done[:0], wait)
	for _, d := range t.done {
		deviceSlot := t.reading[d.Read]
		delete(t.reading, d.Read)
		d.Slot = deviceSlot
		done = append(done, t.deliver(d))
	}
	return done
}

// deliver copies a part to its slot on the device, unless reading it failed.
func (t *ramTier) deliver(d moe.Done) moe.Done {
	e := t.peek(d.Layer, d.Expert)
	if e.users--; d.Err == nil {
		extent, room := t.memory.locate(moe.Read{Layer: d.Layer, Expert: d.Expert, Part: d.Part, Slot: e.slot})
		t.upload(d.Layer, d.Part, d.Slot, room[extent.Lead():][:extent.Size])
		e.landed, t.uploaded = e.landed|1<<d.Part, true
	}
	return d
}

// takeUploaded reports whether anything has been copied since the last call.
func (t *ramTier) takeUploaded() bool {
	uploaded := t.uploaded
	t.uploaded = false
	return uploaded
}
