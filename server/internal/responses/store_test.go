package responses

import (
	"strconv"
	"testing"

	"sluice/server/internal/wire"
)

func TestShelfEvictsTheLeastRecentlyUsedWithinItsBytes(t *testing.T) {
	all := newStore(250)
	mine, theirs := all.of("mine"), all.of("theirs")
	sized := func(bytes int) *stored { return &stored{response: make(wire.Raw, bytes)} }
	theirs.add("kept", sized(100))
	mine.add("a", sized(100))
	mine.add("b", sized(100))
	mine.get("a")
	mine.add("c", sized(100))
	mine.add("huge", sized(251))
	for id, want := range map[string]bool{"a": true, "b": false, "c": true, "huge": false, "kept": false} {
		if _, got := mine.get(id); got != want {
			t.Errorf("%s is stored: %v, want %v", id, got, want)
		}
	}
	if _, ok := theirs.get("kept"); !ok {
		t.Error("one tenant evicted another's response")
	}
	for i := range storeResponses + 1 {
		mine.add(strconv.Itoa(i), sized(0))
	}
	if count := mine.responses.Len(); count != storeResponses || mine.free != 250 {
		t.Errorf("%d responses and %d free bytes, want %d and 250", count, mine.free, storeResponses)
	}
}
