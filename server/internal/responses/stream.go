package responses

import (
	"net/http"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

type stream struct {
	*turn
	out      *wire.Stream
	sequence int
	// delta is the event that each token of the open block sends.
	delta deltaEvent
}

type deltaEvent struct {
	Type         string          `json:"type"`
	Sequence     int             `json:"sequence_number"`
	ItemID       string          `json:"item_id"`
	OutputIndex  int             `json:"output_index"`
	ContentIndex *int            `json:"content_index,omitempty"`
	Delta        string          `json:"delta"`
	Logprobs     []infer.Logprob `json:"logprobs,omitzero"`
}

func openStream(w http.ResponseWriter, t *turn) *stream {
	s := &stream{turn: t, out: wire.OpenEvents(w)}
	s.report("response.created")
	s.report("response.in_progress")
	return s
}

func (s *stream) emit(event infer.Event) {
	switch event.Step {
	case infer.KeepAlive:
		s.report("response.in_progress") // Codex's idle timer ignores comments
	case infer.Open:
		s.open(event.Block)
	case infer.Delta:
		if s.kind(event.Block) != customItem { // whose input is known only once its arguments are whole
			s.sendDelta(event.Text, event.Logprobs)
		}
	case infer.Close:
		s.close(event.Block)
	case infer.Finish:
		response, err := s.finish()
		if err != nil {
			s.fail(wire.Errorf(http.StatusInternalServerError, "internal_error", "%v", err))
			return
		}
		s.send("response."+s.status(), wire.Object{"response": response, "stats": s.run.Stats})
	}
}

func (s *stream) report(name string) { s.send(name, wire.Object{"response": s.response(inProgress)}) }

func (s *stream) fail(e *wire.Error) {
	response := s.response("failed")
	response["error"] = wire.Object{"code": "server_error", "message": e.Message}
	s.send("response.failed", wire.Object{"response": response})
}

func (s *stream) open(block *infer.Block) {
	s.delta = deltaEvent{Type: s.kind(block).delta, ItemID: s.itemID(block), OutputIndex: block.Index}
	s.send("response.output_item.added", wire.Object{"output_index": block.Index, "item": s.outputItem(block, inProgress)})
	if block.Kind != infer.ToolCall {
		s.delta.ContentIndex = new(0)
		s.sendAbout("response.content_part.added", wire.Object{"part": contentPart(block)})
	}
}

func (s *stream) sendDelta(text string, logprobs []infer.Logprob) {
	s.delta.Sequence, s.delta.Delta = s.sequence, text
	if s.delta.Type == messageItem.delta {
		s.delta.Logprobs = orEmpty(logprobs)
	}
	s.sequence++
	s.out.Event(s.delta.Type, &s.delta)
}

func (s *stream) close(block *infer.Block) {
	kind, item := s.kind(block), s.outputItem(block, s.itemStatus(block))
	done := wire.Object{kind.field: s.text(block)}
	switch kind {
	case messageItem:
		done["logprobs"] = orEmpty(block.Logprobs)
	case functionItem:
		done["name"] = item["name"]
	case customItem:
		s.sendDelta(s.text(block), nil)
	}
	s.sendAbout(kind.done, done)
	if block.Kind != infer.ToolCall {
		s.sendAbout("response.content_part.done", wire.Object{"part": contentPart(block)})
	}
	s.send("response.output_item.done", wire.Object{"output_index": block.Index, "item": item})
}

// sendAbout sends an event about the open block.
func (s *stream) sendAbout(name string, event wire.Object) {
	event["item_id"], event["output_index"] = s.delta.ItemID, s.delta.OutputIndex
	if s.delta.ContentIndex != nil {
		event["content_index"] = 0
	}
	s.send(name, event)
}

func (s *stream) send(name string, event wire.Object) {
	event["type"], event["sequence_number"] = name, s.sequence
	s.sequence++
	s.out.Event(name, event)
}
