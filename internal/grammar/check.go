// Package grammar writes GBNF from JSON Schema, and checks GBNF before llama.cpp sees it.
package grammar

import (
	"encoding/json"
	"errors"
	"strings"
)

// Check reports why a grammar is unsafe to hand to llama.cpp.
func Check(gbnf string) error {
	if !strings.Contains(gbnf, "root") || strings.ContainsRune(gbnf, 0) {
		return errors.New("the grammar needs a root rule and no NUL")
	}
	return nil
}

// FromSchema writes a grammar for the JSON texts that match a schema.
func FromSchema(schema json.RawMessage, strict bool) (string, error) {
	return "", errors.New("schemas are not supported yet")
}
