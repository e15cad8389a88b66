package gguf

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/x448/float16"
)

var (
	sampleMeta = []KV{
		{"u8", uint8(200)}, {"i8", int8(-3)}, {"u16", uint16(60000)}, {"i16", int16(7)}, {"u32", 70000},
		{"i32", int32(-1)}, {"u64", uint64(math.MaxUint64)}, {"i64", int64(1) << 40}, {"f32", float32(1.5)},
		{"f64", 0.1}, {"bool", true}, {"text", "é"}, {"texts", []string{"a", "", "bc"}}, {"none", []string{}},
		{"numbers", []int32{1, -2, 3}}, {"flags", []bool{false, true}},
	}
	sampleTensors = []Tensor{
		{Name: "first", Type: F32, Shape: []int64{3}},
		{Name: "other", Type: Q8_0, Shape: []int64{32, 2, 2}},
		{Name: "third", Type: F16, Shape: []int64{5, 1}},
	}
)

// encode writes a file whose tensor i is filled with the byte i+1, in pieces that straddle the tensors.
func encode(t testing.TB, meta []KV, tensors []Tensor) []byte {
	t.Helper()
	var file bytes.Buffer
	w, err := NewWriter(&file, meta, tensors)
	if err != nil {
		t.Fatal(err)
	}
	var data []byte
	for i, tensor := range tensors {
		data = append(data, bytes.Repeat([]byte{byte(i + 1)}, int(tensor.Size()))...)
	}
	for piece := range slices.Chunk(data, 7) {
		if _, err := w.Write(piece); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil || w.Size() != int64(file.Len()) {
		t.Fatalf("Close: %v; Size is %d of %d", err, w.Size(), file.Len())
	}
	return file.Bytes()
}

func mustRead(t testing.TB, file []byte) *Header {
	t.Helper()
	h, err := Read(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func TestRoundTrip(t *testing.T) {
	for _, alignment := range []int{1, 32, 4096} {
		meta := append(slices.Clone(sampleMeta), KV{"general.alignment", alignment})
		file := encode(t, meta, sampleTensors)
		h, err := Read(iotest.OneByteReader(bytes.NewReader(file)))
		if err != nil {
			t.Fatal(err)
		}
		for i, kv := range meta {
			if want, _ := ValueOf(kv.Value); h.Keys[i] != kv.Key || !reflect.DeepEqual(h.Meta[kv.Key], want) {
				t.Errorf("%s: got %+v, want %+v", kv.Key, h.Meta[kv.Key], want)
			}
		}
		for i, tensor := range h.Tensors {
			data := file[tensor.Offset:][:tensor.Size()]
			if tensor.Offset%int64(alignment) != 0 || bytes.Count(data, []byte{byte(i + 1)}) != len(data) ||
				!slices.Equal(tensor.Shape, sampleTensors[i].Shape) {
				t.Errorf("alignment %d: %+v holds %v", alignment, tensor, data)
			}
		}
	}
}

func TestValues(t *testing.T) {
	meta := mustRead(t, encode(t, sampleMeta, nil)).Meta
	for _, c := range []struct{ got, want string }{
		{fmt.Sprint(meta["u8"].Uint(0)), "200 true"},
		{fmt.Sprint(meta["i8"].Uint(0)), "0 false"},
		{fmt.Sprint(meta["u64"].Uint(0)), "18446744073709551615 true"},
		{fmt.Sprint(meta["numbers"].Uint(1)), "0 false"},
		{fmt.Sprint(meta["numbers"].Uint(2)), "3 true"},
		{fmt.Sprint(meta["numbers"].Uint(3)), "0 false"},
		{fmt.Sprint(meta["flags"].Uint(1)), "1 true"},
		{fmt.Sprint(meta["f32"].Uint(0)), "0 false"},
		{fmt.Sprint(meta["f32"].Float(0)), "1.5 true"},
		{fmt.Sprint(meta["f64"].Float(0)), "0.1 true"},
		{fmt.Sprintln(meta["texts"].Text(2)), "bc true\n"},
		{fmt.Sprintln(meta["u8"].Text(0)), " false\n"},
		{fmt.Sprint(meta["absent"].Uint(0)), "0 false"},
		{meta["u32"].TypeName() + meta["none"].TypeName(), "uint32[]string"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestEveryCutIsTruncation(t *testing.T) {
	file := encode(t, sampleMeta, sampleTensors)
	for cut := range mustRead(t, file).Length {
		if _, err := Read(bytes.NewReader(file[:cut])); !errors.Is(err, ErrTruncated) {
			t.Fatalf("cut at %d: %v", cut, err)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	u32 := func(n uint32) string { return string(le.AppendUint32(nil, n)) }
	u64 := func(n uint64) string { return string(le.AppendUint64(nil, n)) }
	// "other" is followed by its dimension count, three dimensions, type and offset.
	const shape, typ, offset = 5 + 4, 5 + 28, 5 + 32
	for _, c := range []struct {
		near   string
		skip   int
		bytes  string
		reason string
	}{
		{"GGUF", 0, "GGML", "not a GGUF"},
		{"GGUF", 4, u32(1), "version 1"},
		{"GGUF", 4, u32(4), "version 4"},
		{"GGUF", 4, u32(3 << 24), "big-endian"},
		{"GGUF", 8, u64(1 << 63), "tensors, more than"},
		{"GGUF", 16, u64(1 << 20), "keys, more than"},
		{"u8", -8, u64(1 << 40), "claims 1099511627776 bytes"},
		{"i8", 0, "u8", `"u8" appears twice`},
		{"i8", 0, "u\x00", "invalid name"},
		{"u8", 2, u32(13), "unknown type 13"},
		{"numbers", 11, u32(9), "array of arrays"},
		{"numbers", 15, u64(1 << 62), "past 128 MiB"},
		{"texts", 13, u64(1 << 25), "past 128 MiB"},
		{"general.alignment", 17, u32(5), "must be a uint32"},
		{"general.alignment", 21, u32(0), "power of two"},
		{"general.alignment", 21, u32(48), "power of two"},
		{"other", -8, u64(64), "claims 64 bytes"},
		{"other", 0, "first", `"first" appears twice`},
		{"other", 0, "firs\x00", "bytes of text"},
		{"other", 5, u32(5), "5 dimensions"},
		{"other", shape, u64(33), "multiple of 32"},
		{"other", shape + 8, u64(0), "impossible shape"},
		{"other", shape + 8, u64(1 << 63), "impossible shape"},
		{"other", shape + 8, u64(1<<32) + u64(1<<32), "impossible shape"},
		{"other", typ, u32(4), "unknown quantization type 4"},
		{"other", offset, u64(0), "overlaps"},
		{"other", offset, u64(33), "not aligned"},
		{"other", offset, u64(1 << 63), "should be at 32"},
	} {
		file := encode(t, append(slices.Clone(sampleMeta), KV{"general.alignment", 32}), sampleTensors)
		copy(file[bytes.Index(file, []byte(c.near))+c.skip:], c.bytes)
		if _, err := Read(bytes.NewReader(file)); err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("want %q, got %v", c.reason, err)
		}
	}
}

func TestClaimedSizesAllocateNothing(t *testing.T) {
	for _, value := range []any{[]string{"a"}, []uint64{1}} {
		file := encode(t, []KV{{"key", value}}, nil)
		le.PutUint64(file[bytes.Index(file, []byte("key"))+11:], 15<<20)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Read(bytes.NewReader(file))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrTruncated) || used > 1<<20 {
			t.Errorf("%T: allocated %d bytes: %v", value, used, err)
		}
	}
}

func largeVocabulary(t testing.TB) []byte {
	tokens := make([]string, 150_000)
	for i := range tokens {
		tokens[i] = fmt.Sprint("tok", i)
	}
	return encode(t, []KV{{"tokens", tokens}, {"merges", tokens}, {"types", make([]int32, len(tokens))}}, nil)
}

func TestVocabularyIsCompact(t *testing.T) {
	file := largeVocabulary(t)
	if allocations := testing.AllocsPerRun(1, func() { mustRead(t, file) }); allocations > 100 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkRead(b *testing.B) {
	file := largeVocabulary(b)
	b.SetBytes(int64(len(file)))
	for b.Loop() {
		mustRead(b, file)
	}
}

func TestWriterRefuses(t *testing.T) {
	for _, meta := range [][]KV{{{"a", -1}}, {{"a", []int{1}}}, {{"a", nil}}, {{"a", 1}, {"a", 2}}} {
		if _, err := NewWriter(io.Discard, meta, nil); err == nil {
			t.Errorf("accepted %v", meta)
		}
	}
	w, err := NewWriter(io.Discard, nil, sampleTensors[:1])
	if err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), "0 of its 12 bytes") {
		t.Errorf("missing data: %v", err)
	}
	if n, err := w.Write(make([]byte, 13)); n != 12 || err == nil {
		t.Errorf("surplus data: wrote %d: %v", n, err)
	}
}

func TestEncoders(t *testing.T) {
	weights := make([]float32, 64) // the second block stays zero
	copy(weights, []float32{-254, 254, 1, -1, 2.9, 0.9})
	want := make([]byte, 68)
	le.PutUint16(want, float16.Fromfloat32(2).Bits())
	copy(want[2:], []byte{0x81, 127, 1, 0xff, 1, 0}) // halves round away from zero
	if got := AppendQ8_0(nil, weights); !bytes.Equal(got, want) {
		t.Errorf("Q8_0: got %v, want %v", got, want)
	}
	if got := AppendF16([]byte{9}, []float32{1, -2, 1e9}); !bytes.Equal(got, []byte{9, 0, 0x3c, 0, 0xc0, 0, 0x7c}) {
		t.Errorf("F16: got %x", got)
	}
	if got := AppendF32(nil, []float32{1}); !bytes.Equal(got, []byte{0, 0, 0x80, 0x3f}) {
		t.Errorf("F32: got %x", got)
	}
}

// FuzzRead checks that whatever Read accepts is written back byte for byte.
func FuzzRead(f *testing.F) {
	f.Add(encode(f, sampleMeta, sampleTensors))
	f.Add(encode(f, []KV{{"general.alignment", 8}}, sampleTensors))
	f.Fuzz(func(t *testing.T, file []byte) {
		h, err := Read(bytes.NewReader(file))
		if err != nil {
			return
		}
		var meta []KV
		for _, key := range h.Keys {
			meta = append(meta, KV{key, h.Meta[key]})
		}
		var again bytes.Buffer
		if _, err := NewWriter(&again, meta, h.Tensors); err != nil {
			t.Fatal(err)
		}
		const afterVersion = 8
		if !bytes.Equal(again.Bytes()[afterVersion:h.Length], file[afterVersion:h.Length]) {
			t.Errorf("read %x, wrote %x", file, again.Bytes())
		}
	})
}
