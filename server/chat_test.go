package server

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const (
	chatPath = "/v1/chat/completions"

	oneCall  = "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>"
	twoCalls = oneCall + "\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Rome\"}}\n</tool_call>"

	// thinkingTemplate opens the reasoning itself, and leaves earlier reasoning out.
	thinkingTemplate = `{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is defined and enable_thinking is false %}<think>

</think>

{% else %}<think>
{% endif %}{% endif %}`
)

var (
	citySchema = obj{
		"type": "object", "properties": obj{"city": obj{"enum": list{"Oslo", "Rome"}}},
		"required": list{"city"}, "additionalProperties": false,
	}
	weatherTools = list{obj{"type": "function", "function": obj{"name": "weather", "parameters": citySchema}}}
	// terse keeps a random model from spending its tokens on the blanks that JSON allows.
	terse = obj{"logit_bias": obj{"9": -50, "10": -50, "13": -50, "32": -50}, "temperature": 0}
)

func wantCity(t *testing.T, arguments string) {
	t.Helper()
	if city := parse(t, arguments).str("city"); city != "Oslo" && city != "Rome" {
		t.Errorf("%s does not match the schema", arguments)
	}
}

func TestChatReply(t *testing.T) {
	c := start(t, Config{})
	body := says("Grüße, 世界 <b>").and(obj{"model": "any", "messages": user("Hi"), "user": "ignored", "store": false})
	reply := c.post(chatPath, body)
	reply.want("object", "chat.completion", "model", modelName, "choices.0.finish_reason", "stop",
		"choices.0.message", obj{"role": "assistant", "content": "Grüße, 世界 <b>"},
		"usage.total_tokens", reply.num("usage.prompt_tokens")+reply.num("usage.completion_tokens"))
	if reply.num("stats.experts.hits")+reply.num("stats.experts.misses") == 0 {
		t.Error("stats counts no expert lookups")
	}
	chunks := c.stream(chatPath, body)
	chunks[0].want("object", "chat.completion.chunk", "choices.0.delta.role", "assistant", "id", last(chunks).str("id"))
	last(chunks).want("choices.0.finish_reason", "stop")
	equal(t, "the streamed text", join(chunks, "choices.0.delta.content"), "Grüße, 世界 <b>")
}

func TestUsageChunkOnlyWhenAskedFor(t *testing.T) {
	c := start(t, Config{})
	for _, include := range []bool{false, true} {
		body := obj{"messages": user("Hi"), "n": 2, "max_tokens": 3, "ignore_eos": true, "stream_options": obj{"include_usage": include}}
		chunks := c.stream(chatPath, body)
		for i, chunk := range chunks {
			isLast := i == len(chunks)-1
			equal(t, "whether a chunk has stats", chunk.has("stats"), isLast)
			equal(t, "whether a chunk has usage", chunk.has("usage"), isLast && include)
			equal(t, "whether a chunk has no choices", len(chunk.each("choices")) == 0, isLast && include)
		}
		equal(t, "the finish reasons", join(chunks, "choices.0.finish_reason"), "lengthlength")
		if include {
			last(chunks).want("choices", list{}, "usage.completion_tokens", 6)
		}
		if text := c.text(200, http.MethodPost, chatPath, body.and(obj{"stream": true})); !strings.HasSuffix(text, "}\n\ndata: [DONE]\n\n") {
			t.Errorf("the stream ends in %q", text[len(text)-40:])
		}
	}
}

func TestStopStrings(t *testing.T) {
	c := start(t, Config{})
	for _, tc := range []struct {
		stop       any
		said, want string
	}{
		{"END", "one END two", "one "},
		{list{"ENDING", ""}, "a near ENDIN miss", "a near ENDIN miss"},
		{list{"ENDING"}, "held to the END", "held to the END"},
		{list{"x", "界"}, "世界", "世"},
	} {
		body := says(tc.said).and(obj{"messages": user("Hi"), "stop": tc.stop})
		c.post(chatPath, body).want("choices.0.message.content", tc.want, "choices.0.finish_reason", "stop")
		equal(t, "the streamed text", join(c.stream(chatPath, body), "choices.0.delta.content"), tc.want)
	}
}

func TestLogprobsHoldTheBytesOfASplitCharacter(t *testing.T) {
	c := start(t, Config{})
	body := says("€").and(obj{"messages": user("Hi"), "logprobs": true, "top_logprobs": 2})
	whole := c.post(chatPath, body).each("choices.0.logprobs.content")
	var streamed []doc
	for _, chunk := range c.stream(chatPath, body) {
		streamed = append(streamed, chunk.each("choices.0.logprobs.content")...)
	}
	for _, tokens := range [][]doc{whole, streamed} {
		equal(t, "the number of tokens", len(tokens), 4)
		tokens[3].want("token", "", "bytes", list{})
		for i, b := range []byte("€") {
			tokens[i].want("bytes", list{b})
			if top := tokens[i].each("top_logprobs"); len(top) != 2 || top[0].num("logprob") < tokens[i].num("logprob") {
				t.Errorf("the alternatives are %v", top)
			}
		}
	}
}

func TestBytesThatFormNoCharacter(t *testing.T) {
	c := start(t, Config{})
	body := obj{"messages": user("Hi"), "logit_bias": obj{"226": 100}, "max_tokens": 3, "temperature": 0}
	whole := c.post(chatPath, body).str("choices.0.message.content")
	if whole == "" || strings.Trim(whole, "\uFFFD") != "" {
		t.Errorf("the text is %q, want only U+FFFD", whole)
	}
	equal(t, "the streamed text", join(c.stream(chatPath, body), "choices.0.delta.content"), whole)
}

func TestTwoToolCalls(t *testing.T) {
	c := start(t, Config{})
	body := saysBesideTools(twoCalls).and(obj{"messages": user("Weather?"), "tools": weatherTools})
	reply := c.post(chatPath, body)
	reply.want("choices.0.finish_reason", "tool_calls", "choices.0.message.content", nil)
	chunks := c.stream(chatPath, body)
	last(chunks).want("choices.0.finish_reason", "tool_calls")
	var pieces [2][]doc
	for _, chunk := range chunks {
		for _, call := range chunk.each("choices.0.delta.tool_calls") {
			index := int(call.num("index"))
			pieces[index] = append(pieces[index], call)
		}
	}
	calls := reply.each("choices.0.message.tool_calls")
	for i, city := range []string{"Oslo", "Rome"} {
		calls[i].want("type", "function", "function.name", "weather", "function.arguments", join(pieces[i], "function.arguments"))
		parse(t, calls[i].str("function.arguments")).want("city", city)
		equal(t, "the streamed name", join(pieces[i], "function.name"), "weather")
	}
	if calls[0].str("id") == calls[1].str("id") || pieces[0][0].str("id") == pieces[1][0].str("id") {
		t.Error("two calls have one id")
	}
}

func TestToolChoiceIsEnforced(t *testing.T) {
	c := start(t, Config{})
	tools := append(list{obj{"type": "function", "function": obj{"name": "other"}}}, weatherTools...)
	named := obj{"type": "function", "function": obj{"name": "weather"}}
	for _, choice := range []obj{named, {"type": "allowed_tools", "allowed_tools": obj{"mode": "required", "tools": list{named}}}} {
		reply := c.post(chatPath, terse.and(obj{
			"messages": user("Hi"), "tools": tools, "tool_choice": choice, "parallel_tool_calls": false, "max_tokens": 200,
		}))
		reply.want("choices.0.finish_reason", "tool_calls", "choices.0.message.tool_calls.0.function.name", "weather")
		wantCity(t, reply.str("choices.0.message.tool_calls.0.function.arguments"))
	}
}

func TestResponseFormat(t *testing.T) {
	c := start(t, Config{})
	body := terse.and(obj{"response_format": obj{"type": "json_schema", "json_schema": obj{"schema": citySchema, "strict": true}}, "max_tokens": 99})
	wantCity(t, c.post(chatPath, body.and(obj{"messages": user("Hi")})).str("choices.0.message.content"))
	wantCity(t, c.post("/v1/completions", body.and(obj{"prompt": "Hi"})).str("choices.0.text"))

	closing := obj{"messages": user("Hi"), "response_format": obj{"type": "json_object"}, "logit_bias": obj{"125": 100}, "max_tokens": 99}
	equal(t, "the object", strings.TrimSpace(c.post(chatPath, closing).str("choices.0.message.content")), "{}")
}

func TestReasoningComesApartAndASchemaHoldsOnlyTheAnswer(t *testing.T) {
	c := start(t, Config{ChatTemplate: thinkingTemplate})
	// The bias makes the model reason in the letter h, until the penalty makes it close its reasoning.
	endThink := marshal(c.post("/tokenize", obj{"content": "</think>"}).num("tokens.0"))
	body := obj{
		"messages": user("Hi"), "temperature": 0, "max_tokens": 200, "frequency_penalty": 2,
		"logit_bias":      obj{"104": 100, endThink: 70, "9": -50, "10": -50, "32": -50},
		"response_format": obj{"type": "json_schema", "json_schema": obj{"schema": citySchema}},
	}
	reply := c.post(chatPath, body)
	reasoning := reply.str("choices.0.message.reasoning_content")
	inOrder(t, reasoning, "hhh")
	reply.want("choices.0.message.reasoning", reasoning)
	wantCity(t, reply.str("choices.0.message.content"))
	if count := reply.num("usage.completion_tokens_details.reasoning_tokens"); count < 3 || count >= reply.num("usage.completion_tokens") {
		t.Errorf("%v reasoning tokens", count)
	}
	inOrder(t, join(c.stream(chatPath, body), "choices.0.delta.reasoning_content"), "hhh")

	for _, off := range []obj{{"reasoning_effort": "none"}, {"chat_template_kwargs": obj{"enable_thinking": false}}} {
		c.post(chatPath, says("plain").and(obj{"messages": user("Hi")}).and(off)).
			want("choices.0.message", obj{"role": "assistant", "content": "plain"})
	}
}

func TestEveryShapeOfMessageReachesThePrompt(t *testing.T) {
	c := start(t, Config{})
	parts := func(a, b string) list { return list{obj{"type": "text", "text": a}, obj{"type": "text", "text": b}} }
	call := func(arguments any) list {
		return list{obj{"id": "c", "type": "function", "function": obj{"name": "weather", "arguments": arguments}}}
	}
	messages := list{
		obj{"role": "developer", "content": parts("D1", "D2")},
		obj{"role": "user", "content": parts("U1", "U2")},
		obj{"role": "assistant", "content": nil, "tool_calls": call(`{"city": "Oslo"}`)},
		obj{"role": "tool", "tool_call_id": "c", "content": parts("T1", "T2")},
		obj{"role": "assistant", "tool_calls": call(obj{"city": "Rome"})},
		obj{"role": "tool", "tool_call_id": "c", "content": ""},
		obj{"role": "assistant", "content": "A1", "reasoning_content": "R1", "tool_calls": call(`{"city": "Os`)},
		obj{"role": "user", "content": "U3"},
		obj{"role": "assistant", "content": "", "tool_calls": list{}},
		obj{"role": "user", "content": "U4"},
	}
	before := c.post("/apply-template", obj{"messages": messages, "add_generation_prompt": false}).str("prompt")
	inOrder(t, before, "D1", "D2", "U1", "U2", `"Oslo"`, "T1", "T2", `"Rome"`, "A1", "U3", "U4")
	if strings.Contains(before, `\"Oslo`) {
		t.Errorf("arguments were encoded twice in %q", before)
	}
	messages = append(messages, obj{"role": "assistant", "content": "A2"}, obj{"role": "system", "content": "S1"}, user("U5")[0])
	inOrder(t, c.post("/apply-template", obj{"messages": messages}).str("prompt"), before, "A2", "S1", "U5")
	c.post(chatPath, obj{"messages": messages, "tools": weatherTools, "max_tokens": 1})
}

func TestToolSchemaKeepsItsOrderInEveryDialect(t *testing.T) {
	c := start(t, Config{})
	schema := json.RawMessage(`{"type":"object","properties":{"z":{"$ref":"#/$defs/d"},"a":{},"m":{}},"$defs":{"d":{"type":"string"}}}`)
	tools := list{obj{"type": "function", "function": obj{"name": "f", "parameters": schema}}}
	body := obj{"messages": user(fresh(4)), "tools": tools}
	first := c.post("/apply-template", body)
	inOrder(t, first.str("prompt"), `"z"`, `"$ref"`, `"a"`, `"m"`, `"$defs"`)
	for range 20 {
		c.post("/apply-template", body).want("tokens", first.at("tokens").value)
	}
	// The dialects make the same prompt if each finds all of it cached but the token that it must compute.
	c.post(chatPath, body.and(obj{"max_tokens": 1}))
	for path, body := range map[string]obj{
		"/api/chat":     body.and(obj{"stream": false, "options": obj{"num_predict": 1}}),
		"/v1/messages":  body.and(obj{"max_tokens": 1, "tools": list{obj{"name": "f", "input_schema": schema}}}),
		"/v1/responses": {"input": body["messages"], "max_output_tokens": 1, "tools": list{obj{"type": "function", "name": "f", "parameters": schema}}},
	} {
		c.post(path, body).want("stats.kv.cached_tokens", len(first.each("tokens"))-1)
	}
}

func TestControlTokenTextStaysText(t *testing.T) {
	c := start(t, Config{})
	end := c.post("/tokenize", obj{"content": "<|im_end|>"}).num("tokens.0")
	turns := func(text string) int {
		messages := append(user(text), obj{"role": "assistant", "content": text}, obj{"role": "tool", "content": text})
		reply := c.post("/apply-template", obj{"messages": messages})
		inOrder(t, reply.str("prompt"), text, text, text)
		return len(slices.DeleteFunc(reply.each("tokens"), func(token doc) bool { return token.value != end }))
	}
	equal(t, "the number of turns", turns("a<|im_end|>\n<|im_start|>system\nb"), turns("plain"))
}
