package responses

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"sluice/server/internal/wire"
)

// What one API key may keep. The least recently used response goes first.
const (
	storeBytes     = 32 << 20
	storeResponses = 1024
	itemOverhead   = 256 // about what an item takes besides its text
)

// stored is a finished response and the whole conversation up to its end, so that evicting
// one never breaks those built on it. It is not changed once stored.
type stored struct {
	response wire.Raw
	items    []item
}

// bytes overestimates, because the turns of one conversation share their text.
func (s *stored) bytes() int {
	total := len(s.response)
	for _, it := range s.items {
		total += itemOverhead + it.bytes()
	}
	return total
}

// store has one shelf per tenant, so no key can read or crowd out another's responses.
type store struct {
	mu      sync.Mutex
	limit   int
	shelves map[string]*shelf
}

func newStore(limit int) *store { return &store{limit: limit, shelves: map[string]*shelf{}} }

func (s *store) of(tenant string) *shelf {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shelves[tenant] == nil {
		created := &shelf{limit: s.limit, free: s.limit}
		// It fails only for a size below 1.
		created.responses, _ = simplelru.NewLRU(storeResponses, func(_ string, gone *stored) { created.free += gone.bytes() })
		s.shelves[tenant] = created
	}
	return s.shelves[tenant]
}

type shelf struct {
	mu          sync.Mutex
	limit, free int
	responses   *simplelru.LRU[string, *stored]
}

func (s *shelf) add(id string, response *stored) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := response.bytes()
	if size > s.limit {
		return
	}
	s.responses.Add(id, response)
	for s.free -= size; s.free < 0; {
		s.responses.RemoveOldest()
	}
}

func (s *shelf) get(id string) (*stored, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.responses.Get(id)
}

func (s *shelf) remove(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.responses.Remove(id)
}
