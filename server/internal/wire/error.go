// Package wire holds what every dialect needs of HTTP and JSON: bounded decoding, errors and streams.
package wire

import (
	"fmt"
	"net/http"
)

// CodeInvalid is the Code of errors from Invalid.
const CodeInvalid = "invalid_value"

// Error is a failure as a client sees it. Each dialect writes it in its own shape.
type Error struct {
	Status int
	// Code is stable for programs, and Param names the field at fault. Either may be empty.
	Code, Param string
	Message     string
	// Cause is the error that this one explains, if any.
	Cause error
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Cause }

// Errorf returns an error that no single field caused.
func Errorf(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid reports a field that the client has to change.
func Invalid(param, format string, args ...any) *Error {
	return badField(CodeInvalid, param, fmt.Sprintf(format, args...))
}

// Unsupported reports a feature of the dialect that Sluice lacks.
func Unsupported(param, format string, args ...any) *Error {
	return badField("unsupported", param, fmt.Sprintf(format, args...))
}

// NotText reports an image, a sound or a file among a request's content.
func NotText(param, kind string) *Error {
	return Unsupported(param, "content of type %q is not supported; Sluice takes text only, no images, audio or files", kind)
}

func badField(code, param, reason string) *Error {
	return &Error{Status: http.StatusBadRequest, Code: code, Param: param, Message: param + ": " + reason}
}

// Hosted reports that a request requires a tool which only the API's vendor can run.
func Hosted(kind string) *Error {
	return Unsupported("tool_choice", "the hosted tool %q is not supported, so it cannot be required", kind)
}
