package chat

import (
	"slices"
	"strings"
)

// maxHeader is the length past which a header is taken for the answer of a model that ignores the format.
const maxHeader = 512

var (
	messageEnds = []string{"<|end|>", "<|call|>", "<|return|>", "<|start|>"}
	callEnds    = newLexicon(messageEnds)
)

// harmonyReader reads gpt-oss messages: a header with a channel and perhaps a recipient, in any
// order, then <|message|> and a body.
type harmonyReader struct {
	*Parser
	// header has a space for each marker. marked is set if there was one.
	header strings.Builder
	marked bool
	kind   textKind
	// wrote says which kinds of text the reply has so far, and fresh that this message has none.
	wrote [argumentText + 1]bool
	fresh bool
}

func (h *harmonyReader) start() {
	if h.state = h.readHeader; h.prompt.start == inAnswer {
		h.state = h.readBody
	}
}

func (h *harmonyReader) readHeader() bool {
	text, marker := h.until(h.answer)
	h.header.WriteString(text)
	header := h.header.String()
	ended := marker == "" && h.final || slices.Contains(messageEnds, marker)
	switch {
	case len(header) > maxHeader || ended && !h.marked && !strings.Contains(header, "to=") && strings.TrimSpace(header) != "":
		h.startBody(contentText)
		h.body(header)
		return h.after(marker)
	case marker == "<|message|>":
		h.startBody(h.route(strings.Fields(header)))
	case ended:
		h.header.Reset()
		h.marked = marker == "<|start|>"
	case marker != "":
		h.header.WriteByte(' ')
		h.marked = true
	}
	return marker != ""
}

// route starts a call if the header has a recipient, on whichever channel.
func (h *harmonyReader) route(fields []string) textKind {
	for _, field := range fields {
		recipient, ok := strings.CutPrefix(field, "to=")
		if !ok || recipient == "assistant" {
			continue
		}
		name, isFunction := strings.CutPrefix(recipient, "functions.")
		if _, known := h.tool(name); !known && (!isFunction || name == "" || len(h.prompt.tools) == 0) {
			return reasoningText // meant for a built-in tool, and not for the user
		}
		h.out.startCall(name)
		return argumentText
	}
	if slices.Contains(fields, "analysis") {
		return reasoningText
	}
	return contentText
}

func (h *harmonyReader) startBody(kind textKind) {
	h.header.Reset()
	h.kind, h.reasoning, h.fresh, h.state = kind, kind == reasoningText, true, h.readBody
}

func (h *harmonyReader) body(text string) {
	if text == "" {
		return
	}
	if h.fresh && h.wrote[h.kind] && h.kind != argumentText {
		h.out.write(h.kind, "\n")
	}
	h.out.write(h.kind, text)
	h.wrote[h.kind], h.fresh = true, false
}

func (h *harmonyReader) readBody() bool {
	markers := h.answer
	if h.kind == argumentText {
		markers = callEnds
	}
	text, marker := h.until(markers)
	h.body(text)
	return h.after(marker)
}

func (h *harmonyReader) after(marker string) bool {
	opensHeader := marker == "<|channel|>" || marker == "<|start|>"
	if !opensHeader && !slices.Contains(messageEnds, marker) && (marker != "" || !h.final) {
		return marker != ""
	}
	if h.kind == argumentText && h.fresh {
		h.out.arguments("{}")
	}
	h.reasoning, h.marked, h.state = h.reasoning && marker == "", opensHeader, h.readHeader
	return marker != ""
}
