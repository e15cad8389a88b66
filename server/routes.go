package server

import (
	"fmt"
	"net/http"
	"path"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"sluice/server/internal/anthropic"
	"sluice/server/internal/native"
	"sluice/server/internal/ollama"
	"sluice/server/internal/openai"
	"sluice/server/internal/responses"
	"sluice/server/internal/wire"
)

// handler answers a request, or returns the error to answer it with.
type handler func(http.ResponseWriter, *http.Request) error

// class says how a route is guarded and reported.
type class int

const (
	public    class = iota // needs no key
	keyed                  // needs a key, if any are set
	inference              // is keyed, and runs the model: logged with its stats
)

type route struct {
	method, pattern string
	class           class
	handle          handler
}

// routes lists the API. A test holds openapi.json to it.
func (s *server) routes() []route {
	const get, post, del = http.MethodGet, http.MethodPost, http.MethodDelete
	open, own := openai.API{Service: s.service}, native.API{Service: s.service}
	stateful, claude := responses.New(s.service), anthropic.API{Service: s.service}
	local := ollama.API{Service: s.service, Build: s.Version}
	return []route{
		{get, "/health", public, s.health},
		{get, "/openapi.json", public, serveOpenAPI},
		{get, "/metrics", keyed, plain(s.metrics.handler())},

		{get, "/v1/models", keyed, open.Models},
		{get, "/v1/models/*", keyed, open.OneModel},
		{post, "/v1/chat/completions", inference, open.ChatCompletions},
		{post, "/v1/completions", inference, open.Completions},
		{post, "/v1/embeddings", inference, open.Embeddings},
		{post, "/v1/responses", inference, stateful.Create},
		{get, "/v1/responses/{id}", keyed, stateful.Get},
		{del, "/v1/responses/{id}", keyed, stateful.Delete},

		{post, "/v1/messages", inference, claude.Messages},
		{post, "/v1/messages/count_tokens", keyed, claude.CountTokens},

		{post, "/api/chat", inference, local.Chat},
		{post, "/api/generate", inference, local.Generate},
		{post, "/api/embed", inference, local.Embeddings},
		{get, "/api/tags", keyed, local.Tags},
		{post, "/api/show", keyed, local.Show},
		{get, "/api/ps", keyed, local.Running},
		{get, "/api/version", keyed, local.Version},

		{post, "/v1/score", inference, own.Score},
		{post, "/v1/prefixes", inference, own.Pin},
		{get, "/v1/prefixes", keyed, own.Pins},
		{del, "/v1/prefixes/{id}", keyed, own.Unpin},
		{post, "/tokenize", keyed, own.Tokenize},
		{post, "/detokenize", keyed, own.Detokenize},
		{post, "/apply-template", keyed, own.ApplyTemplate},
	}
}

// pages lists what is served to browsers.
func (s *server) pages() []route {
	if s.Dashboard == nil {
		return []route{{http.MethodGet, "/", public, banner}}
	}
	dashboard := func(w http.ResponseWriter, r *http.Request) error {
		if path.Clean(r.URL.Path) != r.URL.Path { // or assets/../api would need no key
			return wire.Errorf(http.StatusNotFound, "unknown_route", "there is no route %.200q", r.URL.Path)
		}
		return plain(s.Dashboard)(w, r)
	}
	return []route{
		{http.MethodGet, "/", public, dashboard},
		{http.MethodGet, "/dashboard/assets/*", public, dashboard},
		{http.MethodGet, "/dashboard/api/*", keyed, dashboard},
	}
}

func (s *server) router() http.Handler {
	mux := chi.NewRouter()
	mux.Use(middleware.GetHead)
	for _, r := range append(s.routes(), s.pages()...) {
		mux.Method(r.method, r.pattern, s.endpoint(r))
	}
	unmatched := s.endpoint(route{pattern: "unmatched", class: public, handle: noRoute(mux)})
	mux.NotFound(unmatched)
	mux.MethodNotAllowed(unmatched)
	return mux
}

// noRoute answers a browser's preflight, a wrong method or a wrong path.
func noRoute(mux *chi.Mux) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var allowed []string
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			if mux.Match(chi.NewRouteContext(), method, r.URL.Path) {
				allowed = append(allowed, method)
			}
		}
		if allowed == nil {
			return wire.Errorf(http.StatusNotFound, "unknown_route", "there is no route %.200q; %s", r.URL.Path, routeHint(mux, r))
		}
		methods := strings.Join(allowed, ", ")
		w.Header().Set("Allow", methods)
		if r.Method == http.MethodOptions {
			w.WriteHeader(http.StatusNoContent)
			return nil
		}
		return wire.Errorf(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes %s, not %s", r.URL.Path, methods, r.Method)
	}
}

// routeHint recognizes a base URL with one /v1 too few or too many.
func routeHint(mux *chi.Mux, r *http.Request) string {
	for _, near := range []string{"/v1" + r.URL.Path, strings.TrimPrefix(r.URL.Path, "/v1")} {
		if near != "" && mux.Match(chi.NewRouteContext(), r.Method, near) {
			return fmt.Sprintf("did you mean %s? Check the client's base URL", near)
		}
	}
	return "/openapi.json lists the routes"
}

// errorBody shapes an error for the dialect that a path belongs to.
func errorBody(urlPath string, e *wire.Error) any {
	switch {
	case strings.HasPrefix(urlPath, "/v1/messages"):
		return anthropic.ErrorBody(e)
	case strings.HasPrefix(urlPath, "/api/"):
		return ollama.ErrorBody(e)
	default:
		return openai.ErrorBody(e)
	}
}

func plain(h http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		h.ServeHTTP(w, r)
		return nil
	}
}

func (s *server) health(w http.ResponseWriter, _ *http.Request) error {
	return wire.Reply(w, wire.Object{"status": "ok", "version": s.Version})
}

func banner(w http.ResponseWriter, _ *http.Request) error {
	_, err := fmt.Fprintln(w, "Sluice is running. /openapi.json lists its routes.")
	return err
}
