package trace

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// The sample has 3 layers that use 2 of 300 experts.
func sampleAt(token, layer int) []int16 {
	return []int16{int16((7*token + layer) % 299), 299}
}

func sampleToken(token int) []int16 {
	return slices.Concat(sampleAt(token, 0), sampleAt(token, 1), sampleAt(token, 2))
}

func expectSample(t *testing.T, got *Trace, tokens int) {
	t.Helper()
	if got.Layers != 3 || got.Experts != 300 || got.Used != 2 || got.Tokens() != tokens {
		t.Fatalf("got %d tokens in %d layers using %d of %d", got.Tokens(), got.Layers, got.Used, got.Experts)
	}
	for token := range tokens {
		for layer := range 3 {
			if !slices.Equal(got.At(token, layer), sampleAt(token, layer)) {
				t.Fatalf("token %d, layer %d: got %v", token, layer, got.At(token, layer))
			}
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func recording(t testing.TB, tokens int) []byte {
	path := filepath.Join(t.TempDir(), "routing")
	w := must(Create(path, 3, 300, 2))
	for token := range tokens {
		if err := w.Append(sampleToken(token)); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return must(os.ReadFile(path))
}

func npz(name, descr, shape string, tokens int) []byte {
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }\n", descr, shape)
	npy := append(le.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(text))), text...)
	for layer := range 3 {
		for token := range tokens {
			for _, expert := range sampleAt(token, layer) {
				npy = le.AppendUint16(npy, uint16(expert))
			}
		}
	}
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	must(must(archive.CreateHeader(&zip.FileHeader{Name: name})).Write(npy))
	must(0, archive.Close())
	return file.Bytes()
}

func lines(tokens int) string {
	text := `{"meta": {"model": "sample", "layers": 3, "top_k": 2, "n_experts": 300}}` + "\n"
	for token := range tokens {
		text += fmt.Sprintf(`{"step": %d, "routed": {"10": [%d, 299], "1": [%d, 299], "2": [%d, 299]}}`+"\n",
			token, sampleAt(token, 2)[0], sampleAt(token, 0)[0], sampleAt(token, 1)[0])
	}
	return text
}

func parse(file []byte) (*Trace, error) {
	return decode(io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))))
}

func TestFormats(t *testing.T) {
	for name, file := range map[string][]byte{
		"recording":    recording(t, 150),
		"npz":          npz(npyName, "<i2", "3, 150, 2", 150),
		"lines":        []byte(lines(150)),
		"BOM and CRLF": []byte("\ufeff" + strings.ReplaceAll(lines(150), "\n", "\r\n\r\n")),
	} {
		t.Run(name, func(t *testing.T) {
			got := must(parse(file))
			expectSample(t, got, 150)
			if got.Truncated {
				t.Error("marked as truncated")
			}
		})
	}
}

func TestVersion1StillOpens(t *testing.T) {
	expectSample(t, must(Read("testdata/v1.trace")), 70)
}

func TestCutRecordingReadsUpToTheCut(t *testing.T) {
	file := recording(t, 3*frameTokens)
	frameEnds := []int{len(recording(t, frameTokens)), len(recording(t, 2*frameTokens))}
	for cut := frameEnds[0]; cut < len(file); cut++ {
		got, err := parse(file[:cut])
		if err != nil {
			t.Fatalf("cut at %d: %v", cut, err)
		}
		whole := frameTokens
		if cut >= frameEnds[1] {
			whole *= 2
		}
		if got.Tokens() < whole || got.Truncated == slices.Contains(frameEnds, cut) {
			t.Fatalf("cut at %d: %d tokens, truncated %v", cut, got.Tokens(), got.Truncated)
		}
		expectSample(t, got, got.Tokens())
	}
}

func TestRecordingIsReadableBeforeClose(t *testing.T) {
	path := filepath.Join(t.TempDir(), "routing")
	w := must(Create(path, 3, 300, 2))
	defer w.Close()
	for token := range frameTokens + 5 {
		if err := w.Append([]int16{1, 2, 3, 4, 5, 300}); err == nil {
			t.Fatal("recorded an expert that does not exist")
		}
		must(0, w.Append(sampleToken(token)))
	}
	expectSample(t, must(Read(path)), frameTokens)
}

func TestCutLinesReadUpToTheCut(t *testing.T) {
	text := lines(5)
	got := must(parse([]byte(text[:len(text)-10])))
	expectSample(t, got, 4)
	if !got.Truncated {
		t.Error("not marked as truncated")
	}
}

func TestRefuses(t *testing.T) {
	flip := func(file []byte, at int) string {
		file[(at+len(file))%len(file)] ^= 2
		return string(file)
	}
	for _, c := range []struct{ file, reason string }{
		{"", "not a routing trace"},
		{"GGUF", "not a routing trace"},
		{magic, "inside its header"},
		{string(recording(t, 0)), "no tokens"},
		{flip(recording(t, 9), len(magic)), "version 3"},
		{flip(recording(t, 9), len(magic)+7), "cannot have"},
		{flip(recording(t, 9), -1), "damaged"},
		{"PK\x03\x04", "damaged or cut short"},
		{flip(npz(npyName, "<i2", "3, 90, 2", 90), 500), "checksum"},
		{string(npz("other.npy", "<i2", "3, 9, 2", 9)), "array named experts"},
		{string(npz(npyName, "<i8", "3, 9, 2", 9)), "save it as int16"},
		{string(npz(npyName, "<i2", "3, 10, 2", 9)), "does not hold"},
		{string(npz(npyName, "<i2", "3, 999999999, 2", 9)), "more than the limit"},
		{string(npz(npyName, "<i2", "0, 9, 2", 9)), "cannot have"},
		{`{"step": 0}`, "starts with a line like"},
		{strings.Replace(lines(3), "[7, 299]", "[299, 299]", 1), "line 3: token 1: layer 0 chooses expert 299 twice"},
		{strings.Replace(lines(3), "[7, 299]", "[-1, 299]", 1), "expert -1"},
		{strings.Replace(lines(3), "[7, 299]", "[7]", 1), "1 experts, not 2"},
		{strings.Replace(lines(3), "}}\n{\"step\": 2", "\n{\"step\": 2", 1), "line 3: unexpected EOF"},
		{lines(1) + strings.Repeat("x", maxLine), "lines of up to"},
	} {
		if _, err := parse([]byte(c.file)); err == nil || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("want %q, got %v", c.reason, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(recording(f, 70))
	f.Add(npz(npyName, "<i2", "3, 4, 2", 4))
	f.Add([]byte(lines(2)))
	f.Fuzz(func(t *testing.T, file []byte) {
		got, err := parse(file)
		if err != nil {
			return
		}
		for token := range got.Tokens() {
			for layer := range got.Layers {
				chosen := slices.Compact(slices.Sorted(slices.Values(got.At(token, layer))))
				if len(chosen) != got.Used || chosen[0] < 0 || int(chosen[got.Used-1]) >= got.Experts {
					t.Fatalf("accepted %v of %d experts", got.At(token, layer), got.Experts)
				}
			}
		}
	})
}
