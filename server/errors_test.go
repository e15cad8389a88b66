package server

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sluice/server/internal/wire"
)

// dialect is a generating route, and how to ask it to answer a text.
type dialect struct {
	path string
	ask  func(text string) obj
}

var dialects = []dialect{
	{chatPath, func(text string) obj { return obj{"messages": user(text), "max_tokens": 1} }},
	{completionsPath, func(text string) obj { return obj{"prompt": text, "max_tokens": 1} }},
	{responsesPath, func(text string) obj { return obj{"input": text, "max_output_tokens": 1} }},
	{messagesPath, func(text string) obj { return obj{"messages": user(text), "max_tokens": 1} }},
	{"/api/chat", func(text string) obj { return obj{"messages": user(text), "options": obj{"num_predict": 1}} }},
	{"/api/generate", func(text string) obj { return obj{"prompt": text, "options": obj{"num_predict": 1}} }},
}

// failure reads the code and message of any dialect's error.
func failure(reply doc) (code, message string) {
	return cmp.Or(reply.str("error.code"), reply.str("code")), cmp.Or(reply.str("error.message"), reply.str("error"))
}

func TestEachDialectHasItsOwnErrorShape(t *testing.T) {
	c := start(t, Config{})
	c.expect(400, http.MethodPost, chatPath, obj{"messages": user("Hi"), "top_p": 2}).want("error", obj{
		"type": "invalid_request_error", "code": "invalid_value", "param": "top_p", "message": "top_p: must be from 0 to 1",
	})
	c.expect(400, http.MethodPost, messagesPath, "{").want("type", "error", "error.type", "invalid_request_error")
	inOrder(t, c.expect(400, http.MethodPost, "/api/chat", "{").str("error"), "not valid JSON")

	c.expect(404, http.MethodGet, "/nowhere", nil).want("error.code", "unknown_route")
	inOrder(t, c.expect(404, http.MethodPost, "/chat/completions", nil).str("error.message"), "did you mean /v1/chat/completions")
	inOrder(t, c.expect(404, http.MethodPost, "/v1/v1/messages", nil).str("error.message"), "did you mean /v1/messages")
	c.expect(405, http.MethodGet, chatPath, nil).want("error.code", "method_not_allowed")
	equal(t, "Allow", c.send(http.MethodPut, "/v1/prefixes", nil).Header.Get("Allow"), "GET, POST")
}

func TestLongPromptIsRefusedBeforeAStreamOpens(t *testing.T) {
	c := start(t, Config{})
	for _, d := range dialects {
		code, message := failure(c.expect(400, http.MethodPost, d.path, d.ask(strings.Repeat("x", 5000)).and(obj{"stream": true})))
		equal(t, "the code", code, "context_length_exceeded")
		inOrder(t, message, " 50", " tokens", strconv.Itoa(testContext))
		code, _ = failure(c.expect(400, http.MethodPost, d.path, d.ask(strings.Repeat("x ", 1<<20))))
		equal(t, "the code for text too long to count", code, "context_length_exceeded")
	}
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	c := start(t, Config{})
	hi, many := user("Hi"), func(item any, count int) list { return slices.Repeat(list{item}, count) }
	part := func(kind string) list { return list{obj{"role": "user", "content": list{obj{"type": kind}}}} }
	schema := func(s obj) obj { return obj{"type": "json_schema", "json_schema": obj{"schema": s, "strict": true}} }
	huge := `{"enum":[` + strings.Repeat("{},", 400_000) + `{}]}`
	for _, tc := range []struct {
		path string
		body any
		want string
	}{
		{chatPath, "", "must be a JSON object"},
		{chatPath, "model=a&b=c", "must be a JSON object"},
		{chatPath, `{"messages": [}`, "at byte 15"},
		{chatPath, "\xff\xfe{\x00}\x00", "UTF-16"},
		{chatPath, obj{}, "messages: send at least one"},
		{chatPath, obj{"messages": "Hi"}, "messages: expected an array, got string"},
		{chatPath, obj{"messages": hi, "temperature": "hot"}, "temperature: expected a number"},
		{chatPath, obj{"messages": list{obj{"role": "king", "content": "Hi"}}}, "king"},
		{chatPath, obj{"messages": hi, "max_tokens": 0}, "max_tokens: must be at least 1"},
		{chatPath, obj{"messages": hi, "logit_bias": obj{"99999": 1}}, "token 99999 is not in the vocabulary"},
		{chatPath, obj{"messages": hi, "grammar": "root ::= missing"}, "grammar"},
		{chatPath, obj{"messages": hi, "grammar": "root ::= " + strings.Repeat("(", 50_000) + `"a"` + strings.Repeat(")", 50_000)}, "grammar"},
		{chatPath, obj{"messages": hi, "response_format": obj{"type": "yaml"}}, "response_format"},
		{chatPath, obj{"messages": hi, "response_format": schema(obj{"type": "object", "properties": obj{"deep": obj{"not": obj{"type": "string"}}}})}, "deep"},
		{chatPath, obj{"messages": hi, "tools": weatherTools, "tool_choice": obj{"type": "function", "function": obj{"name": "absent"}}}, "absent"},
		{completionsPath, obj{}, "prompt: send a prompt"},
		{completionsPath, obj{"prompt": list{1, -1}}, "token -1 is not in the vocabulary"},
		{completionsPath, obj{"prompt": "a", "suffix": "b"}, "suffix"},
		{"/detokenize", obj{"tokens": list{99999}}, "token 99999"},
		{"/v1/score", obj{"context": "a", "messages": hi, "questions": list{obj{"candidates": list{"a"}}}}, "either context or messages"},
		{"/v1/score", obj{"context": "a", "questions": list{obj{"candidates": list{"a", ""}}}}, "questions[0].candidates[1]"},
		{responsesPath, obj{"input": "Hi", "background": true}, "background"},

		{chatPath, obj{"messages": part("image_url")}, "no images"},
		{chatPath, obj{"messages": part("input_audio")}, "audio"},
		{responsesPath, obj{"input": part("input_image")}, "no images"},
		{messagesPath, obj{"messages": part("image")}, "no images"},
		{"/api/chat", obj{"messages": list{obj{"role": "user", "images": list{"AAAA"}}}}, "no images"},
		{responsesPath, obj{"input": "Hi", "tool_choice": obj{"type": "web_search"}}, "hosted tool"},
		{responsesPath, obj{"input": "Hi", "tools": list{obj{"type": "web_search"}}, "tool_choice": "required"}, "hosted tool"},
		{messagesPath, obj{"messages": hi, "tools": claudeTools, "tool_choice": obj{"type": "tool", "name": "web_search"}}, "hosted tool"},

		{chatPath, `{"a":` + strings.Repeat("[", 128) + strings.Repeat("]", 128) + `}`, "129 levels of JSON nesting, but the limit is 128"},
		{chatPath, `{"a":[` + strings.Repeat("0,", wire.MaxValues) + `0]}`, "JSON values, but the limit is 300000"},
		{chatPath, obj{"messages": many(hi[0], 10_001)}, "10001 messages, but the limit is 10000"},
		{responsesPath, obj{"input": many(hi[0], 10_001)}, "10001 items, but the limit is 10000"},
		{chatPath, obj{"messages": hi, "tools": many(weatherTools[0], 513)}, "513 tools, but the limit is 512"},
		{responsesPath, obj{"input": list{hi[0], obj{"type": "additional_tools", "tools": many(obj{}, 8193)}}}, "8193 declarations of tools"},
		{responsesPath, obj{"input": "Hi", "tools": list{obj{"type": "namespace", "name": strings.Repeat("n", 257), "tools": many(obj{}, 1)}}}, "257 bytes"},
		{chatPath, obj{"messages": list{obj{"role": "assistant", "tool_calls": list{obj{"function": obj{"name": "f", "arguments": huge}}}}}}, "bytes of text"},
		{"/api/chat", obj{"messages": hi, "format": huge}, "more than 300000 values"},
		{chatPath, obj{"messages": hi, "n": 128, "top_logprobs": 20, "max_tokens": 400}, "1075200 log-probabilities"},
		{chatPath, obj{"messages": hi, "n": 129}, "the limit is 128"},
		{chatPath, obj{"messages": hi, "stop": many("a", 65)}, "the limit is 64"},
		{chatPath, obj{"messages": hi, "stop": strings.Repeat("a", 1025)}, "the limit is 1024"},
		{chatPath, obj{"messages": hi, "top_logprobs": 21}, "from 0 to 20"},
		{completionsPath, obj{"prompt": many("a", 513), "n": 2}, "1026 choices (prompts times n), but the limit is 1024"},
		{"/v1/score", obj{"context": "a", "questions": many(obj{"candidates": list{"a", "b"}}, 8193)}, "the limit is 16384"},
		{"/v1/embeddings", obj{"input": many("a", 2049)}, "the limit is 2048"},
	} {
		if _, message := failure(c.expect(400, http.MethodPost, tc.path, tc.body)); !strings.Contains(message, tc.want) {
			t.Errorf("%s says %q, want %q", tc.path, message, tc.want)
		}
	}
	inOrder(t, c.text(413, http.MethodPost, chatPath, strings.Repeat(" ", wire.MaxBodyBytes+1)), "16 MiB")
	inOrder(t, c.with("Content-Encoding", "gzip").text(415, http.MethodPost, chatPath, "{}"), "uncompressed")
	c.post(chatPath, says("alive").and(obj{"messages": hi})).want("choices.0.message.content", "alive")
}

func TestUntidyRequestsWork(t *testing.T) {
	c := start(t, Config{}).with("Content-Type", "application/x-www-form-urlencoded")
	c.post(completionsPath, "\xef\xbb\xbf\r\n{\r\n\"prompt\": \"[[[{\\\"\",\r\n\"max_tokens\": 1, \"stop\": null, \"seed\": null, \"n\": null}\r\n").
		want("usage.prompt_tokens", 5)
	c.post("/tokenize", obj{"content": `\"` + strings.Repeat("[", 200)}).want("count", 202)
}

func TestSixtyToolsAndAwkwardSchemasWork(t *testing.T) {
	var tools list
	for i := range 60 {
		function := obj{"name": "f" + strconv.Itoa(i)}
		switch i {
		case 0:
			function["parameters"] = obj{"type": "object", "properties": obj{}}
		case 1:
			function["parameters"] = obj{"type": "object", "properties": obj{"s": obj{"type": "string", "maxLength": 1 << 30}}}
		}
		tools = append(tools, obj{"type": "function", "function": function})
	}
	c := start(t, Config{ChatTemplate: toolTemplate})
	reply := c.post(chatPath, obj{
		"messages": user("Hi"), "tools": tools, "tool_choice": "required", "parallel_tool_calls": false,
		"max_tokens": 99, "logit_bias": obj{"125": 100},
	})
	reply.want("choices.0.finish_reason", "tool_calls")
	inOrder(t, reply.str("choices.0.message.tool_calls.0.function.name"), "f")
}

func TestRunawayTemplateIsAnErrorAndTheServerLives(t *testing.T) {
	c := start(t, Config{ChatTemplate: `{% macro f() %}{{ f() }}{% endmacro %}{% if messages[0].content == "go" %}{{ f() }}{% endif %}x`})
	resp := c.send(http.MethodPost, chatPath, obj{"messages": user("go")})
	if resp.StatusCode < 400 {
		t.Errorf("status %d", resp.StatusCode)
	}
	readUntil(t, resp, "template")
	c.post(completionsPath, obj{"prompt": "a", "max_tokens": 1})
}
