package server

import (
	"strings"
	"testing"
)

const messagesPath = "/v1/messages"

var claudeTools = list{obj{"name": "weather", "input_schema": citySchema}, obj{"type": "web_search_20250305", "name": "web_search"}}

func TestMessageEvents(t *testing.T) {
	c := start(t, Config{})
	body := saysBesideTools("Checking.\n" + oneCall).and(obj{"messages": user("Weather?"), "tools": claudeTools, "max_tokens": 32000})
	events := c.stream(messagesPath, body)
	block := "content_block_start content_block_delta content_block_stop "
	equal(t, "the outline", strings.ReplaceAll(outline(events, ""), "ping ", ""), "message_start "+block+block+"message_delta message_stop")
	ofType(events, "content_block_start")[1].want("index", 1, "content_block.name", "weather", "content_block.input", obj{})
	ofType(events, "message_delta")[0].want("delta.stop_reason", "tool_use")
	equal(t, "whether the last event has stats", last(events).has("stats.kv"), true)

	reply := c.post(messagesPath, body)
	reply.want("type", "message", "role", "assistant", "stop_reason", "tool_use", "content.0.text", join(events, "delta.text"),
		"content.1.type", "tool_use", "content.1.input", parse(t, join(events, "delta.partial_json")).value, "content.1.input.city", "Oslo")
	total := c.post(messagesPath+"/count_tokens", body).num("input_tokens")
	reply.want("usage.input_tokens", 1, "usage.cache_read_input_tokens", total-1)
}

func TestMessageStopReasons(t *testing.T) {
	c := start(t, Config{})
	body := says("one END two").and(obj{"messages": user("Hi")})
	c.post(messagesPath, body).want("stop_reason", "end_turn", "stop_sequence", nil)
	c.post(messagesPath, body.and(obj{"stop_sequences": list{"END"}})).want("stop_reason", "stop_sequence", "stop_sequence", "END", "content.0.text", "one ")
	// Without a template that writes tool results, <tool_response> is a stop string of Sluice's own.
	start(t, Config{ChatTemplate: "{{ messages[-1].content }}"}).
		post(messagesPath, saysBesideTools("a<tool_response>b").and(obj{"messages": user("Hi"), "tools": claudeTools})).
		want("stop_reason", "end_turn", "content.0.text", "\na")
	cut := saysBesideTools(oneCall[:len(oneCall)-18] + strings.Repeat("x", 200)).and(obj{"messages": user("Hi"), "tools": claudeTools, "max_tokens": 100})
	c.post(messagesPath, cut).want("stop_reason", "max_tokens", "content.0.input", obj{})
}

func TestThinkingBlocks(t *testing.T) {
	c := start(t, Config{ChatTemplate: thinkingTemplate})
	body := obj{"messages": user("Hi"), "max_tokens": 3, "logit_bias": obj{"104": 100}, "thinking": obj{"type": "enabled", "budget_tokens": 1024}}
	c.post(messagesPath, body).want("content.0.type", "thinking", "content.0.thinking", "hhh")
	equal(t, "the streamed thinking", join(c.stream(messagesPath, body), "delta.thinking"), "hhh")
	c.post(messagesPath, body.and(obj{"thinking": obj{"type": "disabled"}})).want("content", list{obj{"type": "text", "text": "hhh"}})
}

func TestBlocksBecomeTheSamePromptAsMessages(t *testing.T) {
	c := start(t, Config{})
	system := fresh(10)
	text := func(s string) obj { return obj{"type": "text", "text": s, "cache_control": obj{"type": "ephemeral"}} }
	total := c.post(chatPath, obj{"max_tokens": 1, "continue_final_message": true, "messages": list{
		obj{"role": "system", "content": system + "\nS2"},
		obj{"role": "user", "content": "U1\nU2"},
		obj{"role": "assistant", "content": "A1", "reasoning": "R1", "tool_calls": list{obj{"id": "c", "function": obj{"name": "f", "arguments": `{"x":1}`}}}},
		obj{"role": "tool", "tool_call_id": "c", "content": "T1"},
		obj{"role": "user", "content": "U3"},
		obj{"role": "assistant", "content": "It is"},
	}}).num("usage.prompt_tokens")
	c.post(messagesPath, obj{"max_tokens": 1, "system": list{text(system), text("S2")}, "messages": list{
		obj{"role": "user", "content": list{text("U1"), text("U2")}},
		obj{"role": "assistant", "content": list{
			obj{"type": "thinking", "thinking": "R1", "signature": "s"}, obj{"type": "redacted_thinking", "data": "d"},
			text("A1"), obj{"type": "tool_use", "id": "c", "name": "f", "input": obj{"x": 1}},
		}},
		obj{"role": "user", "content": list{obj{"type": "tool_result", "tool_use_id": "c", "content": list{text("T1")}}, text("U3")}},
		obj{"role": "assistant", "content": "It is"},
	}}).want("usage.input_tokens", 1, "usage.cache_read_input_tokens", total-1)
}

func TestBillingLineDoesNotSpoilTheCache(t *testing.T) {
	c := start(t, Config{})
	prompt := fresh(100)
	blocks := func(line string) list {
		return list{obj{"type": "text", "text": line}, obj{"type": "text", "text": prompt}}
	}
	body := obj{"messages": user("Hi"), "max_tokens": 1}
	c.post(messagesPath, body.and(obj{"system": blocks("x-anthropic-billing-header: cc_version=2.1; cch=aaaaa;")}))
	for _, system := range []any{blocks("x-anthropic-billing-header: cc_version=2.1; cch=bbbbb;"), "x-anthropic-billing-header: cch=c;\n" + prompt} {
		c.post(messagesPath, body.and(obj{"system": system})).want("usage.input_tokens", 1)
	}
}

func TestMessagesEnforceToolChoiceAndFormat(t *testing.T) {
	c := start(t, Config{})
	body := terse.and(obj{"messages": user("Hi"), "max_tokens": 200})
	for _, choice := range []obj{{"type": "any", "disable_parallel_tool_use": true}, {"type": "tool", "name": "weather"}} {
		wantCity(t, marshal(c.post(messagesPath, body.and(obj{"tools": claudeTools, "tool_choice": choice})).at("content.0.input").value))
	}
	format := obj{"output_config": obj{"format": obj{"type": "json_schema", "schema": citySchema}}}
	wantCity(t, c.post(messagesPath, body.and(format)).str("content.0.text"))
}

func TestDeferredToolsLoadInPlace(t *testing.T) {
	c := start(t, Config{})
	search := obj{"name": "search", "description": fresh(10), "input_schema": obj{"type": "object"}}
	weather := obj{"name": "weather", "description": "Is it <warm>?", "input_schema": citySchema, "defer_loading": true}
	count := func(messages list, tools ...any) any {
		return c.post(messagesPath+"/count_tokens", obj{"messages": messages, "tools": tools}).num("input_tokens")
	}
	found := func(content ...any) list {
		return append(user("Weather?"),
			obj{"role": "assistant", "content": list{obj{"type": "tool_use", "id": "c", "name": "search", "input": obj{}}}},
			obj{"role": "user", "content": list{obj{"type": "tool_result", "tool_use_id": "c", "content": content}}})
	}
	refer := func(name string) obj { return obj{"type": "tool_reference", "tool_name": name} }
	listed := weather.and(obj{"defer_loading": false})

	equal(t, "the prompt with a tool that is not loaded", count(user("Hi"), search, weather), count(user("Hi"), search))
	equal(t, "the prompt with no way to search", count(user("Hi"), weather), count(user("Hi"), listed))
	equal(t, "the prompt with a hosted search", count(user("Hi"), search, weather, obj{"type": "tool_search_tool_regex_20251119"}), count(user("Hi"), search, listed))
	equal(t, "the prompt that refers to a listed tool", count(found(refer("weather")), search, listed),
		count(found(obj{"type": "text", "text": "The tool weather is defined above."}), search, listed))

	spelled := found(obj{"type": "text", "text": "<functions>\n<function>" +
		`{"description":"Is it <warm>?","name":"weather","parameters":` + marshal(citySchema) + "}</function>\n</functions>\n" +
		"The tool weather is defined above.\nThe tool gone is no longer available."})
	c.post(messagesPath, obj{"messages": spelled, "tools": list{search}, "max_tokens": 1})
	reply := c.post(messagesPath, terse.and(obj{
		"messages": found(refer("weather"), refer("weather"), refer("gone")), "tools": list{weather, search},
		"tool_choice": obj{"type": "tool", "name": "weather"}, "max_tokens": 200,
	}))
	reply.want("usage.input_tokens", 1, "content.0.name", "weather")
	wantCity(t, marshal(reply.at("content.0.input").value))
}
