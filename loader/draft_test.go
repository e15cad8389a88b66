package loader_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sluice/internal/gguf"
)

// draft is a GGUF file taken apart for editing.
type draft struct {
	arch    string
	meta    map[string]any
	tensors []gguf.Tensor
	data    map[string][]byte
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contents(t testing.TB, path string) []byte {
	t.Helper()
	file, err := os.ReadFile(path)
	check(t, err)
	return file
}

func readDraft(t testing.TB, path string) *draft {
	t.Helper()
	file := contents(t, path)
	header, err := gguf.Read(bytes.NewReader(file))
	check(t, err)
	d := &draft{meta: map[string]any{}, tensors: header.Tensors, data: map[string][]byte{}}
	d.arch, _ = header.Meta["general.architecture"].Text(0)
	for key, value := range header.Meta {
		d.meta[key] = value
	}
	for _, tensor := range header.Tensors {
		d.data[tensor.Name] = file[tensor.Offset:][:tensor.Size()]
	}
	return d
}

// edit sets a key, or deletes it if value is nil. A key that starts with a dot belongs to the architecture.
// A key that names a tensor sets its gguf.Type, its []int64 shape or its name. An edit function is called.
type edit struct {
	key   string
	value any
}

func (d *draft) with(edits ...edit) *draft {
	d = &draft{d.arch, maps.Clone(d.meta), slices.Clone(d.tensors), d.data}
	for _, e := range edits {
		if strings.HasPrefix(e.key, ".") {
			e.key = d.arch + e.key
		}
		at := slices.IndexFunc(d.tensors, func(t gguf.Tensor) bool { return t.Name == e.key })
		change, isFunc := e.value.(func(*draft))
		switch {
		case isFunc:
			change(d)
		case at >= 0:
			d.editTensor(at, e.value)
		case e.value == nil:
			delete(d.meta, e.key)
		default:
			d.meta[e.key] = e.value
		}
	}
	return d
}

func (d *draft) editTensor(at int, value any) {
	switch value := value.(type) {
	case gguf.Type:
		d.tensors[at].Type = value
	case []int64:
		d.tensors[at].Shape = value
	case string:
		d.tensors[at].Name = value
	case nil:
		d.tensors = slices.Delete(d.tensors, at, at+1)
	}
}

// becomes changes the architecture, and the prefix of its keys.
func becomes(arch string) edit {
	return edit{arch, func(d *draft) {
		for key, value := range maps.Clone(d.meta) {
			if name, ours := strings.CutPrefix(key, d.arch+"."); ours {
				delete(d.meta, key)
				d.meta[arch+"."+name] = value
			}
		}
		d.arch, d.meta["general.architecture"] = arch, arch
	}}
}

// token replaces one token's text.
func token(id int, text string) edit {
	return edit{"token " + text, func(d *draft) {
		old, _ := gguf.ValueOf(d.meta["tokenizer.ggml.tokens"])
		tokens := make([]string, max(old.Len(), id+1))
		for i := range tokens {
			tokens[i], _ = old.Text(i)
		}
		tokens[id] = text
		d.meta["tokenizer.ggml.tokens"] = tokens
	}}
}

// encode fills a tensor that has changed size with zeros. Without data it stops after the header.
func (d *draft) encode(withData bool) ([]byte, error) {
	var meta []gguf.KV
	for _, key := range slices.Sorted(maps.Keys(d.meta)) {
		meta = append(meta, gguf.KV{Key: key, Value: d.meta[key]})
	}
	var file bytes.Buffer
	w, err := gguf.NewWriter(&file, meta, d.tensors)
	if err != nil || !withData {
		return file.Bytes(), err
	}
	file.Grow(int(w.Size()))
	for _, tensor := range d.tensors {
		data := d.data[tensor.Name]
		if int64(len(data)) != tensor.Size() {
			data = make([]byte, tensor.Size())
		}
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
	}
	return file.Bytes(), w.Close()
}

func (d *draft) bytes(t testing.TB, withData bool) []byte {
	t.Helper()
	file, err := d.encode(withData)
	check(t, err)
	return file
}

func save(t testing.TB, name string, file []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, file, 0o644))
	return path
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("want an error with %q, got: %v", part, err)
		}
	}
}
