package llama

// #include "shim.h"
import "C"

import (
	"fmt"
	"log/slog"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
)

var onAbort atomic.Pointer[func(cause string)]

// OnAbort has f called when llama.cpp gives up, or loses a file that it has mapped. The thread at fault
// never goes on. If f returns, the process dies.
func OnAbort(f func(cause string)) {
	onAbort.Store(&f)
	watchBusErrors()
}

func aborted(cause string) {
	slog.Error("llama.cpp aborted", "cause", cause)
	if f := onAbort.Load(); f != nil {
		(*f)(cause)
	}
}

//export sluiceAborting
func sluiceAborting(text *C.char) {
	cause := C.GoString(text)
	if place, rest, found := strings.Cut(cause, ": "); found {
		cause = fmt.Sprintf("%s (%s)", rest, path.Base(place))
	}
	aborted(cause)
}

// busErrorPipe keeps the collector from closing either end, since other threads may fault after the first.
var busErrorPipe [2]*os.File

// watchBusErrors listens on a pipe, because a signal handler cannot call Go.
var watchBusErrors = sync.OnceFunc(func() {
	reports, handler, err := os.Pipe()
	if err != nil {
		return
	}
	busErrorPipe = [2]*os.File{reports, handler}
	C.sluice_report_bus_errors(C.int(handler.Fd()))
	go func() {
		_, _ = reports.Read(make([]byte, 1))
		aborted("a bus error, which usually means that a mapped file was cut short or cannot be read; check the model's file and its disk")
		os.Exit(1)
	}()
})
