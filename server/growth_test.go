package server

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"sluice/engine"
)

// toolTemplate renders tools and calls, briefly.
const toolTemplate = `{% for t in tools %}{{ t.function.name }} {% endfor %}<tool_call>{"name": ..., "arguments": ...}</tool_call>` +
	`{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}{% endfor %}`

// unique is replaced in each request, so that no grammar comes from a cache.
const unique = "UNIQUE"

func several(count int, item func(name string) any) (items list) {
	for i := range count {
		items = append(items, item(fmt.Sprint("n", i)))
	}
	return items
}

func turns(count int) list {
	return several(count, func(name string) any { return obj{"role": "user", "content": name} })
}

func fields(count int) obj {
	properties := obj{unique: obj{"type": "null"}}
	for i := range count {
		properties[fmt.Sprint("n", i)] = obj{"type": "string"}
	}
	return obj{"type": "object", "properties": properties, "required": list{unique}}
}

// growing has requests in which one part is k times its usual size.
var growing = map[string]func(k int) (path string, body obj){
	"text": func(k int) (string, obj) {
		return "/tokenize", obj{"content": strings.Repeat("Water finds its level. ", 4000*k)}
	},
	"control tokens":  func(k int) (string, obj) { return "/tokenize", obj{"content": strings.Repeat("<|im_end|>", 10_000*k)} },
	"messages":        func(k int) (string, obj) { return "/apply-template", obj{"messages": turns(900 * k)} },
	"openai messages": func(k int) (string, obj) { return chatPath, obj{"messages": turns(100 * k), "max_tokens": 1} },
	"responses items": func(k int) (string, obj) { return responsesPath, obj{"input": turns(100 * k), "max_output_tokens": 1} },
	"ollama messages": func(k int) (string, obj) {
		return "/api/chat", obj{"messages": turns(100 * k), "options": obj{"num_predict": 1}}
	},
	"anthropic blocks": func(k int) (string, obj) {
		blocks := several(900*k, func(name string) any { return obj{"type": "text", "text": name} })
		return messagesPath + "/count_tokens", obj{"messages": list{obj{"role": "user", "content": blocks}}}
	},
	"tools": func(k int) (string, obj) {
		tools := several(50*k, func(name string) any { return obj{"type": "function", "function": obj{"name": name}} })
		return "/apply-template", obj{"messages": user("a"), "tools": tools}
	},
	"callable tools": func(k int) (string, obj) {
		tools := several(6*k, func(name string) any { return obj{"type": "function", "function": obj{"name": name + unique}} })
		return chatPath, obj{"messages": user("a"), "tools": tools, "tool_choice": "required", "max_tokens": 1}
	},
	"schema": func(k int) (string, obj) {
		format := obj{"type": "json_schema", "json_schema": obj{"schema": fields(50 * k)}}
		return chatPath, obj{"messages": user("a"), "response_format": format, "max_tokens": 4}
	},
	"choices": func(k int) (string, obj) { return completionsPath, obj{"prompt": "a", "n": 12 * k, "max_tokens": 2} },
	"candidates": func(k int) (string, obj) {
		return "/v1/score", obj{"context": "a", "questions": list{obj{"candidates": several(50*k, func(name string) any { return name })}}}
	},
	"stops": func(k int) (string, obj) {
		stops := several(6*k, func(name string) any { return strings.Repeat(name, 30) })
		return completionsPath, obj{"prompt": "a", "stop": stops, "max_tokens": 8, "ignore_eos": true}
	},
}

// eachGrowing gives f a way to send each request, whose prompt is already cached unless it is unique.
func eachGrowing(t testing.TB, f func(name string, sender func(k int) (send func()))) {
	h := handlerFor(t, Config{Models: ownModel(t, engine.Config{Context: 16384}), ChatTemplate: toolTemplate}, keepAlive)
	for name, request := range growing {
		f(name, func(k int) func() {
			path, body := request(k)
			template := marshal(body)
			send := func() {
				text, w := strings.ReplaceAll(template, unique, fmt.Sprint("u", freshTexts.Add(1))), httptest.NewRecorder()
				if h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(text))); w.Code != http.StatusOK {
					t.Fatalf("%s: status %d, %s", name, w.Code, w.Body)
				}
			}
			send()
			return send
		})
	}
}

func TestMemoryGrowsInLineWithARequest(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector changes what is allocated")
	}
	allocated := func(send func()) uint64 {
		var before, after runtime.MemStats
		// Two collections empty the pools of buffers, which would favour the small request.
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&before)
		send()
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	eachGrowing(t, func(name string, sender func(int) func()) {
		usual, tenfold := allocated(sender(1)), allocated(sender(10))
		// Slices and maps grow in steps, which may fall badly.
		if t.Logf("%s: %d and %d bytes", name, usual, tenfold); tenfold > 20*usual {
			t.Errorf("ten times the %s took %d times the memory", name, tenfold/usual)
		}
	})
}

func BenchmarkGrowth(b *testing.B) {
	eachGrowing(b, func(name string, sender func(int) func()) {
		for _, k := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/%dx", name, k), func(b *testing.B) {
				b.ReportAllocs()
				for send := sender(k); b.Loop(); {
					send()
				}
			})
		}
	})
}
