package server

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func allRoutes(t testing.TB) []route {
	t.Helper()
	return (&server{metrics: newMetrics(Config{Models: &oneModel{engine: shared}})}).routes()
}

func TestOpenAPIDescribesExactlyTheRoutes(t *testing.T) {
	var documented, served []string
	for path, item := range start(t, Config{}).get("/openapi.json").at("paths").fields() {
		for method := range item.(map[string]any) {
			if method != "parameters" {
				documented = append(documented, strings.ToUpper(method)+" "+path)
			}
		}
	}
	for _, r := range allRoutes(t) {
		served = append(served, r.method+" "+strings.Replace(r.pattern, "*", "{model}", 1))
	}
	slices.Sort(documented)
	slices.Sort(served)
	equal(t, "the documented routes", strings.Join(documented, "\n"), strings.Join(served, "\n"))
}

func TestOpenAPIExamplesWorkAndRepliesCarryTheDocumentedStats(t *testing.T) {
	c := start(t, Config{APIKeys: []string{"examples"}}).with("X-Api-Key", "examples")
	api := c.get("/openapi.json")
	names := func(d doc) string { return strings.Join(slices.Sorted(maps.Keys(d.fields())), " ") }
	for _, r := range allRoutes(t) {
		if r.method != http.MethodPost {
			continue
		}
		reply := c.post(r.pattern, api.at("paths."+r.pattern+".post.requestBody.content.application/json.example").value)
		if r.class == inference {
			schemas := api.at("components.schemas")
			equal(t, r.pattern+" stats", names(reply.at("stats")), names(schemas.at("Stats.properties")))
			equal(t, r.pattern+" stats.kv", names(reply.at("stats.kv")), names(schemas.at("Stats.properties.kv.properties")))
			equal(t, r.pattern+" stats.experts", names(reply.at("stats.experts.decode")), names(schemas.at("ExpertCounts.properties")))
		}
	}
	for _, rest := range strings.Split(marshal(api.value), `"$ref":"#/`)[1:] {
		target, _, _ := strings.Cut(rest, `"`)
		equal(t, "whether "+target+" exists", api.has(strings.ReplaceAll(target, "/", ".")), true)
	}
}
