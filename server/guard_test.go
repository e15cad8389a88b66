package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestEveryRouteButThePublicOnesNeedsAKey(t *testing.T) {
	c := start(t, Config{APIKeys: []string{"first", "second"}})
	for _, r := range allRoutes(t) {
		path := strings.NewReplacer("*", "x", "{id}", "x").Replace(r.pattern)
		open := path == "/health" || path == "/openapi.json"
		for _, stranger := range []*client{c, c.with("Authorization", "Bearer firs"), c.with("Authorization", "first"), c.with("X-Api-Key", "first2")} {
			equal(t, "whether "+path+" is open", stranger.send(r.method, path, "{}").StatusCode != http.StatusUnauthorized, open)
		}
	}
	c.with("Authorization", "bearer first").get("/v1/models")
	c.with("Authorization", "Bearer other").with("X-Api-Key", "second").get("/v1/models")
	equal(t, "the records of refused requests", len(c.records), 0)
}

func TestKeysShareNothing(t *testing.T) {
	c := start(t, Config{APIKeys: []string{"first", "second"}})
	first, second := c.with("X-Api-Key", "first"), c.with("X-Api-Key", "second")
	body := obj{"input": fresh(100), "max_output_tokens": 1}
	response := first.post(responsesPath, body)
	second.post(responsesPath, body).want("stats.kv.cached_tokens", 0)
	first.post(responsesPath, body).want("stats.kv.cached_tokens", response.num("usage.input_tokens")-1)
	if a, b := c.record().Tenant, c.record().Tenant; a == b || strings.Contains(a, "first") {
		t.Errorf("the tenants are %q and %q", a, b)
	}

	second.expect(404, http.MethodGet, responsesPath+"/"+response.str("id"), nil)
	second.expect(400, http.MethodPost, responsesPath, body.and(obj{"previous_response_id": response.str("id")}))

	pin := "/v1/prefixes/" + first.post("/v1/prefixes", obj{"prompt": "abc"}).str("id")
	second.get("/v1/prefixes").want("data", list{})
	second.expect(404, http.MethodDelete, pin, nil)
	first.expect(200, http.MethodDelete, pin, nil)
}

// The Host header is only a claim: every request here goes to the test's own listener.
func TestHost(t *testing.T) {
	c := start(t, Config{AllowedHosts: []string{"LLM.example:443"}})
	for host, want := range map[string]int{
		"localhost:8080": 200, "LOCALHOST.": 200, "app.localhost": 200, "[::1]:8080": 200, "192.0.2.1": 200, "llm.example:8080": 200,
		"foreign.example": 403, "localhost.foreign.example": 403, "127.0.0.1.foreign.example:8080": 403,
	} {
		c.with("Host", host).expect(want, http.MethodGet, "/health", nil)
	}
	start(t, Config{AllowedHosts: []string{"*"}}).with("Host", "foreign.example").get("/health")
}

func TestOrigin(t *testing.T) {
	c := start(t, Config{APIKeys: []string{"key"}, AllowedOrigins: []string{"https://app.example/"}})
	for origin, want := range map[string]int{
		c.url: 200, "https://app.example": 200, "http://app.example": 403, "https://foreign.example": 403, "http://localhost:1": 403, "null": 403,
	} {
		resp := c.with("X-Api-Key", "key").with("Origin", origin).send(http.MethodPost, "/tokenize", "{}")
		equal(t, "the status for "+origin, resp.StatusCode, want)
		equal(t, "whether the browser may read it", resp.Header.Get("Access-Control-Allow-Origin") == origin, want == 200)
	}
	preflight := c.with("Origin", "https://app.example").with("Access-Control-Request-Headers", "authorization").send(http.MethodOptions, chatPath, nil)
	equal(t, "the preflight's status", preflight.StatusCode, http.StatusNoContent)
	equal(t, "the allowed headers", preflight.Header.Get("Access-Control-Allow-Headers"), "authorization")
	c.with("Origin", "https://foreign.example").expect(403, http.MethodOptions, chatPath, nil)
}

func TestDashboardDataNeedsAKey(t *testing.T) {
	c := start(t, Config{APIKeys: []string{"key"}, Dashboard: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/dashboard/api/bug" {
			panic("on purpose")
		}
		fmt.Fprint(w, r.URL.Path, " ", Tenant(r.Context()) != "")
	})})
	equal(t, "the page", c.text(200, http.MethodGet, "/", nil), "/ false")
	equal(t, "an asset", c.text(200, http.MethodGet, "/dashboard/assets/a.js", nil), "/dashboard/assets/a.js false")
	c.expect(401, http.MethodGet, "/dashboard/api/state", nil)
	c.expect(404, http.MethodGet, "/dashboard/assets/../api/state", nil)
	c.expect(404, http.MethodGet, "/dashboard/assets/%2e%2e%2fapi/state", nil)
	c = c.with("X-Api-Key", "key")
	c.expect(500, http.MethodGet, "/dashboard/api/bug", nil).want("error.type", "server_error")
	equal(t, "the data", c.text(200, http.MethodGet, "/dashboard/api/state", nil), "/dashboard/api/state true")
	start(t, Config{}).text(200, http.MethodHead, "/", nil)
}

func TestNewRefusesABadConfig(t *testing.T) {
	for want, c := range map[string]Config{
		"API key is empty": {APIKeys: []string{" "}},
		"needs a scheme":   {AllowedOrigins: []string{"app.example"}},
		"bare name":        {AllowedHosts: []string{"http://llm.example"}},
		"nonsense":         {ToolFormat: "nonsense"},
		"template":         {ChatTemplate: "{% if %}"},
	} {
		c.Models = &oneModel{engine: shared}
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one with %q", err, want)
		}
	}
}
