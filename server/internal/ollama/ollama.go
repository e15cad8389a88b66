// Package ollama speaks Ollama's API.
package ollama

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// API holds the routes.
type API struct {
	*infer.Service
	// Build is Sluice's own version.
	Build string
}

// ErrorBody is an error in Ollama's shape, with OpenAI's code added.
func ErrorBody(e *wire.Error) any {
	return wire.Object{"error": e.Message, "code": wire.Nullable(e.Code)}
}

// Chat serves POST /api/chat.
func (a API) Chat(w http.ResponseWriter, r *http.Request) error {
	var body chatRequest
	return a.generate(w, r, &body, &body.generation, func(l *line, m message) { l.Message = &m })
}

// Generate serves POST /api/generate.
func (a API) Generate(w http.ResponseWriter, r *http.Request) error {
	var body generateRequest
	return a.generate(w, r, &body, &body.generation, func(l *line, m message) { l.Response, l.Thinking = &m.Content, m.Thinking })
}

type translator interface {
	empty() bool
	translate() (infer.Request, error)
}

// generate serves both routes. They differ in their request, and in where put places the output on a line.
func (a API) generate(w http.ResponseWriter, r *http.Request, body translator, shared *generation, put func(*line, message)) error {
	if err := wire.Decode(r, body); err != nil {
		return err
	}
	if body.empty() && slices.Contains([]string{"0", "0s"}, fmt.Sprint(shared.KeepAlive)) {
		// Models go when their memory is needed, so a request to unload one only must not load it.
		l := line{Model: shared.Model, CreatedAt: time.Now().UTC(), Done: true, DoneReason: "unload"}
		put(&l, message{Role: "assistant"})
		return wire.Reply(w, l)
	}
	if body.empty() {
		return a.load(w, r, shared.Model, put)
	}
	req, err := body.translate()
	if err != nil {
		return err
	}
	run, err := a.Start(r.Context(), req)
	if err != nil {
		return err
	}
	defer run.Close()
	reply := replier{run: run, put: put}
	if shared.Stream == nil || *shared.Stream {
		out := wire.OpenLines(w)
		return run.Stream(out, func(e infer.Event) { reply.emit(out, e) }, func(e *wire.Error) { out.Line(ErrorBody(e)) })
	}
	if err := run.Wait(); err != nil {
		return err
	}
	return wire.Reply(w, reply.whole())
}

// load answers an empty request, which is how Ollama's clients load a model ahead of use.
func (a API) load(w http.ResponseWriter, r *http.Request, name string, put func(*line, message)) error {
	model, err := a.Model(r.Context(), modelName(name))
	if err != nil {
		return err
	}
	model.Release()
	l := line{Model: model.Name, CreatedAt: time.Now().UTC(), Done: true, DoneReason: "load"}
	put(&l, message{Role: "assistant"})
	return wire.Reply(w, l)
}

// Embeddings serves POST /api/embed.
func (a API) Embeddings(w http.ResponseWriter, r *http.Request) error {
	var body infer.EmbedRequest
	if err := wire.Decode(r, &body); err != nil {
		return err
	}
	started := time.Now()
	body.Model = modelName(body.Model)
	result, err := a.Embed(r.Context(), body)
	if err != nil {
		return err
	}
	return wire.Reply(w, wire.Object{
		"model": result.Model, "embeddings": result.Vectors,
		"total_duration": time.Since(started), "prompt_eval_count": result.Stats.PromptTokens, "stats": result.Stats,
	})
}
