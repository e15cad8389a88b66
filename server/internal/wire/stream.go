package wire

import (
	"bytes"
	"encoding/json"
	"net/http"
)

// Stream writes a reply piece by piece. Pieces gather until Flush, so a batch of tokens costs one write.
type Stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
	pending bytes.Buffer
	encoder *json.Encoder
	active  bool
	err     error
}

// OpenEvents starts a reply of server-sent events.
func OpenEvents(w http.ResponseWriter) *Stream { return open(w, "text/event-stream") }

// OpenLines starts a reply of one JSON object a line.
func OpenLines(w http.ResponseWriter) *Stream { return open(w, "application/x-ndjson") }

func open(w http.ResponseWriter, contentType string) *Stream {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds the stream back
	w.WriteHeader(http.StatusOK)
	s := &Stream{w: w, control: http.NewResponseController(w)}
	s.encoder = newEncoder(&s.pending)
	s.err = s.control.Flush()
	return s
}

// Line adds v and a line break.
func (s *Stream) Line(v any) {
	if s.err == nil {
		s.err = s.encoder.Encode(v)
	}
}

// Data adds an event without a name.
func (s *Stream) Data(v any) {
	s.pending.WriteString("data: ")
	s.Line(v)
	s.pending.WriteByte('\n')
}

// Event adds a named event.
func (s *Stream) Event(name string, v any) {
	s.pending.WriteString("event: ")
	s.pending.WriteString(name)
	s.pending.WriteByte('\n')
	s.Data(v)
}

// Literal adds text as it is.
func (s *Stream) Literal(text string) { s.pending.WriteString(text) }

// Flush sends what has gathered. After one failure, nothing more is sent.
func (s *Stream) Flush() error {
	if s.err == nil && s.pending.Len() > 0 {
		s.active = true
		if _, s.err = s.w.Write(s.pending.Bytes()); s.err == nil {
			s.err = s.control.Flush()
		}
	}
	s.pending.Reset()
	return s.err
}

// Quiet reports whether nothing was sent since it was last asked.
func (s *Stream) Quiet() bool {
	quiet := !s.active
	s.active = false
	return quiet
}
