package server

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"sluice/engine"
)

func FuzzOpenAI(f *testing.F) {
	fuzzRoutes(f, []string{chatPath, completionsPath, "/v1/embeddings"},
		`{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]},{"role":"assistant","tool_calls":[{"id":"c","function":`+
			`{"name":"f","arguments":"{}"}}]},{"role":"tool","content":"r"}],"tools":[{"type":"function","function":{"name":"f",`+
			`"parameters":{"type":"object"}}}],"tool_choice":{"type":"function","function":{"name":"f"}},"n":2,"max_tokens":2,"top_logprobs":1}`,
		`{"prompt":[[1,2],"a"],"input":["a"],"max_tokens":2,"echo":true,"stop":["a"],"logit_bias":{"1":2},"top_k":3,"repeat_last_n":4,"stream":true,`+
			`"response_format":{"type":"json_schema","json_schema":{"schema":{"enum":[1]}}},"dimensions":2}`)
}

func FuzzResponses(f *testing.F) {
	fuzzRoutes(f, []string{responsesPath},
		`{"input":[{"role":"user","content":"a"},{"type":"reasoning","summary":[{"type":"summary_text","text":"r"}]},`+
			`{"type":"custom_tool_call","call_id":"c","name":"p","input":"i"},{"type":"custom_tool_call_output","call_id":"c","output":"o"}],`+
			`"tools":[{"type":"namespace","name":"n","tools":[{"type":"custom","name":"p"}]}],"tool_choice":"required",`+
			`"max_output_tokens":2,"stream":true,"metadata":{},"text":{"format":{"type":"text"}}}`)
}

func FuzzAnthropic(f *testing.F) {
	fuzzRoutes(f, []string{messagesPath, messagesPath + "/count_tokens"},
		`{"system":[{"type":"text","text":"s"}],"messages":[{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"f","input":{}}]},`+
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"r"}]}],"tools":[{"name":"f","input_schema":{}}],`+
			`"tool_choice":{"type":"any"},"thinking":{"type":"enabled"},"max_tokens":2,"stop_sequences":["a"],"stream":true}`)
}

func FuzzOllama(f *testing.F) {
	fuzzRoutes(f, []string{"/api/chat", "/api/generate", "/api/show", "/api/embed"},
		`{"messages":[{"role":"user","content":"a","tool_calls":[{"function":{"name":"f","arguments":{}}}]}],"prompt":"a","raw":true,"input":["a"],`+
			`"format":"json","think":"low","options":{"num_predict":2,"seed":1,"stop":["a"]},"chat_template_kwargs":{"a":1}}`)
}

func FuzzNative(f *testing.F) {
	fuzzRoutes(f, []string{"/v1/score", "/v1/prefixes", "/tokenize", "/detokenize", "/apply-template"},
		`{"context":"a","questions":[{"prompt":[1],"candidates":["b",[2,3]]}],"content":"a","with_pieces":true,"tokens":[1]}`,
		`{"messages":[{"role":"user","content":"a"}],"questions":[{"candidates":["b"]}],"continue_final_message":false}`)
}

// fuzzRoutes holds that no body gets a 5xx, and that every error is JSON with a message.
// Few byte flips leave JSON valid, so a twist other than 0 also swaps one of the body's values for an odd one.
func fuzzRoutes(f *testing.F, paths []string, seeds ...string) {
	h := handlerFor(f, Config{Models: ownModel(f, engine.Config{Context: 512})}, keepAlive)
	for _, seed := range seeds {
		for twist := range uint64(25) {
			f.Add(seed, twist)
		}
	}
	f.Fuzz(func(t *testing.T, body string, twist uint64) {
		var value any
		if twist != 0 && json.Unmarshal([]byte(body), &value) == nil {
			body = marshal(swapOne(value, rand.New(rand.NewPCG(twist, 0))))
		}
		for _, path := range paths {
			// A body may ask for a great deal of work, and hanging up on that is fair.
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, "http://localhost"+path, strings.NewReader(body)))
			cancel()
			if w.Code == http.StatusOK {
				continue
			}
			if _, message := failure(parse(t, w.Body.String())); w.Code >= 500 || message == "" {
				t.Fatalf("%s %s: status %d, %s", path, body, w.Code, w.Body)
			}
		}
	})
}

var oddValues = list{nil, "", "\x00", "<|im_end|>", 0, -1, 0.5, 1 << 31, 1<<63 - 1, 1e300, true, list{}, list{nil}, list{list{}}, obj{}, list{obj{}}}

// swapOne walks down from value at random, and replaces what it ends on.
func swapOne(value any, random *rand.Rand) any {
	var children []func()
	switch v := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			children = append(children, func() { v[key] = swapOne(v[key], random) })
		}
	case []any:
		for i := range v {
			children = append(children, func() { v[i] = swapOne(v[i], random) })
		}
	}
	if len(children) == 0 || random.IntN(5) == 0 {
		return oddValues[random.IntN(len(oddValues))]
	}
	children[random.IntN(len(children))]()
	return value
}
