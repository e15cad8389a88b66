package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// Decode reads the request's body into v. It ignores Content-Type, because curl -d calls JSON a form.
func Decode(r *http.Request, v any) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(body, []byte("\xff\xfe")) || bytes.HasPrefix(body, []byte("\xfe\xff")) {
		return malformed("the body is UTF-16; send it as UTF-8")
	}
	body = bytes.TrimPrefix(body, []byte("\xef\xbb\xbf"))
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return malformed("the body must be a JSON object")
	}
	if err := checkShape(body); err != nil {
		return err
	}
	return explain(json.Unmarshal(body, v))
}

func readBody(r *http.Request) ([]byte, error) {
	if coding := r.Header.Get("Content-Encoding"); coding != "" && coding != "identity" {
		return nil, Errorf(http.StatusUnsupportedMediaType, "unsupported",
			"Content-Encoding %q is not supported; send the body uncompressed", coding)
	}
	if r.ContentLength > MaxBodyBytes {
		return nil, tooLarge()
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, MaxBodyBytes+1))
	switch {
	case errors.Is(err, errOverBudget):
		return nil, Errorf(http.StatusTooManyRequests, "queue_full", "requests in progress hold the limit of %d MiB of bodies; try again shortly", MaxHeldBytes>>20)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Errorf(http.StatusRequestTimeout, "timeout", "the body arrived too slowly")
	case err != nil:
		return nil, malformed("the body could not be read: %v", err)
	case len(body) > MaxBodyBytes:
		return nil, tooLarge()
	}
	return body, nil
}

func tooLarge() error {
	return Errorf(http.StatusRequestEntityTooLarge, "limit_exceeded", "the body is larger than the limit of %d MiB", MaxBodyBytes>>20)
}

func malformed(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, "invalid_json", format, args...)
}

// checkShape bounds nesting and the number of values before anything is allocated for them.
func checkShape(body []byte) error {
	depth, deepest, values, quoted := 0, 0, 1, false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case c == '"':
			quoted = !quoted
		case quoted:
			if c == '\\' {
				i++
			}
		case c == '{' || c == '[':
			depth++
			values++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		case c == ',':
			values++
		}
	}
	if err := Limit("body", deepest, MaxDepth, "levels of JSON nesting"); err != nil {
		return err
	}
	return Limit("body", values, MaxValues, "JSON values")
}

// explain rewords encoding/json's errors, which speak of Go types.
func explain(err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return malformed("the body is not valid JSON: %v, at byte %d", syntax, syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Invalid(fieldPath(mismatch.Field), "expected %s, got %s", expected(mismatch.Type), mismatch.Value)
	}
	return err
}

// fieldPath drops the names of embedded Go structs; no field on the wire starts with a capital.
func fieldPath(field string) string {
	names := slices.DeleteFunc(strings.Split(field, "."), func(name string) bool {
		return name == "" || unicode.IsUpper(rune(name[0]))
	})
	return strings.Join(names, ".")
}

func expected(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int32, reflect.Int64:
		return "an integer"
	case reflect.Float32, reflect.Float64:
		return "a number"
	case reflect.Slice:
		return "an array"
	default:
		return "an object"
	}
}

// PathValue returns a parameter of the route. The router leaves it escaped if it held an escaped slash.
func PathValue(r *http.Request, name string) string {
	value := r.PathValue(name)
	if plain, err := url.PathUnescape(value); err == nil && r.URL.RawPath != "" {
		return plain
	}
	return value
}
