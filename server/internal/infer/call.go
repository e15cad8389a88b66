package infer

import (
	"context"
	"errors"
	"net/http"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/server/internal/wire"
)

// StatusHangUp is nginx's status for a client that left before its reply. It is only ever logged.
const StatusHangUp = 499

// Call is one HTTP request's identity and outcome. Only that request's goroutine touches it.
type Call struct {
	Tenant string
	Model  string
	// Stats is nil unless the engine took the request.
	Stats  *engine.Stats
	Finish string
}

type callKey struct{}

// WithCall attaches a Call to its request's context.
func WithCall(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// CallOf returns the request's Call, or an empty one outside a request.
func CallOf(ctx context.Context) *Call {
	if c, ok := ctx.Value(callKey{}).(*Call); ok {
		return c
	}
	return &Call{}
}

// Scope says which prefixes the request may use, given its cache_prompt field.
func Scope(ctx context.Context, cachePrompt *bool) engine.Scope {
	return engine.Scope{Tenant: CallOf(ctx).Tenant, NoCache: cachePrompt != nil && !*cachePrompt}
}

// Explain gives any error of the request its status and code.
func Explain(ctx context.Context, err error) *wire.Error {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e
	}
	if e, ok := errors.AsType[*engine.InvalidError](err); ok {
		return wire.Invalid(e.Param, "%s", e.Reason)
	}
	if e, ok := errors.AsType[*chat.InvalidError](err); ok {
		return wire.Invalid(e.Param, "%s", e.Reason)
	}
	if e, ok := errors.AsType[*engine.ContextError](err); ok {
		return &wire.Error{Status: http.StatusBadRequest, Code: codeContext, Message: e.Error(), Cause: e}
	}
	switch {
	case errors.Is(err, engine.ErrBusy):
		return wire.Errorf(http.StatusTooManyRequests, "queue_full", "%v; try again shortly", err)
	case errors.Is(err, engine.ErrAborted):
		return wire.Errorf(http.StatusServiceUnavailable, "engine_failed", "%v; the server is restarting, so try again shortly", err)
	case errors.Is(err, engine.ErrClosed), errors.Is(context.Cause(ctx), engine.ErrClosed):
		return wire.Errorf(http.StatusServiceUnavailable, "shutting_down", "%v", engine.ErrClosed)
	case ctx.Err() != nil:
		return wire.Errorf(StatusHangUp, "cancelled", "the client hung up")
	}
	return wire.Errorf(http.StatusInternalServerError, "internal_error", "%v", err)
}

const codeContext = "context_length_exceeded"
