package anthropic

import (
	"maps"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// emptyMessage is a reply before its first token.
func emptyMessage(run *infer.Run) wire.Object {
	return wire.Object{
		"id": wire.NewID("msg_"), "type": "message", "role": "assistant", "model": run.Model.Name,
		"content": []wire.Object{}, "stop_reason": nil, "stop_sequence": nil,
		"usage": usage(run.PromptTokens, run.Progress.Cached, 0),
	}
}

func wholeMessage(run *infer.Run) wire.Object {
	choice, message := run.Choices[0], emptyMessage(run)
	content := make([]wire.Object, len(choice.Blocks))
	for i, block := range choice.Blocks {
		content[i] = contentBlock(block)
	}
	maps.Copy(message, ending(choice))
	message["content"], message["usage"], message["stats"] = content, finalUsage(run.Stats), run.Stats
	return message
}

func contentBlock(block *infer.Block) wire.Object {
	switch block.Kind {
	case infer.Reasoning:
		return wire.Object{"type": "thinking", "thinking": block.Text(), "signature": ""}
	case infer.ToolCall:
		input := wire.Raw("{}") // before its first delta, or if it was cut off
		if wire.IsObject(block.Text()) {
			input = wire.Raw(block.Text())
		}
		return wire.Object{"type": "tool_use", "id": "toolu_" + block.ID, "name": block.Name, "input": input}
	default:
		return wire.Object{"type": "text", "text": block.Text()}
	}
}

func ending(choice *infer.Choice) wire.Object {
	reason, sequence := "end_turn", ""
	switch {
	case choice.Reason() == "length":
		reason = "max_tokens"
	case choice.Reason() == "tool_calls":
		reason = "tool_use"
	case choice.Stop != "":
		reason, sequence = "stop_sequence", choice.Stop
	}
	return wire.Object{"stop_reason": reason, "stop_sequence": wire.Nullable(sequence)}
}

// usage follows Anthropic in leaving cached tokens out of input_tokens.
func usage(prompt, cached, output int) wire.Object {
	return wire.Object{
		"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "cache_creation_input_tokens": 0, "output_tokens": output,
	}
}

func finalUsage(stats engine.Stats) wire.Object {
	return usage(stats.PromptTokens, infer.CachedTokens(stats), stats.CompletionTokens)
}

type stream struct {
	out     *wire.Stream
	run     *infer.Run
	started bool
}

// blockDelta is the event that each token sends.
type blockDelta struct {
	Type  string `json:"type"`
	Index int    `json:"index"`
	Delta struct {
		Type        string `json:"type"`
		Text        string `json:"text,omitempty"`
		Thinking    string `json:"thinking,omitempty"`
		PartialJSON string `json:"partial_json,omitempty"`
	} `json:"delta"`
}

func (s *stream) emit(event infer.Event) {
	if !s.started { // not sooner, because by now the engine usually knows how much was cached
		s.started = true
		s.send("message_start", wire.Object{"message": emptyMessage(s.run)})
	}
	switch event.Step {
	case infer.KeepAlive:
		s.send("ping", wire.Object{})
	case infer.Open:
		s.send("content_block_start", wire.Object{"index": event.Block.Index, "content_block": contentBlock(event.Block)})
	case infer.Delta:
		s.delta(event.Block, event.Text)
	case infer.Close:
		s.send("content_block_stop", wire.Object{"index": event.Block.Index})
	case infer.Finish:
		stats := s.run.Stats
		s.send("message_delta", wire.Object{"delta": ending(event.Choice), "usage": finalUsage(stats), "stats": stats})
		s.send("message_stop", wire.Object{"stats": stats})
	}
}

func (s *stream) delta(block *infer.Block, text string) {
	event := blockDelta{Type: "content_block_delta", Index: block.Index}
	switch delta := &event.Delta; block.Kind {
	case infer.Reasoning:
		delta.Type, delta.Thinking = "thinking_delta", text
	case infer.ToolCall:
		delta.Type, delta.PartialJSON = "input_json_delta", text
	default:
		delta.Type, delta.Text = "text_delta", text
	}
	s.out.Event(event.Type, &event)
}

func (s *stream) send(name string, event wire.Object) {
	event["type"] = name
	s.out.Event(name, event)
}
