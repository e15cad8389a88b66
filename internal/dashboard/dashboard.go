// Package dashboard is the page at the server's root, and the data that it polls.
package dashboard

import (
	"embed"
	"encoding/json"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"time"

	"sluice/engine"
	"sluice/server"
)

//go:embed index.html assets
var files embed.FS

// policy allows the page its own files and server only. Without a trusted-types policy, the browser
// refuses to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Dashboard is the handler for server.Config.Dashboard. It has no goroutine: unwatched, it does nothing.
type Dashboard struct {
	models   server.Models
	routes   *http.ServeMux
	watchers watchers
	recent   recent
}

// New makes the dashboard of a server's models.
func New(models server.Models) *Dashboard {
	started := time.Now()
	d := &Dashboard{models: models, routes: http.NewServeMux()}
	d.watchers.clock = func() int64 { return 1 + time.Since(started).Milliseconds() }
	d.routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "index.html") })
	d.routes.HandleFunc("GET /dashboard/assets/{name}", func(w http.ResponseWriter, r *http.Request) {
		serveFile(w, r, "assets/"+r.PathValue("name"))
	})
	d.routes.HandleFunc("GET /dashboard/api/sample", d.serveSample)
	d.routes.HandleFunc("GET /dashboard/api/work", d.serveWork)
	return d
}

// Record is for server.Config.OnRequest.
func (d *Dashboard) Record(r server.Record) { d.recent.add(r) }

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	d.routes.ServeHTTP(w, r)
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	if info, err := fs.Stat(files, name); err != nil || info.IsDir() {
		http.NotFound(w, r)
		return
	}
	http.ServeFileFS(w, r, files, name)
}

func serveJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // it fails only if the page has gone
}

// choose returns the model that the page asks for or, if that is not loaded, the first that is.
// It never loads one, and the engine is nil if there is none.
func choose(loaded map[string]*engine.Engine, name string) (string, *engine.Engine) {
	if loaded[name] == nil && len(loaded) > 0 {
		name = slices.Min(slices.Collect(maps.Keys(loaded)))
	}
	return name, loaded[name]
}
