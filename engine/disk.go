package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"sluice/internal/bytesize"
	"sluice/internal/llama"
	"sluice/kvcache"
	"sluice/loader"
)

const (
	// diskBuffers is the number of blocks in memory on their way to or from disk.
	diskBuffers = 2
	// minPersisted is the shortest prefix that is worth a file.
	minPersisted = 32
	// retryAfter is how long writing rests after a failure, such as a full disk.
	retryAfter = time.Minute
)

// diskTier moves prefixes between the context and a kvcache.Disk. Files are written on another goroutine.
type diskTier struct {
	*kvcache.Disk
	log     *slog.Logger
	buffers chan []byte
	writes  chan func()
	stopped sync.WaitGroup
	// failedAt is the Unix time of the last failed write.
	failedAt atomic.Int64
	// saved has the sequences that need no more writing, by their length then.
	saved map[*kvcache.Sequence]int
	// hotSet is the file of the experts' heat.
	hotSet string
}

// openDiskTier returns nil if there is none. It also decides what the pool is warmed with.
func openDiskTier(file *loader.Model, plan *Plan, x *experts) *diskTier {
	c := plan.config
	d, err := newDiskTier(file, plan)
	if err != nil {
		c.Log.Warn("prefixes will not outlive a restart; choose another --cache-dir", "cause", err)
	}
	if x != nil {
		var heat []float32
		if d != nil {
			heat = readHotSet(d.hotSet)
		}
		if heat != nil || plan.holdsAll() {
			x.pool.Preload(heat)
		}
	}
	return d
}

func newDiskTier(file *loader.Model, plan *Plan) (*diskTier, error) {
	c := plan.config
	if c.CacheDir == "" {
		return nil, nil
	}
	identity, err := file.Identity()
	if err != nil {
		return nil, err
	}
	kernels := llama.Kernels()
	if !c.ownKernels() {
		kernels = "ggml"
	}
	if d := plan.placement.device; d != nil {
		kernels = d.Backend
	}
	disk, err := kvcache.OpenDisk(kvcache.DiskConfig{
		Dir: c.CacheDir, Limit: c.CacheSize,
		Key:           fmt.Appendf(nil, "%x %t %s %s", identity, c.KVType == "q8_0", llama.Build(), kernels),
		MaxStateBytes: kvcache.BlockTokens*plan.tokenBytes + plan.checkpointBudget + bytesize.MiB,
	})
	if err != nil {
		return nil, err
	}
	d := &diskTier{
		Disk: disk, log: c.Log, buffers: make(chan []byte, diskBuffers), writes: make(chan func(), 64),
		saved: map[*kvcache.Sequence]int{}, hotSet: filepath.Join(c.CacheDir, fmt.Sprintf("%x.hot", identity[:8])),
	}
	for range diskBuffers {
		d.buffers <- nil
	}
	d.stopped.Go(func() {
		for write := range d.writes {
			write()
		}
	})
	return d, nil
}

func (d *diskTier) close() {
	close(d.writes)
	d.stopped.Wait()
}

// flush waits for the writes that have been queued.
func (d *diskTier) flush() {
	done := make(chan struct{})
	d.writes <- func() { close(done) }
	<-done
}

// write queues a block, whose state fill appends to a buffer.
func (d *diskTier) write(block *kvcache.Block, fill func(buffer []byte) []byte) {
	state := fill((<-d.buffers)[:0])
	d.Announce(block)
	d.writes <- func() {
		if err := d.Write(block, state); err != nil {
			d.failedAt.Store(time.Now().Unix())
			d.log.Warn("a prefix was not saved; free some space or choose another --cache-dir", "cause", err)
		}
		d.buffers <- state
	}
}

// persist writes all that the disk lacks of a sequence.
func (e *Engine) persist(s *kvcache.Sequence) {
	// The bound matters when the size limit removes the start of a chain as fast as its end is written.
	for range len(s.Tokens)/kvcache.BlockTokens + 1 + persistedCheckpoints {
		if !e.persistStep(s) {
			return
		}
	}
}

// persistedCheckpoints of a sequence go to disk: the first, which ends its system prompt, and the latest.
const persistedCheckpoints = 4

// persistStep writes the next file that the disk lacks of a sequence, and reports whether there was one.
func (e *Engine) persistStep(s *kvcache.Sequence) bool {
	d := e.disk
	if d == nil || d.saved[s] >= len(s.Tokens) || time.Since(time.Unix(d.failedAt.Load(), 0)) < retryAfter {
		return false
	}
	// What cannot fit in half of the limit would only push out its own start.
	tokens := s.Tokens[:min(int64(len(s.Tokens)), d.Limit/2/max(e.plan.tokenBytes+64, 1))]
	if len(tokens) < minPersisted {
		return false
	}
	chain := d.Find(s.Tenant, tokens)
	if chain.Length < len(tokens) {
		block, from, to := chain.NextBlock(tokens)
		d.write(block, func(buffer []byte) []byte { return e.state.export(buffer, s.ID, from, to) })
		return true
	}
	checkpoints := e.tree.Checkpoints(s)
	for i, c := range checkpoints {
		if c.Position <= len(tokens) && chain.Checkpoints[c.Position] == nil && int64(len(c.State)) < d.Limit/4/persistedCheckpoints &&
			(i == 0 || i > len(checkpoints)-persistedCheckpoints) {
			d.write(chain.NewCheckpoint(tokens, c.Position), func(buffer []byte) []byte { return append(buffer, c.State...) })
			return true
		}
	}
	if len(d.saved) > 4*llama.MaxSequences {
		clear(d.saved)
	}
	d.saved[s] = len(s.Tokens)
	d.writes <- func() { d.Touch(chain) }
	return false
}

// onDisk returns the chain for tokens, and how many of them it can restore.
func (e *Engine) onDisk(tenant string, tokens []Token) (kvcache.Chain, int) {
	chain := e.disk.Find(tenant, tokens)
	if !e.state.volatile() {
		return chain, chain.Length
	}
	length := 0
	for position := range chain.Checkpoints {
		length = max(length, position)
	}
	return chain, length
}

// restore extends a sequence to tokens from a chain. After an error the sequence is void, and the
// file at fault has been forgotten.
func (e *Engine) restore(s *kvcache.Sequence, chain kvcache.Chain, tokens []Token) (err error) {
	d := e.disk
	d.flush()
	var checkpoint []byte
	if e.state.volatile() {
		if checkpoint, err = d.Read(chain.Checkpoints[len(tokens)], nil); err != nil {
			return err
		}
	}
	first, last := len(s.Tokens)/kvcache.BlockTokens, (len(tokens)-1)/kvcache.BlockTokens
	blocks := chain.Blocks[first : last+1]
	index := first
	for read := range d.readAhead(blocks) {
		if err = errors.Join(err, read.err); err == nil {
			from, to := len(s.Tokens), min((index+1)*kvcache.BlockTokens, len(tokens))
			read.state = append(read.state, checkpoint...)
			if err = e.state.adopt(s.ID, from, to, read.state); err == nil {
				e.tree.Extend(s, tokens[from:to])
			} else {
				d.Forget(chain.Blocks[index])
			}
		}
		d.buffers <- read.state
		index++
	}
	if err != nil {
		return err
	}
	if checkpoint != nil {
		if err := e.state.resume(s.ID, checkpoint); err != nil {
			d.Forget(chain.Checkpoints[len(tokens)])
			return err
		}
		e.tree.Checkpoint(s, len(tokens), func() []byte { return checkpoint })
	}
	d.writes <- func() { d.Touch(chain) }
	return nil
}

type blockRead struct {
	state []byte
	err   error
}

// readAhead reads blocks in order, up to the first failure, while the receiver copies the one before.
// The receiver must take them all, and return each buffer.
func (d *diskTier) readAhead(blocks []*kvcache.Block) <-chan blockRead {
	reads := make(chan blockRead, diskBuffers)
	go func() {
		defer close(reads)
		for _, block := range blocks {
			state, err := d.Read(block, (<-d.buffers)[:0])
			if reads <- (blockRead{state, err}); err != nil {
				return
			}
		}
	}()
	return reads
}
