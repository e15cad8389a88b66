// Package responses speaks OpenAI's Responses API.
package responses

import (
	"net/http"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// API holds the routes, and the responses that later requests may build on.
type API struct {
	service *infer.Service
	store   *store
}

// New returns an API with an empty store.
func New(service *infer.Service) API { return API{service, newStore(storeBytes)} }

// Create serves POST /v1/responses.
func (a API) Create(w http.ResponseWriter, r *http.Request) error {
	shelf := a.shelf(r)
	t := turn{id: wire.NewID(idPrefix), shelf: shelf}
	run, err := a.service.Begin(r, &t.request, t.translate)
	if err != nil {
		return err
	}
	defer run.Close()
	t.run = run
	if t.Stream {
		s := openStream(w, &t)
		return run.Stream(s.out, s.emit, s.fail)
	}
	if err := run.Wait(); err != nil {
		return err
	}
	response, err := t.finish()
	if err != nil {
		return err
	}
	return wire.Reply(w, response)
}

// Get serves GET /v1/responses/{id}.
func (a API) Get(w http.ResponseWriter, r *http.Request) error {
	id := wire.PathValue(r, "id")
	stored, ok := a.shelf(r).get(id)
	if !ok {
		return notStored(id)
	}
	return wire.Reply(w, stored.response)
}

// Delete serves DELETE /v1/responses/{id}.
func (a API) Delete(w http.ResponseWriter, r *http.Request) error {
	id := wire.PathValue(r, "id")
	if !a.shelf(r).remove(id) {
		return notStored(id)
	}
	return wire.Reply(w, wire.Object{"id": id, "object": "response", "deleted": true})
}

func (a API) shelf(r *http.Request) *shelf { return a.store.of(infer.CallOf(r.Context()).Tenant) }

func notStored(id string) *wire.Error {
	return wire.Errorf(http.StatusNotFound, "response_not_found",
		"the response %.80q is not stored: only recent ones are kept, in memory; send the whole conversation as input", id)
}
