package pages

import "golang.org/x/sys/unix"

func preferHuge([]byte) {}

func wire(b []byte) error { return unix.Mlock(b) }

// Populate does nothing here, because wiring has done it.
func Populate([]byte) {}
