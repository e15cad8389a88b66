package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"
)

const responsesPath = "/v1/responses"

var flatWeather = obj{"type": "function", "name": "weather", "parameters": citySchema}

// outline lists the events' types, with each run of one type once.
func outline(events []doc, dropPrefix string) string {
	var types []string
	for _, event := range events {
		types = append(types, strings.TrimPrefix(event.str("type"), dropPrefix))
	}
	return strings.Join(slices.Compact(types), " ")
}

func TestResponseEvents(t *testing.T) {
	c := start(t, Config{})
	body := saysBesideTools("Checking.\n" + oneCall).and(obj{"input": "Weather?", "tools": list{flatWeather}})
	events := c.stream(responsesPath, body)
	equal(t, "the outline", outline(events, "response."), "created in_progress "+
		"output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "+
		"output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed")
	for i, event := range events {
		event.want("sequence_number", i)
	}
	final := last(events).at("response")
	for i, done := range ofType(events, "response.output_item.done") {
		done.want("output_index", i, "item", final.each("output")[i].value)
	}
	for _, response := range []doc{final, c.post(responsesPath, body), c.get(responsesPath + "/" + final.str("id"))} {
		response.want("status", "completed", "output.1.name", "weather", "tools", list{flatWeather},
			"output.0.content.0.text", join(ofType(events, "response.output_text.delta"), "delta"),
			"output.1.arguments", join(ofType(events, "response.function_call_arguments.delta"), "delta"),
			"usage.input_tokens_details.cached_tokens", response.num("stats.kv.cached_tokens"))
	}
	equal(t, "whether the last event has stats", last(events).has("stats.kv"), true)
}

func TestResponseThatIsCutOffInItsReasoning(t *testing.T) {
	c := start(t, Config{ChatTemplate: thinkingTemplate})
	events := c.stream(responsesPath, obj{"input": "Hi", "max_output_tokens": 3, "logit_bias": obj{"104": 100}})
	equal(t, "the reasoning", join(ofType(events, "response.reasoning_text.delta"), "delta"), "hhh")
	last(events).want("type", "response.incomplete", "response.incomplete_details.reason", "max_output_tokens",
		"response.output.0.type", "reasoning", "response.output.0.status", "incomplete", "response.output.0.content.0.text", "hhh",
		"response.usage.output_tokens_details.reasoning_tokens", 3)
}

func TestThreeWaysToContinueAResponseMakeOnePrompt(t *testing.T) {
	c := start(t, Config{})
	question, common := user(fresh(20))[0], obj{"instructions": "Be brief.", "tools": list{flatWeather}}
	first := c.post(responsesPath, common.and(saysBesideTools("Checking.\n"+oneCall)).and(obj{"input": list{question}}))
	result := obj{"type": "function_call_output", "call_id": first.str("output.1.call_id"), "output": "Snow"}
	common["max_output_tokens"] = 1

	chained := c.post(responsesPath, common.and(obj{"previous_response_id": first.str("id"), "input": list{result}}))
	if cached, sent := chained.num("stats.kv.cached_tokens"), first.num("usage.input_tokens"); cached < sent-1 { // the last may merge with the reply's first
		t.Errorf("%v of the first turn's %v tokens were cached", cached, sent)
	}
	total := chained.num("usage.input_tokens")
	reference := func(id string) obj { return obj{"type": "item_reference", "id": id} }
	for _, input := range []list{
		{question, first.at("output.0").value, first.at("output.1").value, result},
		{question, reference(first.str("output.0.id")), reference(first.str("output.1.id")), result},
	} {
		c.post(responsesPath, common.and(obj{"input": input})).want("usage.input_tokens", total, "stats.kv.cached_tokens", total-1)
	}
}

func TestStoredResponsesCanBeRefusedAndDeleted(t *testing.T) {
	c := start(t, Config{})
	body := obj{"input": "Hi", "max_output_tokens": 1}
	unstored, deleted := c.post(responsesPath, body.and(obj{"store": false})).str("id"), c.post(responsesPath, body).str("id")
	c.expect(200, http.MethodDelete, responsesPath+"/"+deleted, nil).want("deleted", true)
	for _, id := range []string{unstored, deleted} {
		c.expect(404, http.MethodGet, responsesPath+"/"+id, nil)
		c.expect(400, http.MethodPost, responsesPath, body.and(obj{"previous_response_id": id})).want("error.code", "previous_response_not_found")
	}
}

func TestNamespaceCustomAndHostedTools(t *testing.T) {
	c := start(t, Config{})
	tools := list{
		obj{"type": "namespace", "name": "mcp__sky__", "tools": list{flatWeather}},
		obj{"type": "custom", "name": "patch", "format": obj{"type": "grammar", "syntax": "lark", "definition": "start: TEXT"}},
		obj{"type": "web_search"},
	}
	calls := strings.Replace(oneCall, "weather", "mcp__sky__weather", 1) +
		"\n<tool_call>\n{\"name\": \"patch\", \"arguments\": {\"input\": \"a\\n<b>\"}}\n</tool_call>"
	events := c.stream(responsesPath, saysBesideTools(calls).and(obj{"input": "Go", "tools": tools}))
	response := last(events).at("response")
	response.want("output.0.type", "function_call", "output.0.namespace", "mcp__sky__", "output.0.name", "weather",
		"output.1.type", "custom_tool_call", "output.1.name", "patch", "output.1.input", "a\n<b>")
	equal(t, "the streamed input", join(ofType(events, "response.custom_tool_call_input.delta"), "delta"), "a\n<b>")

	// A replay of both calls makes the prompt that the stored conversation does.
	result := obj{"type": "custom_tool_call_output", "call_id": response.str("output.1.call_id"), "output": list{obj{"type": "input_text", "text": "ok"}}}
	next := obj{"tools": tools, "max_output_tokens": 1}
	total := c.post(responsesPath, next.and(obj{"previous_response_id": response.str("id"), "input": list{result}})).num("usage.input_tokens")
	hosted := obj{"type": "web_search_call", "id": "ws", "action": obj{"query": "q"}}
	replay := list{user("Go")[0], hosted, response.at("output.0").value, response.at("output.1").value, result}
	c.post(responsesPath, next.and(obj{"input": replay})).want("stats.kv.cached_tokens", total-1)
}

func TestResponsesEnforceToolChoiceAndFormat(t *testing.T) {
	c := start(t, Config{})
	late := obj{"type": "additional_tools", "role": "developer", "tools": list{flatWeather}}
	body := terse.and(obj{"input": list{late, user("Hi")[0]}, "max_output_tokens": 200})
	wantCity(t, c.post(responsesPath, body.and(obj{"tool_choice": obj{"type": "function", "name": "weather"}})).str("output.0.arguments"))
	format := obj{"format": obj{"type": "json_schema", "name": "city", "schema": citySchema, "strict": true}}
	reply := c.post(responsesPath, body.and(obj{"input": "Hi", "text": format, "include": list{"message.output_text.logprobs"}}))
	reply.want("text", format, "output.0.content.0.logprobs.0.token", "{")
	wantCity(t, reply.str("output.0.content.0.text"))
}
