package llama

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"net"
	"os/signal"
	"syscall"
	"time"
	"unsafe"
)

// CheckRPC returns an error if this build cannot reach other machines, and otherwise prepares for that.
func CheckRPC() error {
	if err := initialize(); err != nil {
		return err
	}
	name := C.CString("RPC")
	defer C.free(unsafe.Pointer(name))
	if C.ggml_backend_reg_by_name(name) == nil {
		return errors.New("this build's llama.cpp has no RPC back end; install one built with -DGGML_RPC=ON, and run 'make libllama'")
	}
	// llama.cpp writes to its sockets from threads of its own, where a lost peer would kill the process without a word.
	signal.Ignore(syscall.SIGPIPE)
	return nil
}

// Connect returns the device of a worker. If the worker is lost later, llama.cpp aborts.
func Connect(address string) (*Device, error) {
	if err := CheckRPC(); err != nil {
		return nil, err
	}
	// llama.cpp gives no cause for a failure, and speaks only IPv4.
	conn, err := net.DialTimeout("tcp4", address, 5*time.Second)
	if err != nil {
		return nil, fmt.Errorf("the worker at %s does not answer: %w; start 'sluice worker' there", address, err)
	}
	endpoint := C.CString(conn.RemoteAddr().String())
	defer C.free(unsafe.Pointer(endpoint))
	_ = conn.Close()
	if backend := C.sluice_connect(endpoint); backend != nil && C.ggml_backend_reg_dev_count(backend) > 0 {
		if d := describeDevice(C.ggml_backend_reg_dev_get(backend, 0)); d != nil {
			d.Name = address
			return d, nil
		}
	}
	return nil, fmt.Errorf("what answers at %s is no worker of this version; run the same build on both machines", address)
}

// Work lends a device, and this much of its memory, to whoever connects. It returns only if it cannot.
func Work(address string, d *Device, threads int, memory int64) error {
	if err := CheckRPC(); err != nil {
		return err
	}
	endpoint := C.CString(address)
	defer C.free(unsafe.Pointer(endpoint))
	C.sluice_work(endpoint, d.handle, C.size_t(threads), C.size_t(memory))
	return fmt.Errorf("llama.cpp cannot listen on %s; choose another address with --listen", address)
}
