package wire

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
)

// Object is a JSON object that is not worth a type.
type Object = map[string]any

// Reply answers 200 with v.
func Reply(w http.ResponseWriter, v any) error { return Write(w, http.StatusOK, v) }

// Write answers with v. It fails only if v cannot be encoded, and has then written nothing.
func Write(w http.ResponseWriter, status int, v any) error {
	body, err := Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // a client that has gone cannot be told
	return nil
}

// Marshal is json.Marshal without HTML escapes.
func Marshal(v any) (Raw, error) {
	var text bytes.Buffer
	err := newEncoder(&text).Encode(v)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}

func newEncoder(b *bytes.Buffer) *json.Encoder {
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	return encoder
}

// NewID returns prefix and 130 random bits.
func NewID(prefix string) string { return prefix + strings.ToLower(rand.Text()) }

// Nullable makes the zero value a JSON null.
func Nullable[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

// Raw is a field kept as JSON text, in the client's key order. Absent and null are both empty.
type Raw []byte

// UnmarshalJSON implements json.Unmarshaler.
func (r *Raw) UnmarshalJSON(data []byte) error {
	if string(data) != "null" {
		*r = bytes.Clone(data)
	}
	return nil
}

// MarshalJSON implements json.Marshaler.
func (r Raw) MarshalJSON() ([]byte, error) { return r.JSON().MarshalJSON() }

// JSON returns the text as it was sent.
func (r Raw) JSON() json.RawMessage { return json.RawMessage(r) }

// Text returns the value of a JSON string, and any other JSON as it was sent.
// Tool arguments come both ways, and must not be encoded twice.
func (r Raw) Text() string {
	var text string
	if json.Unmarshal(r, &text) == nil {
		return text
	}
	return string(r)
}

// Content reads the field as a Content, and returns its text.
func (r Raw) Content(param string) (string, error) {
	var content Content
	if len(r) > 0 && json.Unmarshal(r, &content) != nil {
		return "", Invalid(param, "expected a string or an array of text parts")
	}
	return content.Text(param)
}

// IsObject reports whether text is one whole JSON object.
func IsObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// StringOr is a field that holds a bare string, or else a T.
type StringOr[T any] struct {
	String string
	// IsString tells an empty string from an absent field.
	IsString bool
	Value    T
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *StringOr[T]) UnmarshalJSON(data []byte) error {
	if s.IsString = data[0] == '"'; s.IsString {
		return json.Unmarshal(data, &s.String)
	}
	return json.Unmarshal(data, &s.Value)
}

// Content is a message's text: null, a string, or typed parts.
type Content struct{ StringOr[[]Part] }

// Part is one piece of Content.
type Part struct {
	Type    string `json:"type"`
	Text    string `json:"text"`
	Refusal string `json:"refusal"`
}

// Text joins the parts with line breaks, and refuses those that are not text.
func (c Content) Text(param string) (string, error) {
	if c.IsString {
		return c.String, nil
	}
	texts := make([]string, len(c.Value))
	for i, part := range c.Value {
		switch part.Type {
		case "text", "input_text", "output_text", "reasoning_text", "summary_text":
			texts[i] = part.Text
		case "refusal":
			texts[i] = part.Refusal
		default:
			return "", NotText(param, part.Type)
		}
	}
	return strings.Join(texts, "\n"), nil
}
