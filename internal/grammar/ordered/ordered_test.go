package ordered

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestKeysKeepTheirOrder(t *testing.T) {
	value, err := Parse([]byte(`{"z":1,"a":null,"m":3,"z":4.0}`))
	if err != nil {
		t.Fatal(err)
	}
	o := value.(*Object)
	if !slices.Equal(o.Keys(), []string{"z", "a", "m"}) || o.Get("z") != json.Number("4.0") || !o.Has("a") || o.Has("b") {
		t.Errorf("got %v", o)
	}
}

func plain(value any) any {
	switch v := value.(type) {
	case *Object:
		m := map[string]any{}
		for _, key := range v.Keys() {
			m[key] = plain(v.Get(key))
		}
		return m
	case []any:
		for i := range v {
			v[i] = plain(v[i])
		}
	}
	return value
}

func FuzzParseAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{` {"a" : [1, -2e3, true, null, "\"\u00e9\\"], "":{}} `, "7", "\"\xff\"", "[", strings.Repeat("[", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse([]byte(text))
		if errors.Is(err, ErrTooDeep) {
			return
		}
		if (err == nil) != json.Valid([]byte(text)) {
			t.Fatalf("error is %v", err)
		}
		var want any
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		if err == nil && decoder.Decode(&want) == nil && !reflect.DeepEqual(plain(got), want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		text = strings.ToValidUTF8(text, "")
		if back, _ := Parse([]byte(Quote(text))); back != text {
			t.Fatalf("quoting gave back %q", back)
		}
	})
}
