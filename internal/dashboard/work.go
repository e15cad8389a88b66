package dashboard

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"sluice/engine"
	"sluice/kvcache"
	"sluice/server"
)

const (
	// requestsKept is for each API key, so that a busy one does not push out another's.
	requestsKept = 30
	// branchesShown bounds the cost of a large tree, to the server and to the page.
	branchesShown = 100
)

// work is the part of the page that belongs to the caller's API key.
type work struct {
	// Requests are those that finished last, the latest first.
	Requests []server.Record `json:"requests"`
	// Prefixes lists the tree depth first, but for the last Omitted branches.
	Prefixes []branch `json:"prefixes"`
	Omitted  int      `json:"omitted"`
}

type branch struct {
	Depth  int `json:"depth"`
	Start  int `json:"start"`
	Length int `json:"length"`
	// Text is that of the first few tokens.
	Text      string `json:"text"`
	Sequences int    `json:"sequences"`
	Held      bool   `json:"held"`
}

func (d *Dashboard) serveWork(w http.ResponseWriter, r *http.Request) {
	tenant := server.Tenant(r.Context())
	out := work{Requests: d.recent.of(tenant), Prefixes: []branch{}}
	if _, e := choose(d.models.Loaded(), r.URL.Query().Get("model")); e != nil {
		out.addBranches(e.Outline(tenant), 0, e.Vocab())
	}
	serveJSON(w, out)
}

func (w *work) addBranches(branches []kvcache.Branch, depth int, vocab *engine.Vocab) {
	// In the order of their tokens, rows keep their places as the tree changes.
	slices.SortFunc(branches, func(a, b kvcache.Branch) int { return slices.Compare(a.Head, b.Head) })
	for _, b := range branches {
		if len(w.Prefixes) < branchesShown {
			w.Prefixes = append(w.Prefixes, branch{depth, b.Start, b.Length, spell(b.Head, vocab), b.Sequences, b.Held})
		} else {
			w.Omitted++
		}
		w.addBranches(b.Children, depth+1, vocab)
	}
}

// spell leaves out the parts of characters that a branch may start or end with.
func spell(tokens []kvcache.Token, vocab *engine.Vocab) string {
	var text strings.Builder
	for _, t := range tokens {
		text.WriteString(vocab.Piece(t))
	}
	return strings.ToValidUTF8(text.String(), "")
}

// recent keeps each tenant's last requests, the latest first.
type recent struct {
	mu       sync.Mutex
	byTenant map[string][]server.Record
}

func (r *recent) add(record server.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byTenant == nil {
		r.byTenant = map[string][]server.Record{}
	}
	kept := r.byTenant[record.Tenant]
	r.byTenant[record.Tenant] = slices.Insert(kept[:min(len(kept), requestsKept-1)], 0, record)
}

func (r *recent) of(tenant string) []server.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]server.Record{}, r.byTenant[tenant]...)
}
