package server

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/ollama/ollama/api"
)

func TestOllamaChat(t *testing.T) {
	c := start(t, Config{})
	body := obj{"model": "any:latest", "messages": user("Weather?"), "tools": weatherTools, "options": saysBesideTools("Checking.\n" + twoCalls)}
	var streamed api.Message
	var final api.ChatResponse
	for line := range strings.Lines(c.text(200, http.MethodPost, "/api/chat", body)) { // it streams unless told not to
		equal(t, "whether a line follows the last", final.Done, false)
		final = api.ChatResponse{}
		if err := json.Unmarshal([]byte(line), &final); err != nil {
			t.Fatal(err)
		}
		streamed.Content += final.Message.Content
		streamed.ToolCalls = append(streamed.ToolCalls, final.Message.ToolCalls...)
	}
	if !final.Done || final.EvalCount == 0 || final.EvalDuration <= 0 || final.TotalDuration < final.EvalDuration {
		t.Errorf("the last line is %+v", final)
	}
	reply := c.post("/api/chat", body.and(obj{"stream": false}))
	reply.want("done", true, "done_reason", "stop", "message.content", streamed.Content, "prompt_eval_count", final.PromptEvalCount)
	for i, city := range []string{"Oslo", "Rome"} {
		want := obj{"index": i, "name": "weather", "arguments": obj{"city": city}}
		reply.each("message.tool_calls")[i].want("function", want)
		parse(t, marshal(streamed.ToolCalls[i])).want("function", want)
	}
}

func TestOllamaGenerate(t *testing.T) {
	c := start(t, Config{ChatTemplate: thinkingTemplate})
	body := obj{"prompt": "abc", "stream": false, "options": obj{"num_predict": 3, "logit_bias": obj{"104": 100}, "num_ctx": 99}}
	c.post("/api/generate", body).want("thinking", "hhh", "response", "", "done_reason", "length", "eval_count", 3)
	c.post("/api/generate", body.and(obj{"think": false, "logprobs": true})).want("thinking", nil, "response", "hhh", "logprobs.2.token", "h")
	lines := c.stream("/api/generate", body.and(obj{"raw": true}))
	equal(t, "the streamed text", join(lines, "response"), "hhh")
	last(lines).want("done", true, "prompt_eval_count", 3, "stats.kv.branches", 1)
	wantCity(t, c.post("/api/generate", body.and(obj{"think": false, "format": citySchema, "options": terse})).str("response"))
	c.post("/api/generate", obj{"model": "any"}).want("done", true, "done_reason", "load")
}

func TestOllamaModelRoutes(t *testing.T) {
	c := start(t, Config{Version: "1.2.3"})
	c.get("/api/version").want("sluice", "1.2.3")
	c.get("/api/tags").want("models.0.name", modelName, "models.0.size", 1<<20, "models.0.details.family", "qwen3moe")
	c.get("/api/ps").want("models.0.model", modelName, "models.0.context_length", testContext)
	var shown api.ShowResponse
	if err := json.Unmarshal([]byte(c.text(200, http.MethodPost, "/api/show", obj{"name": "any"})), &shown); err != nil {
		t.Fatal(err)
	}
	equal(t, "the context", shown.ModelInfo["qwen3moe.context_length"], any(float64(testContext)))
	equal(t, "the template", shown.Template, shared.Info().ChatTemplate)
	inOrder(t, c.expect(404, http.MethodPost, "/api/show", obj{"model": "missing:latest"}).str("error"), modelName)
}
