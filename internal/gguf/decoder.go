package gguf

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
)

const bufferSize = 64 << 10

// decoder reads the format's primitives. After the first error every read yields zeros,
// so callers check err once per record.
type decoder struct {
	r      *bufio.Reader
	offset int64
	err    error
}

func newDecoder(r io.Reader) *decoder { return &decoder{r: bufio.NewReaderSize(r, bufferSize)} }

// take returns the next n bytes, at most bufferSize, or nil after an error. They last until the next call.
func (d *decoder) take(n int) []byte {
	if !d.fits(uint64(n), 1) {
		return nil
	}
	bytes, err := d.r.Peek(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = ErrTruncated
	}
	if d.err = err; err != nil {
		return nil
	}
	_, _ = d.r.Discard(n) // cannot fail after the Peek
	d.offset += int64(n)
	return bytes
}

// fits reports whether count items of a width can lie within the largest header.
func (d *decoder) fits(count uint64, width int) bool {
	if d.err == nil && (count > maxHeader || d.offset+int64(count)*int64(width) > maxHeader) {
		d.err = fmt.Errorf("a length of %d at byte %d takes the header past %d MiB", count, d.offset, maxHeader>>20)
	}
	return d.err == nil
}

func (d *decoder) uint32() uint32 {
	if bytes := d.take(4); bytes != nil {
		return le.Uint32(bytes)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if bytes := d.take(8); bytes != nil {
		return le.Uint64(bytes)
	}
	return 0
}

// text reads a name of at most limit bytes, itself at most bufferSize.
func (d *decoder) text(limit uint64) string {
	length := d.uint64()
	if length > limit {
		d.err = fmt.Errorf("a name at byte %d claims %d bytes, more than %d", d.offset, length, limit)
		return ""
	}
	return string(d.take(int(length)))
}

// copyTo moves count items of a width, growing to only as the bytes arrive.
func (d *decoder) copyTo(to *strings.Builder, count uint64, width int) {
	if !d.fits(count, width) {
		return
	}
	for left := int(count) * width; left > 0 && d.err == nil; left -= bufferSize {
		bytes := d.take(min(left, bufferSize))
		to.Grow(len(bytes)) // doubles, where Write alone would add a quarter
		to.Write(bytes)
	}
}

func (d *decoder) value() Value {
	v, count := Value{Kind: Kind(d.uint32())}, uint64(1)
	if v.Kind == array {
		v.Array, v.Kind, count = true, Kind(d.uint32()), d.uint64()
	}
	var data strings.Builder
	switch {
	case d.err != nil:
	case v.Kind == array:
		d.err = errors.New("llama.cpp cannot read an array of arrays")
	case !v.Kind.valid():
		d.err = fmt.Errorf("its value has the unknown type %d", uint32(v.Kind))
	case v.Kind != String:
		d.copyTo(&data, count, kinds[v.Kind].width)
	case d.fits(count, 8):
		v.ends = make([]uint32, 0, min(count, bufferSize))
		for ; count > 0 && d.err == nil; count-- {
			d.copyTo(&data, d.uint64(), 1)
			v.ends = append(v.ends, uint32(data.Len()))
		}
	}
	v.data = data.String()
	return v
}
