// Package anthropic speaks Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// API holds the routes.
type API struct{ *infer.Service }

// Messages serves POST /v1/messages.
func (a API) Messages(w http.ResponseWriter, r *http.Request) error {
	var body request
	run, err := a.Begin(r, &body, body.translate)
	if err != nil {
		return err
	}
	defer run.Close()
	if body.Stream {
		s := &stream{out: wire.OpenEvents(w), run: run}
		return run.Stream(s.out, s.emit, func(e *wire.Error) { s.out.Event("error", ErrorBody(e)) })
	}
	if err := run.Wait(); err != nil {
		return err
	}
	return wire.Reply(w, wholeMessage(run))
}

// CountTokens serves POST /v1/messages/count_tokens.
func (a API) CountTokens(w http.ResponseWriter, r *http.Request) error {
	var body request
	if err := wire.Decode(r, &body); err != nil {
		return err
	}
	req, err := body.translate()
	if err != nil {
		return err
	}
	model, err := a.Model(r.Context(), req.Model)
	if err != nil {
		return err
	}
	defer model.Release()
	_, prompt, err := model.Render(r.Context(), req.Conversation())
	if err != nil {
		return err
	}
	return wire.Reply(w, wire.Object{"input_tokens": len(prompt.Tokens)})
}

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusInternalServerError:   "api_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

// ErrorBody is an error in Anthropic's shape, with OpenAI's code added.
func ErrorBody(e *wire.Error) any {
	message := e.Message
	if long, ok := errors.AsType[*engine.ContextError](e); ok {
		// Claude Code looks for these words to know that it must compact its history.
		message = fmt.Sprintf("prompt is too long: %d tokens > %d maximum; shorten it or raise --ctx", long.Tokens, long.Context)
	}
	return wire.Object{"type": "error", "error": wire.Object{
		"type": cmp.Or(errorTypes[e.Status], "invalid_request_error"), "message": message, "code": wire.Nullable(e.Code),
	}}
}
