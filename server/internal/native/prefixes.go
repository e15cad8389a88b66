package native

import (
	"cmp"
	"net/http"
	"slices"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/openai"
	"sluice/server/internal/wire"
)

type prefix struct {
	engine.Prefix
	Object string        `json:"object"`
	Model  string        `json:"model"`
	Usage  *openai.Usage `json:"usage,omitempty"`
	Stats  *engine.Stats `json:"stats,omitempty"`
}

// Pin serves POST /v1/prefixes.
func (a API) Pin(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		named
		openai.Chat
		Prompt  *infer.Input `json:"prompt"`
		Context *infer.Input `json:"context"` // the name that /v1/score uses
	}
	model, err := a.open(r, &body)
	if err != nil {
		return err
	}
	defer model.Release()
	// More messages will follow a prefix, so by default it opens no reply.
	body.AddGenerationPrompt = cmp.Or(body.AddGenerationPrompt, new(false))
	prompt, err := trunk(r.Context(), model, "prompt", cmp.Or(body.Prompt, body.Context), &body.Chat)
	if err != nil {
		return err
	}
	call := infer.CallOf(r.Context())
	pinned, stats, err := model.Pin(r.Context(), call.Tenant, prompt)
	call.Stats = &stats
	if err != nil {
		return err
	}
	return wire.Reply(w, prefix{Prefix: pinned, Object: "prefix", Model: model.Name, Usage: openai.NewUsage(stats), Stats: &stats})
}

// Pins serves GET /v1/prefixes.
func (a API) Pins(w http.ResponseWriter, r *http.Request) error {
	data := []prefix{}
	for name, e := range a.Loaded() {
		for _, pinned := range e.Pins(infer.CallOf(r.Context()).Tenant) {
			data = append(data, prefix{Prefix: pinned, Object: "prefix", Model: name})
		}
	}
	slices.SortFunc(data, func(a, b prefix) int { return cmp.Or(cmp.Compare(a.Created, b.Created), cmp.Compare(a.ID, b.ID)) })
	return wire.Reply(w, wire.Object{"object": "list", "data": data})
}

// Unpin serves DELETE /v1/prefixes/{id}.
func (a API) Unpin(w http.ResponseWriter, r *http.Request) error {
	id := wire.PathValue(r, "id")
	for _, e := range a.Loaded() {
		if e.Unpin(infer.CallOf(r.Context()).Tenant, id) {
			return wire.Reply(w, wire.Object{"id": id, "object": "prefix", "deleted": true})
		}
	}
	return wire.Errorf(http.StatusNotFound, "prefix_not_found", "no prefix %q is pinned; GET /v1/prefixes lists those that are", id)
}
