package server

import (
	"encoding/base64"
	"encoding/binary"
	"math"
	"net/http"
	"testing"
)

const completionsPath = "/v1/completions"

func TestPromptForms(t *testing.T) {
	c := start(t, Config{})
	greedy := obj{"temperature": 0, "max_tokens": 6, "ignore_eos": true, "cache_prompt": false}
	tokens := c.post("/tokenize", obj{"content": "<|im_start|>abc"}).at("tokens").value
	want := c.post(completionsPath, greedy.and(obj{"prompt": "<|im_start|>abc"}))
	want.want("object", "text_completion", "usage.prompt_tokens", 4, "usage.completion_tokens", 6, "choices.0.finish_reason", "length")
	for _, prompt := range []any{tokens, list{tokens}, list{"<|im_start|>abc"}} {
		c.post(completionsPath, greedy.and(obj{"prompt": prompt})).want("choices", want.at("choices").value)
	}
	c.post(completionsPath, obj{"prompt": "a", "ignore_eos": true}).want("usage.completion_tokens", 16)
}

func TestPromptArraysAndNForkOnePrefill(t *testing.T) {
	c := start(t, Config{})
	trunk := fresh(300)
	body := says("!").and(obj{"prompt": list{trunk + "A", trunk + "B"}, "n": 2, "echo": true})
	reply := c.post(completionsPath, body)
	if computed := reply.num("stats.kv.computed_tokens"); computed > 330 {
		t.Errorf("%v tokens were computed for a trunk of 300", computed)
	}
	streamed := map[float64]string{}
	for _, chunk := range c.stream(completionsPath, body) {
		streamed[chunk.num("choices.0.index")] += chunk.str("choices.0.text")
	}
	for i, tail := range []string{"A!", "A!", "B!", "B!"} {
		reply.each("choices")[i].want("index", i, "text", trunk+tail, "finish_reason", "stop")
		equal(t, "a streamed choice", streamed[float64(i)], trunk+tail)
	}
}

func TestSamplingFieldsTakeEffect(t *testing.T) {
	c := start(t, Config{})
	text := func(fields obj) string {
		base := obj{"prompt": "abc", "max_tokens": 24, "ignore_eos": true, "cache_prompt": false, "temperature": 5, "seed": 1}
		return c.post(completionsPath, base.and(fields)).str("choices.0.text")
	}
	greedy, seeded := text(obj{"temperature": 0}), text(obj{})
	equal(t, "the text with the same seed", text(obj{}), seeded)
	if seeded == greedy || seeded == text(obj{"seed": 2}) {
		t.Error("temperature or seed changes nothing")
	}
	for _, narrow := range []obj{{"top_k": 1}, {"top_p": 0}, {"top_p": 1e-6}, {"min_p": 1}} {
		equal(t, "the text with "+marshal(narrow), text(narrow), greedy)
	}
	biased := obj{"temperature": 0, "logit_bias": obj{"120": 100, "121": 90}}
	stuck := text(biased)
	equal(t, "the biased text", stuck, "xxxxxxxxxxxxxxxxxxxxxxxx")
	for _, penalty := range []obj{{"repeat_penalty": 100}, {"repetition_penalty": 100}} {
		if text(obj{"temperature": 0}.and(penalty)) == greedy && text(biased.and(penalty)) == stuck {
			t.Errorf("%v changes nothing", penalty)
		}
	}
	equal(t, "the text with a window of 0", text(obj{"temperature": 0, "repeat_penalty": 100, "repeat_last_n": 0}), greedy)
	inOrder(t, text(biased.and(obj{"frequency_penalty": 2})), "x", "y")
	if text(obj{"temperature": 0, "presence_penalty": -2}) == text(obj{"temperature": 0, "presence_penalty": 2}) {
		t.Error("presence_penalty changes nothing")
	}
}

func TestCompletionLogprobs(t *testing.T) {
	reply := start(t, Config{}).post(completionsPath, says("xéy").and(obj{"prompt": "a", "logprobs": 3}))
	reply.want("choices.0.logprobs.tokens", list{"x", `bytes:\xc3`, `bytes:\xa9`, "y", ""}, "choices.0.logprobs.text_offset", list{0, 1, 2, 2, 3})
	equal(t, "the number of alternatives", len(reply.at("choices.0.logprobs.top_logprobs.0").fields()), 3)
}

func TestReturnProgress(t *testing.T) {
	c := start(t, Config{})
	body := obj{"prompt": fresh(1200), "max_tokens": 1}
	var reports []doc
	for _, chunk := range c.stream(completionsPath, body.and(obj{"return_progress": true})) {
		if chunk.has("prompt_progress") {
			reports = append(reports, chunk.at("prompt_progress"))
		}
	}
	total := c.record().PromptTokens
	last(reports).want("total", total, "processed", total)
	for _, chunk := range c.stream(completionsPath, body) {
		chunk.want("prompt_progress", nil)
	}
}

func TestScoreAgreesWithGeneration(t *testing.T) {
	c := start(t, Config{})
	reply := c.post("/v1/score", obj{"context": "xyz", "questions": list{
		obj{"prompt": "?", "candidates": list{"JK", "Q", list{74, 75}}},
		obj{"candidates": list{"Q"}},
	}})
	generated := c.post(completionsPath, says("JK").and(obj{"prompt": "xyz?", "logprobs": 0})).at("choices.0.logprobs.token_logprobs")
	result := reply.at("results.0")
	near(t, "the score", result.num("logprobs.0"), generated.num("0")+generated.num("1"), 0.2)
	near(t, "the score of the same tokens", result.num("logprobs.2"), result.num("logprobs.0"), 0.2)
	near(t, "the probabilities' sum", result.num("probabilities.0")+result.num("probabilities.1")+result.num("probabilities.2"), 1, 1e-9)
	for _, p := range result.each("probabilities") {
		if p.value.(float64) > result.each("probabilities")[int(result.num("best"))].value.(float64) {
			t.Errorf("best is not the likeliest in %v", result.value)
		}
	}
	reply.want("results.1.probabilities", list{1}, "results.1.best", 0)

	questions := list{obj{"prompt": "", "candidates": list{"a", "b"}}}
	prompt := c.post("/apply-template", obj{"messages": user("Hi")}).str("prompt")
	c.post("/v1/score", obj{"messages": user("Hi"), "questions": questions, "cache_prompt": false}).
		want("results", c.post("/v1/score", obj{"context": prompt, "questions": questions, "cache_prompt": false}).at("results").value)
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > tolerance {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestPinnedPrefixes(t *testing.T) {
	c := start(t, Config{})
	system := obj{"role": "system", "content": fresh(100)}
	pinned := c.post("/v1/prefixes", obj{"messages": list{system}})
	id := pinned.str("id")
	c.get("/v1/prefixes").want("data.0.id", id, "data.0.model", modelName, "data.0.tokens", pinned.num("usage.prompt_tokens"))
	c.post(chatPath, obj{"messages": list{system, user("Hi")[0]}, "max_tokens": 1}).want("stats.kv.cached_tokens", pinned.num("tokens"))
	c.expect(200, http.MethodDelete, "/v1/prefixes/"+id, nil).want("deleted", true)
	c.expect(404, http.MethodDelete, "/v1/prefixes/"+id, nil).want("error.code", "prefix_not_found")
	c.get("/v1/prefixes").want("data", list{})
}

func TestEmbeddings(t *testing.T) {
	c := start(t, Config{})
	body := obj{"input": list{"one", "two"}, "dimensions": 8, "cache_prompt": false}
	floats := c.post("/v1/embeddings", body)
	packed, err := base64.StdEncoding.DecodeString(c.post("/v1/embeddings", body.and(obj{"encoding_format": "base64"})).str("data.1.embedding"))
	if err != nil || len(packed) != 8*4 {
		t.Fatalf("%d bytes, %v", len(packed), err)
	}
	squares := 0.0
	for i, x := range floats.each("data.1.embedding") {
		near(t, "a packed value", float64(math.Float32frombits(binary.LittleEndian.Uint32(packed[4*i:]))), x.value.(float64), 1e-6)
		squares += x.value.(float64) * x.value.(float64)
	}
	near(t, "the squared length", squares, 1, 1e-5)
	if floats.num("data.0.embedding.0") == floats.num("data.1.embedding.0") {
		t.Error("two texts have one vector")
	}
	c.post("/api/embed", body).want("embeddings.1", floats.at("data.1.embedding").value)
	equal(t, "the full width", len(c.post("/v1/embeddings", obj{"input": "one"}).each("data.0.embedding")), shared.Info().Embedding)
}

func TestTokenizerRoutes(t *testing.T) {
	c := start(t, Config{})
	const text = "é<|im_end|>\x00"
	reply := c.post("/tokenize", obj{"content": text})
	reply.want("count", 4)
	c.post("/detokenize", obj{"tokens": reply.at("tokens").value}).want("content", text)
	c.post("/tokenize", obj{"prompt": "é!", "with_pieces": true}).want("tokens.0", obj{"id": 195, "piece": list{195}}, "tokens.2.piece", "!")
	c.post("/tokenize", obj{"content": "<|im_end|>", "parse_special": false}).want("tokens.0", '<')
	c.post("/tokenize", obj{}).want("tokens", list{})
}

func TestModelRoutes(t *testing.T) {
	c := start(t, Config{Version: "1.2.3"})
	c.get("/health").want("status", "ok", "version", "1.2.3")
	c.get("/v1/models").want("object", "list", "data.0.id", modelName, "data.0.context_length", testContext)
	c.get("/v1/models/test/tiny").want("id", modelName)
	c.get("/v1/models/test%2Ftiny").want("id", modelName)
	for _, reply := range []doc{
		c.expect(404, http.MethodGet, "/v1/models/missing", nil),
		c.expect(404, http.MethodPost, chatPath, obj{"model": "missing", "messages": user("Hi")}),
	} {
		reply.want("error.code", "model_not_found")
		inOrder(t, reply.str("error.message"), `"missing"`, modelName)
	}
}
