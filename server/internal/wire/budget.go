package wire

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

var errOverBudget = errors.New("too many bytes are held")

// Budget bounds the bodies of requests in progress, each of which lives on in decoded form until its reply ends.
type Budget struct{ held atomic.Int64 }

// Meter charges a request for its body as that is read, until release is called.
func (b *Budget) Meter(r *http.Request) (release func()) {
	body := &meteredBody{ReadCloser: r.Body, budget: b}
	r.Body = body
	return func() { b.held.Add(-body.read) }
}

type meteredBody struct {
	io.ReadCloser
	budget *Budget
	read   int64
}

// smallBody is always let in, so that large requests cannot keep out all the others.
const smallBody = 64 << 10

func (m *meteredBody) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	if m.read += int64(n); m.budget.held.Add(int64(n)) > MaxHeldBytes && m.read > smallBody {
		return n, errOverBudget
	}
	return n, err
}
