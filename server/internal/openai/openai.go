// Package openai speaks OpenAI's chat, completion, embedding and model routes.
package openai

import (
	"net/http"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// API holds the routes.
type API struct{ *infer.Service }

// ErrorBody is an error in OpenAI's shape.
func ErrorBody(e *wire.Error) any {
	kind := "invalid_request_error"
	switch {
	case e.Status == http.StatusUnauthorized:
		kind = "authentication_error"
	case e.Status == http.StatusForbidden:
		kind = "permission_error"
	case e.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case e.Status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return wire.Object{"error": wire.Object{
		"message": e.Message, "type": kind, "param": wire.Nullable(e.Param), "code": wire.Nullable(e.Code),
	}}
}

// Usage counts a request's tokens.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

// NewUsage reads the counts from a request's stats.
func NewUsage(stats engine.Stats) *Usage {
	u := &Usage{
		PromptTokens: stats.PromptTokens, CompletionTokens: stats.CompletionTokens,
		TotalTokens: stats.PromptTokens + stats.CompletionTokens,
	}
	u.PromptDetails.CachedTokens = infer.CachedTokens(stats)
	return u
}
