// Package server is Sluice's HTTP API: the dialects of OpenAI, Anthropic and Ollama, and its own routes.
package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"sluice/engine"
	"sluice/server/internal/infer"
	"sluice/server/internal/wire"
)

// keepAlive is how often a silent stream is looked at, so none stays silent for twice as long.
const keepAlive = 5 * time.Second

// Config describes a server. Only Models is required.
type Config struct {
	Models Models
	// APIKeys, if any, are required of clients. Each has its own prefixes and stored responses.
	APIKeys []string
	// AllowedOrigins are the web origins, besides the server's own, that may call it. "*" allows all.
	AllowedOrigins []string
	// AllowedHosts are the names, besides IP addresses and this machine's own, that clients may
	// reach it by. "*" allows all.
	AllowedHosts []string
	// ChatTemplate (Jinja source) and ToolFormat override those of every model.
	ChatTemplate, ToolFormat string
	Version                  string
	Log                      *slog.Logger
	// Dashboard gets / and /dashboard/assets/* without a key, and /dashboard/api/* with one.
	Dashboard http.Handler
	// OnRequest is called once per finished inference request, from that request's goroutine.
	OnRequest func(Record)
}

// Models is the set of models behind a server. Its methods must be safe for concurrent use.
type Models interface {
	// Acquire returns the engine for a name that a client sent, loading it if need be.
	// The engine stays open until release is called.
	Acquire(ctx context.Context, name string) (e *engine.Engine, resolved string, release func(), err error)
	// Describe is like Acquire, but loads nothing.
	Describe(name string) (info engine.Info, resolved string, err error)
	// List returns every model that can be served.
	List() []Model
	// Loaded returns the open engines by resolved name. They may close at any time.
	Loaded() map[string]*engine.Engine
}

// Model is a model that can be served.
type Model struct {
	Name     string
	Bytes    int64
	Modified time.Time
}

// ErrUnknownModel is for Acquire to return. It becomes a 404 that lists the known models.
var ErrUnknownModel = infer.ErrUnknownModel

// Record describes a finished inference request. It holds none of its text.
type Record struct {
	// Time is when the request arrived.
	Time       time.Time `json:"time"`
	DurationMS float64   `json:"duration_ms"`
	Route      string    `json:"route"`
	Model      string    `json:"model"`
	Tenant     string    `json:"-"`
	// Status is that of the error if a stream failed after its 200, and 499 if the client hung up.
	Status           int `json:"status"`
	PromptTokens     int `json:"prompt_tokens"`
	CachedTokens     int `json:"cached_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	// Finish is "stop", "length" or "tool_calls", or empty if no reply was generated to its end.
	Finish string       `json:"finish_reason"`
	Stats  engine.Stats `json:"stats"`
}

// Tenant names the API key that a request came with, without revealing it. It is "" if no keys are set.
func Tenant(ctx context.Context) string { return infer.CallOf(ctx).Tenant }

type server struct {
	Config
	service *infer.Service
	guard   *guard
	metrics *metrics
	bodies  wire.Budget
}

// New returns the handler of every route.
func New(c Config) (http.Handler, error) { return newHandler(c, keepAlive) }

func newHandler(c Config, keepAlive time.Duration) (http.Handler, error) {
	if c.Models == nil {
		return nil, errors.New("server: Config.Models is nil")
	}
	c.Log = cmp.Or(c.Log, slog.Default())
	guard, err := newGuard(c)
	if err != nil {
		return nil, err
	}
	service, err := infer.New(infer.Config{
		Acquire: c.Models.Acquire, Describe: c.Models.Describe, Loaded: c.Models.Loaded, List: listings(c.Models),
		ChatTemplate: c.ChatTemplate, ToolFormat: c.ToolFormat, KeepAlive: keepAlive,
	})
	if err != nil {
		return nil, err
	}
	s := &server{Config: c, service: service, guard: guard, metrics: newMetrics(c)}
	return s.router(), nil
}

func listings(models Models) func() []infer.Listing {
	return func() (out []infer.Listing) {
		for _, model := range models.List() {
			out = append(out, infer.Listing(model))
		}
		return out
	}
}
