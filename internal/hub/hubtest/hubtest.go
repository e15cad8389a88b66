// Package hubtest runs a hub on loopback for tests.
package hubtest

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	commit = "0123456789abcdef0123456789abcdef01234567"
	// pageSize is small so that most listings take several pages.
	pageSize = 3
)

// Hub serves the routes of the Hugging Face hub that Sluice uses.
type Hub struct {
	URL string
	// Requests counts all requests, and Sent the bytes of files.
	Requests, Sent atomic.Int64

	mu        sync.Mutex
	repos     map[string]map[string][]byte
	intercept Interceptor
}

// Interceptor answers a request for a file in the hub's place.
type Interceptor func(w http.ResponseWriter, r *http.Request, content []byte)

// New starts a hub that stops after the test.
func New(t testing.TB) *Hub {
	h := &Hub{repos: map[string]map[string][]byte{}}
	api, files := http.NewServeMux(), http.NewServeMux()
	api.HandleFunc("/api/models/{owner}/{repo}/revision/main", h.withRepo(serveRevision))
	api.HandleFunc("/api/models/{owner}/{repo}/tree/"+commit, h.withRepo(serveTree))
	files.HandleFunc("/{owner}/{repo}/resolve/"+commit+"/{path...}", h.withRepo(h.serveFile))
	api.Handle("/", files)
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	h.URL = server.URL
	return h
}

// Put adds or replaces a repository.
func (h *Hub) Put(repo string, files map[string][]byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.repos[repo] = files
}

// Intercept routes the requests for files through f, or with nil serves them normally again.
func (h *Hub) Intercept(f Interceptor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = f
}

// Serve answers as the hub does, ranges included.
func Serve(w http.ResponseWriter, r *http.Request, content []byte) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

type repoHandler func(w http.ResponseWriter, r *http.Request, name string, files map[string][]byte)

func (h *Hub) withRepo(serve repoHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h.Requests.Add(1)
		h.mu.Lock()
		repos := maps.Clone(h.repos)
		h.mu.Unlock()
		for name, files := range repos {
			if strings.EqualFold(name, r.PathValue("owner")+"/"+r.PathValue("repo")) {
				serve(w, r, name, files)
				return
			}
		}
		http.Error(w, "Invalid username or password.", http.StatusUnauthorized)
	}
}

func serveRevision(w http.ResponseWriter, _ *http.Request, name string, _ map[string][]byte) {
	_ = json.NewEncoder(w).Encode(map[string]string{"id": name, "sha": commit})
}

func serveTree(w http.ResponseWriter, r *http.Request, _ string, files map[string][]byte) {
	start, _ := strconv.Atoi(r.FormValue("cursor"))
	paths := slices.Sorted(maps.Keys(files))[start:]
	if len(paths) > pageSize {
		paths = paths[:pageSize]
		w.Header().Set("Link", fmt.Sprintf(`<http://%s%s?cursor=%d>; rel="next"`, r.Host, r.URL.Path, start+pageSize))
	}
	entries := []map[string]any{{"type": "directory", "path": "folder"}}
	for _, path := range paths {
		content := files[path]
		blob := sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))
		entry := map[string]any{"type": "file", "path": path, "size": len(content), "oid": fmt.Sprintf("%x", blob)}
		if !strings.HasSuffix(path, ".json") {
			entry["oid"], entry["lfs"] = commit, map[string]string{"oid": fmt.Sprintf("%x", sha256.Sum256(content))}
		}
		entries = append(entries, entry)
	}
	_ = json.NewEncoder(w).Encode(entries)
}

func (h *Hub) serveFile(w http.ResponseWriter, r *http.Request, _ string, files map[string][]byte) {
	h.mu.Lock()
	serve := h.intercept
	h.mu.Unlock()
	if serve == nil {
		serve = Serve
	}
	if content, found := files[r.PathValue("path")]; found {
		serve(counter{w, &h.Sent}, r, content)
	} else {
		http.NotFound(w, r)
	}
}

type counter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (c counter) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.ResponseWriter.Write(p)
}

// Unwrap lets http.ResponseController flush.
func (c counter) Unwrap() http.ResponseWriter { return c.ResponseWriter }
