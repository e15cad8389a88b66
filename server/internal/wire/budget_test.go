package wire

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestBodiesInProgressAreBounded(t *testing.T) {
	var budget Budget
	send := func(size int) (release func(), err error) {
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("{"+strings.Repeat(" ", size-2)+"}"))
		release = budget.Meter(r)
		return release, Decode(r, new(struct{}))
	}
	var release func()
	var err error
	for range MaxHeldBytes / MaxBodyBytes {
		if release, err = send(MaxBodyBytes); err != nil {
			t.Fatal(err)
		}
	}
	refused, err := send(1 << 20)
	if e, ok := errors.AsType[*Error](err); !ok || e.Status != http.StatusTooManyRequests {
		t.Errorf("past the limit: %v", err)
	}
	if _, err := send(1000); err != nil {
		t.Errorf("a small body: %v", err)
	}
	refused()
	release()
	if _, err := send(1 << 20); err != nil {
		t.Errorf("after a reply has ended: %v", err)
	}
}
