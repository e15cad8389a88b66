package engine

import (
	"sync"
	"time"
	"unsafe"

	"sluice/internal/bytesize"
	"sluice/internal/llama"
	"sluice/internal/pages"
	"sluice/loader"
	"sluice/moe"
)

// store is the memory of the expert pool, and reads experts into it from the model's own file.
type store struct {
	shape   shape
	reader  *loader.Reader
	regions []*pages.Region // by class
	// slots is each class's current size, and populated how much of its region is known to be in memory.
	slots     []int
	populated []int64
	finished  []loader.Finished
	// evenly keeps all the experts of a tensor at one offset in their slots, for a device that steps through them.
	evenly bool
}

func newStore(file *loader.Model, s shape, mode string, depth int) (*store, error) {
	// Warming starts an expert's reads together, and so may go past the depth by the rest of one.
	reader, err := file.NewReader(mode, depth+llama.MaxParts)
	if err != nil {
		return nil, err
	}
	st := &store{shape: s, reader: reader, slots: make([]int, len(s.classes)), populated: make([]int64, len(s.classes))}
	for _, class := range s.classes {
		region, err := pages.Reserve(class.bytes * int64(class.layers*s.experts))
		if err != nil {
			st.close()
			return nil, err
		}
		st.regions = append(st.regions, region)
	}
	return st, nil
}

// locate returns where one part of an expert is in the file, and its room in a slot.
func (st *store) locate(r moe.Read) (loader.Extent, []byte) {
	class, tensors := st.shape.classOf[r.Layer], st.shape.layers[r.Layer].Tensors
	at := int64(r.Slot) * st.shape.classes[class].bytes
	for _, t := range tensors[:r.Part] {
		at += partBytes(t, st.shape.experts)
	}
	t := tensors[r.Part]
	size := t.Size / int64(st.shape.experts)
	return loader.Extent{Shard: t.Shard, Offset: t.Offset + int64(r.Expert)*size, Size: size}, st.regions[class].Bytes[at:]
}

func (st *store) Start(r moe.Read) int64 {
	extent, room := st.locate(r)
	class := st.shape.classOf[r.Layer]
	st.regions[class].Grow(int64(r.Slot+1) * st.shape.classes[class].bytes)
	st.reader.Start(uint64(r.Layer)<<48|uint64(r.Expert)<<32|uint64(r.Part)<<28|uint64(r.Slot), extent, room)
	return extent.Span()
}

func (st *store) Collect(done []moe.Done, wait time.Duration) []moe.Done {
	st.finished = st.reader.Collect(st.finished[:0], wait)
	for _, f := range st.finished {
		read := moe.Read{Layer: int(f.Tag >> 48), Expert: int(f.Tag >> 32 & 0xffff), Part: int(f.Tag >> 28 & 0xf), Slot: int(f.Tag & (1<<28 - 1))}
		if st.evenly {
			// Only experts that are not whole blocks ever move.
			first, _ := st.locate(moe.Read{Layer: read.Layer, Part: read.Part})
			if extent, room := st.locate(read); extent.Lead() != first.Lead() {
				copy(room[first.Lead():], room[extent.Lead():][:extent.Size])
			}
		}
		done = append(done, moe.Done{Read: read, Err: f.Err})
	}
	return done
}

func (st *store) addresses(layer int, ready moe.Ready) llama.ReadyExpert {
	expert := llama.ReadyExpert{Expert: ready.Expert}
	for part := range st.shape.layers[layer].Tensors {
		extent, room := st.locate(moe.Read{Layer: layer, Expert: ready.Expert, Part: part, Slot: ready.Slot})
		expert.Parts[part] = uintptr(unsafe.Pointer(&room[extent.Lead()]))
	}
	return expert
}

// slotsFor divides a budget so that layers of every class have the same mean number of slots.
func (st *store) slotsFor(class int, budget int64) int {
	return max(1, int(budget*int64(st.shape.classes[class].layers)/st.shape.slotBytes()))
}

// setSlots records a class's size, and gives back the memory past it.
func (st *store) setSlots(class, slots int) {
	st.slots[class] = slots
	st.regions[class].Shrink(int64(slots) * st.shape.classes[class].bytes)
	st.populated[class] = min(st.populated[class], st.regions[class].Used())
}

// usedBytes is the memory that the pool has taken.
func (st *store) usedBytes() (bytes int64) {
	for _, region := range st.regions {
		bytes += region.Used()
	}
	return bytes
}

// populate brings a little more of a pool of this size into memory, on a thread per class, and reports
// whether there was any. Otherwise the read that first touches a page waits while the system clears it.
func (st *store) populate(budget int64, bring func([]byte)) bool {
	const step = 8 * bytesize.MiB
	var threads sync.WaitGroup
	more := false
	for class, region := range st.regions {
		from := st.populated[class]
		to := min(from+step, int64(st.slotsFor(class, budget))*st.shape.classes[class].bytes)
		if from < to {
			region.Grow(to)
			to = min(region.Used(), from+step)
			st.populated[class], more = to, true
			threads.Go(func() { bring(region.Bytes[from:to]) })
		}
	}
	threads.Wait()
	return more
}

// populateWhileLoading populates in the background until the function that it returns is called.
func (st *store) populateWhileLoading(budget int64) (stop func()) {
	stopping := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for st.populate(budget, pages.Touch) {
			select {
			case <-stopping:
				return
			default:
			}
		}
	})
	return func() {
		close(stopping)
		running.Wait()
	}
}

func (st *store) close() {
	st.reader.Close()
	for _, region := range st.regions {
		region.Close()
	}
}
