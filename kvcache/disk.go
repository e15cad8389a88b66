package kvcache

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// BlockTokens is the most tokens in one file. A prefix is a chain of such blocks, so a growing chat
// writes only its new ones.
const BlockTokens = 128

type digest = [32]byte

// Block is one file: the cells of some tokens, or a checkpoint after them.
type Block struct {
	parent, id digest
	tokens     []Token
	checkpoint bool
}

func newBlock(parent digest, tokens []Token, checkpoint bool) *Block {
	data, _ := binary.Append(parent[:], binary.LittleEndian, tokens)
	if checkpoint {
		data = append(data, 1)
	}
	return &Block{parent, sha256.Sum256(data), slices.Clone(tokens), checkpoint}
}

// DiskConfig describes a Disk.
type DiskConfig struct {
	// Dir is shared by all models, and by other servers. Limit bounds the size of all that is in it.
	Dir   string
	Limit int64
	// Key stands for everything that saved state depends on.
	Key []byte
	// MaxStateBytes bounds the state in one file.
	MaxStateBytes int64
}

// Disk keeps prefixes in files. It is safe for concurrent use.
type Disk struct {
	DiskConfig
	key    digest
	folder string

	mu       sync.Mutex
	children map[digest][]*Block
	usage    DiskUsage
}

// DiskUsage is the size of the folder, and what this Disk has written to it.
type DiskUsage struct{ Bytes, Written int64 }

// OpenDisk makes the folder if need be, and reads the headers of what it holds for this key.
func OpenDisk(c DiskConfig) (*Disk, error) {
	d := &Disk{DiskConfig: c, key: sha256.Sum256(c.Key), children: map[digest][]*Block{}}
	d.folder = filepath.Join(c.Dir, hex.EncodeToString(d.key[:8]))
	if err := os.MkdirAll(d.folder, 0o700); err != nil {
		return nil, err
	}
	for _, file := range d.sweep() {
		if filepath.Dir(file.path) == d.folder {
			d.index(file.path)
		}
	}
	return d, nil
}

func (d *Disk) index(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	if h, tokens, err := readHeader(file); err == nil {
		if b := newBlock(h.Parent, tokens, h.Checkpoint != 0); d.path(b) == path {
			d.children[b.parent] = append(d.children[b.parent], b)
		}
	}
}

func (d *Disk) path(b *Block) string {
	return filepath.Join(d.folder, hex.EncodeToString(b.id[:16])+fileSuffix)
}

// Usage says how much is stored.
func (d *Disk) Usage() DiskUsage {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.usage
}

// Chain is what a Disk has of some tokens.
type Chain struct {
	// Blocks[i] starts at i*BlockTokens. Together they cover Length tokens; the last may go on differently.
	Blocks []*Block
	Length int
	// Checkpoints maps positions, up to Length, to their files.
	Checkpoints map[int]*Block

	// parents[i] is the parent that block i has or would have.
	parents []digest
}

// Find looks up the longest stored prefix of tokens.
func (d *Disk) Find(tenant string, tokens []Token) Chain {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := Chain{parents: []digest{sha256.Sum256(append(d.key[:], tenant...))}, Checkpoints: map[int]*Block{}}
	for {
		var longest *Block
		start, siblings := c.Length, d.children[c.parents[len(c.Blocks)]]
		for _, b := range siblings {
			if end := start + Common(b.tokens, tokens[start:]); !b.checkpoint && end > c.Length {
				longest, c.Length = b, end
			}
		}
		for _, b := range siblings {
			if b.checkpoint && Common(b.tokens, tokens[start:c.Length]) == len(b.tokens) {
				c.Checkpoints[start+len(b.tokens)] = b
			}
		}
		if longest != nil {
			c.Blocks = append(c.Blocks, longest)
		}
		if c.Length < start+BlockTokens {
			return c
		}
		c.parents = append(c.parents, longest.id)
	}
}

// NextBlock returns the first block that the chain lacks to cover tokens, with its range.
func (c Chain) NextBlock(tokens []Token) (b *Block, start, end int) {
	start = c.Length / BlockTokens * BlockTokens
	end = min(start+BlockTokens, len(tokens))
	return newBlock(c.parents[start/BlockTokens], tokens[start:end], false), start, end
}

// NewCheckpoint returns the block for a checkpoint at a position that the chain covers.
func (c Chain) NewCheckpoint(tokens []Token, position int) *Block {
	index := (position - 1) / BlockTokens
	return newBlock(c.parents[index], tokens[index*BlockTokens:position], true)
}

// Announce lists a block whose Write is on its way, so that it is not saved twice.
func (d *Disk) Announce(b *Block) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.children[b.parent] = append(d.children[b.parent], b)
}

// Write stores an announced block. A crash leaves the whole file or, by its checksum, none.
func (d *Disk) Write(b *Block, state []byte) error {
	size, err := d.writeFile(b, state)
	if err != nil {
		d.Forget(b)
		return fmt.Errorf("saving a prefix in %s: %w", d.Dir, err)
	}
	d.mu.Lock()
	d.usage.Bytes += size
	d.usage.Written += size
	// Other servers may be writing too, and only a sweep sees their files.
	tenth := max(d.Limit/10, 1)
	over := d.usage.Bytes > d.Limit || d.usage.Written/tenth != (d.usage.Written-size)/tenth
	superseded := slices.DeleteFunc(slices.Clone(d.children[b.parent]), func(old *Block) bool {
		return b.checkpoint || old.checkpoint || len(old.tokens) >= len(b.tokens) || Common(old.tokens, b.tokens) < len(old.tokens)
	})
	d.mu.Unlock()
	for _, old := range superseded {
		d.Forget(old)
	}
	if over {
		d.sweep()
	}
	return nil
}

func (d *Disk) writeFile(b *Block, state []byte) (int64, error) {
	_ = os.MkdirAll(d.folder, 0o700) // the user may have cleared the cache; CreateTemp reports failure
	file, err := os.CreateTemp(d.folder, "*"+partialSuffix)
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := writeBlock(file, b, state); err != nil {
		return 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), os.Rename(file.Name(), d.path(b))
}

// Read appends a block's state to buffer. A block that cannot be read whole is forgotten.
func (d *Disk) Read(b *Block, buffer []byte) ([]byte, error) {
	file, err := os.Open(d.path(b))
	if err == nil {
		defer file.Close()
		var h header
		var tokens []Token
		if h, tokens, err = readHeader(file); err == nil && newBlock(h.Parent, tokens, h.Checkpoint != 0).id != b.id {
			err = errDamaged
		}
		if err == nil {
			buffer, err = readState(file, h, buffer, d.MaxStateBytes)
		}
	}
	if err != nil {
		d.Forget(b)
		return buffer, fmt.Errorf("restoring a prefix from %s: %w", d.path(b), err)
	}
	return buffer, nil
}

// Forget removes a block.
func (d *Disk) Forget(b *Block) {
	info, err := os.Stat(d.path(b))
	removed := err == nil && os.Remove(d.path(b)) == nil
	d.mu.Lock()
	defer d.mu.Unlock()
	if removed {
		d.usage.Bytes -= info.Size()
	}
	if d.children[b.parent] = without(d.children[b.parent], b); len(d.children[b.parent]) == 0 {
		delete(d.children, b.parent)
	}
}

// Touch marks a chain as used. Later blocks get earlier times, so that the limit takes a chain from its end.
func (d *Disk) Touch(c Chain) {
	now := time.Now()
	touch := func(b *Block, position int) {
		when := now.Add(-time.Duration(position) * time.Microsecond)
		_ = os.Chtimes(d.path(b), when, when)
	}
	for i, b := range c.Blocks {
		touch(b, i*BlockTokens)
	}
	for position, b := range c.Checkpoints {
		touch(b, position)
	}
}
