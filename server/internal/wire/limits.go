package wire

import "fmt"

// The limits on one request. docs/api.md states them.
const (
	MaxBodyBytes   = 16 << 20
	MaxHeldBytes   = 48 << 20 // of the bodies of all requests in progress
	MaxDepth       = 128      // of JSON nesting
	MaxValues      = 300_000  // in one body; bounds what decoding allocates
	MaxMessages    = 10_000
	MaxTools       = 512
	MaxDeclared    = 8192 // tools in a response's whole conversation, hosted and repeated ones too
	MaxNamespace   = 256  // bytes, which each member's name repeats
	MaxN           = 128
	MaxChoices     = 1024   // prompts times n
	MaxCandidates  = 16_384 // over all questions of one score request
	MaxInputs      = 2048   // texts to embed
	MaxStops       = 64
	MaxStopBytes   = 1024
	MaxTopLogprobs = 20
	MaxLogprobs    = 1 << 20 // in one reply: choices, times tokens, times top_logprobs and one
)

// Limit returns an error that names the limit if count, in the given unit, is past it.
func Limit(param string, count, limit int, unit string) error {
	if count <= limit {
		return nil
	}
	return badField("limit_exceeded", param, fmt.Sprintf("%d %s, but the limit is %d", count, unit, limit))
}
