package openai

import (
	"net/http"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// Models serves GET /v1/models.
func (a API) Models(w http.ResponseWriter, _ *http.Request) error {
	data := []wire.Object{}
	for _, listing := range a.List() {
		data = append(data, a.describe(listing))
	}
	return wire.Reply(w, wire.Object{"object": "list", "data": data, "has_more": false})
}

// OneModel serves GET /v1/models/{model}. It loads nothing.
func (a API) OneModel(w http.ResponseWriter, r *http.Request) error {
	name := wire.PathValue(r, "*")
	for _, listing := range a.List() {
		if listing.Name == name {
			return wire.Reply(w, a.describe(listing))
		}
	}
	return a.UnknownModel(name)
}

// describe has the fields of both OpenAI and Anthropic, whose clients share these routes.
func (a API) describe(m infer.Listing) wire.Object {
	model := wire.Object{
		"id": m.Name, "object": "model", "created": max(m.Modified.Unix(), 0), "owned_by": "sluice",
		"type": "model", "display_name": m.Name, "created_at": m.Modified.UTC(),
	}
	if e := a.Loaded()[m.Name]; e != nil {
		model["context_length"] = e.Info().Context
	}
	return model
}
