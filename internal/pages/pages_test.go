package pages

import (
	"testing"
	"unsafe"
)

func TestARegionGrowsAndShrinksInHugePages(t *testing.T) {
	r, err := Reserve(3*Huge - 5)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if len(r.Bytes) != 3*Huge || uintptr(unsafe.Pointer(&r.Bytes[0]))%Huge != 0 || r.Used() != 0 {
		t.Fatalf("%d bytes at %p, with %d used", len(r.Bytes), &r.Bytes[0], r.Used())
	}
	r.Grow(2*Huge + 1)
	r.Bytes[Huge-1], r.Bytes[Huge] = 1, 2
	Populate(r.Bytes)
	if r.Grow(1); r.Used() != 3*Huge || r.Bytes[Huge] != 2 {
		t.Errorf("%d bytes are used, and hold %d", r.Used(), r.Bytes[Huge])
	}
	if r.Shrink(1); r.Used() != Huge {
		t.Errorf("%d bytes are used after shrinking", r.Used())
	}
	if r.Grow(2 * Huge); r.Bytes[Huge-1] != 1 || r.Bytes[Huge] != 0 {
		t.Error("shrinking must keep the start and give back the rest")
	}
}

func TestTooMuchAddressSpaceIsAnError(t *testing.T) {
	if _, err := Reserve(1 << 62); err == nil {
		t.Error("reserved 4 EiB")
	}
}
