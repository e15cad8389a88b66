package responses

import (
	"cmp"
	"time"

	"sluice/engine"
	"sluice/internal/chat"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// The states of a response and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
)

// response is the response object without its output.
func (t *turn) response(status string) wire.Object {
	var choice any = cmp.Or(t.ToolChoice.String, "auto")
	if t.ToolChoice.Value.Type != "" {
		choice = t.ToolChoice.Value
	}
	format := wire.Object{"type": cmp.Or(t.Text.Format.Type, "text")}
	if f := t.Text.Format; f.Type == "json_schema" {
		format["name"], format["schema"], format["strict"] = f.Name, f.Schema, f.Strict
	}
	return wire.Object{
		"id": t.id, "object": "response", "created_at": t.run.Started.Unix(), "model": t.run.Model.Name,
		"status": status, "error": nil, "incomplete_details": nil, "output": []wire.Object{}, "usage": nil,

		"instructions": wire.Nullable(t.Instructions), "previous_response_id": wire.Nullable(t.PreviousResponseID),
		"tools": append([]tool{}, t.Tools...), "tool_choice": choice, "parallel_tool_calls": t.parallel(),
		"max_output_tokens": t.MaxOutputTokens, "temperature": t.Temperature, "top_p": t.TopP,
		"text": wire.Object{"format": format}, "reasoning": wire.Object{"effort": wire.Nullable(t.Reasoning.Effort), "summary": nil},
		"metadata": t.Metadata, "store": t.stores(), "background": false, "truncation": "disabled",
	}
}

// finish builds the final response, and stores it before the client can learn that it is done.
func (t *turn) finish() (wire.Raw, error) {
	choice, stats := t.run.Choices[0], t.run.Stats
	response := t.response(t.status())
	output := make([]wire.Object, len(choice.Blocks))
	for i, block := range choice.Blocks {
		output[i] = t.outputItem(block, t.itemStatus(block))
		t.items = append(t.items, t.remember(block))
	}
	if t.status() == incomplete {
		response["incomplete_details"] = wire.Object{"reason": "max_output_tokens"}
	}
	response["output"], response["completed_at"], response["stats"] = output, time.Now().Unix(), stats
	response["usage"] = wire.Object{
		"input_tokens": stats.PromptTokens, "input_tokens_details": wire.Object{"cached_tokens": infer.CachedTokens(stats)},
		"output_tokens": stats.CompletionTokens, "output_tokens_details": wire.Object{"reasoning_tokens": t.run.ReasoningTokens()},
		"total_tokens": stats.PromptTokens + stats.CompletionTokens,
	}
	encoded, err := wire.Marshal(response)
	if err == nil && t.stores() {
		t.shelf.add(t.id, &stored{response: encoded, items: t.items})
	}
	return encoded, err
}

func (t *turn) status() string {
	if t.run.Choices[0].Finish == engine.FinishLength {
		return incomplete
	}
	return completed
}

// itemStatus is for a block that has closed. Only the last can have been cut off.
func (t *turn) itemStatus(block *infer.Block) string {
	if block.Index == len(t.run.Choices[0].Blocks)-1 {
		return t.status()
	}
	return completed
}

// itemKind is how one type of output item is named on the wire.
type itemKind struct {
	name, idPrefix string
	// delta and done are the events that carry its text, which the latter has in field.
	delta, done, field string
}

var (
	messageItem   = &itemKind{"message", "msg", "response.output_text.delta", "response.output_text.done", "text"}
	reasoningItem = &itemKind{"reasoning", "rs", "response.reasoning_text.delta", "response.reasoning_text.done", "text"}
	functionItem  = &itemKind{
		"function_call", "fc", "response.function_call_arguments.delta", "response.function_call_arguments.done", "arguments",
	}
	customItem = &itemKind{
		"custom_tool_call", "ctc", "response.custom_tool_call_input.delta", "response.custom_tool_call_input.done", "input",
	}
)

func (t *turn) kind(block *infer.Block) *itemKind {
	switch {
	case block.Kind == infer.Content:
		return messageItem
	case block.Kind == infer.Reasoning:
		return reasoningItem
	case t.tools[block.Name].Type == "custom":
		return customItem
	default:
		return functionItem
	}
}

func (t *turn) itemID(block *infer.Block) string {
	return itemID(t.kind(block).idPrefix, t.id, block.Index)
}

// text is a block's text as the client gets it.
func (t *turn) text(block *infer.Block) string {
	if t.kind(block) == customItem {
		return unwrapInput(block.Text())
	}
	return block.Text()
}

func (t *turn) outputItem(block *infer.Block, status string) wire.Object {
	kind := t.kind(block)
	out := wire.Object{"type": kind.name, "id": t.itemID(block), "status": status}
	if block.Kind == infer.ToolCall {
		declared := t.tools[block.Name]
		out["call_id"], out["name"], out[kind.field] = "call_"+block.ID, cmp.Or(declared.Name, block.Name), t.text(block)
		if declared.namespace != "" {
			out["namespace"] = declared.namespace
		}
		return out
	}
	out["content"] = []wire.Object{}
	if status != inProgress {
		out["content"] = []wire.Object{contentPart(block)}
	}
	if kind == messageItem {
		out["role"] = "assistant"
	} else {
		out["summary"] = []wire.Object{}
	}
	return out
}

func contentPart(block *infer.Block) wire.Object {
	if block.Kind == infer.Reasoning {
		return wire.Object{"type": "reasoning_text", "text": block.Text()}
	}
	return wire.Object{"type": "output_text", "text": block.Text(), "annotations": []wire.Object{}, "logprobs": orEmpty(block.Logprobs)}
}

func orEmpty(logprobs []infer.Logprob) []infer.Logprob {
	if logprobs == nil {
		return []infer.Logprob{}
	}
	return logprobs
}

// remember makes history of a block of output.
func (t *turn) remember(block *infer.Block) item {
	it := item{Message: chat.Message{Role: "assistant"}, id: t.itemID(block)}
	switch block.Kind {
	case infer.Content:
		it.Content = block.Text()
	case infer.Reasoning:
		it.Reasoning = block.Text()
	case infer.ToolCall:
		it.ToolCalls = []chat.ToolCall{{ID: "call_" + block.ID, Name: block.Name, Arguments: block.Text()}}
	}
	return it
}
