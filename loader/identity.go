package loader

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
)

const (
	identityVersion = "sluice model identity 1\n"
	// A sample is one page, so that it costs one small read.
	sampleSize = 4096
	// Samples are read side by side because a cold disk answers many reads as quickly as one.
	samplers = 16
)

// Identity is a fingerprint that survives a copy or a rename. It covers every header, each file's size
// and a sample from the middle of every tensor, so it tells a fine-tune from its base even when their
// headers are equal. It is not a checksum: a change that misses every sample goes unseen.
func (m *Model) Identity() ([32]byte, error) {
	hash := sha256.New()
	hash.Write([]byte(identityVersion))
	for shard, path := range m.Paths {
		if err := m.fingerprint(hash, shard); err != nil {
			return [32]byte{}, fmt.Errorf("fingerprinting %s: %w", path, err)
		}
	}
	return [32]byte(hash.Sum(nil)), nil
}

func (m *Model) fingerprint(hash io.Writer, shard int) error {
	file, err := os.Open(m.Paths[shard])
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if _, err := io.CopyN(hash, file, m.headerLengths[shard]); err != nil {
		return err
	}
	samples := make([][32]byte, len(m.Tensors))
	failures := make([]error, samplers)
	var group sync.WaitGroup
	for worker := range samplers {
		group.Go(func() {
			for i := worker; i < len(m.Tensors) && failures[worker] == nil; i += samplers {
				if m.Tensors[i].Shard == shard {
					samples[i], failures[worker] = sample(file, m.Tensors[i])
				}
			}
		})
	}
	group.Wait()
	for _, err := range failures {
		if err != nil {
			return err
		}
	}
	return errors.Join(binary.Write(hash, binary.LittleEndian, info.Size()), binary.Write(hash, binary.LittleEndian, samples))
}

// sample hashes the part of a tensor that shares a page with its middle.
func sample(file io.ReaderAt, t Tensor) ([32]byte, error) {
	page := (t.Offset + t.Size/2) &^ (sampleSize - 1)
	start, end := max(page, t.Offset), min(page+sampleSize, t.Offset+t.Size)
	bytes := make([]byte, end-start)
	if _, err := file.ReadAt(bytes, start); err != nil {
		return [32]byte{}, fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	return sha256.Sum256(bytes), nil
}
