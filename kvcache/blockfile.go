package kvcache

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	fileMagic   = "SLUICEKV"
	fileVersion = 1
)

// header starts a file, in little-endian order. Its tokens follow, as int32, then the state.
type header struct {
	Magic   [8]byte
	Version uint32
	// Checkpoint is 1 if the state is a checkpoint after the tokens, and 0 if it is their cells.
	Checkpoint uint8
	// Compressed is 1 if the state is one zstd frame.
	Compressed uint8
	Tokens     uint16
	// Parent covers the model, the tenant and every earlier token.
	Parent     digest
	StateBytes uint64
	// Checksum is the CRC-32C of the state, uncompressed. The file's name vouches for the tokens.
	Checksum uint32
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("the file is damaged, or of another version")
)

func readHeader(r io.Reader) (header, []Token, error) {
	var h header
	if binary.Read(r, binary.LittleEndian, &h) != nil || string(h.Magic[:]) != fileMagic || h.Version != fileVersion || h.Tokens == 0 || h.Tokens > BlockTokens {
		return h, nil, errDamaged
	}
	tokens := make([]Token, h.Tokens)
	if binary.Read(r, binary.LittleEndian, tokens) != nil {
		return h, nil, errDamaged
	}
	return h, tokens, nil
}

// readState appends a file's state, of at most limit bytes, to buffer.
func readState(r io.Reader, h header, buffer []byte, limit int64) ([]byte, error) {
	if h.StateBytes > uint64(limit) {
		return buffer, errDamaged
	}
	if h.Compressed != 0 {
		decoder, err := zstd.NewReader(bufio.NewReader(r), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return buffer, err
		}
		defer decoder.Close()
		r = decoder
	}
	start := len(buffer)
	buffer = slices.Grow(buffer, int(h.StateBytes))[:start+int(h.StateBytes)]
	if _, err := io.ReadFull(r, buffer[start:]); err != nil || crc32.Checksum(buffer[start:], castagnoli) != h.Checksum {
		return buffer[:start], errDamaged
	}
	return buffer, nil
}

const zstdWindow = 1 << 20

var encoderOptions = []zstd.EOption{zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWindow), zstd.WithEncoderCRC(false)}

var sampleEncoder = sync.OnceValue(func() *zstd.Encoder {
	encoder, _ := zstd.NewWriter(nil, encoderOptions...) // the options are constant
	return encoder
})

// compressible tries a sample. Keys and values mostly shrink by a tenth, which does not repay a slower restore.
func compressible(state []byte) bool {
	sample := state[len(state)/2:]
	sample = sample[:min(len(sample), 64<<10)]
	return len(sampleEncoder().EncodeAll(sample, nil)) < len(sample)/2
}

func writeBlock(file *os.File, b *Block, state []byte) error {
	h := header{Version: fileVersion, Tokens: uint16(len(b.tokens)), Parent: b.parent, StateBytes: uint64(len(state)), Checksum: crc32.Checksum(state, castagnoli)}
	copy(h.Magic[:], fileMagic)
	if b.checkpoint {
		h.Checkpoint = 1
	}
	if compressible(state) {
		h.Compressed = 1
	}
	head, _ := binary.Append(nil, binary.LittleEndian, h)
	head, _ = binary.Append(head, binary.LittleEndian, b.tokens)
	if _, err := file.Write(head); err != nil {
		return err
	}
	if h.Compressed == 0 {
		_, err := file.Write(state)
		return err
	}
	encoder, err := zstd.NewWriter(file, encoderOptions...)
	if err != nil {
		return err
	}
	_, err = encoder.Write(state)
	return errors.Join(err, encoder.Close())
}
