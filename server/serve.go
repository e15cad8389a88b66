package server

import (
	"context"
	"net"
	"net/http"
	"time"

	"sluice/engine"
)

// timeouts bound what a client can make the server wait for. Nothing bounds a reply's own length.
type timeouts struct {
	header, request time.Duration // to send the headers, and the whole request
	write           time.Duration // to take the next writeChunk bytes of a reply
	idle            time.Duration // between requests on a connection
	grace           time.Duration // for running requests to finish at shutdown
}

var defaultTimeouts = timeouts{
	header: 10 * time.Second, request: time.Minute, write: time.Minute, idle: 2 * time.Minute, grace: 5 * time.Second,
}

const (
	writeChunk     = 64 << 10
	maxHeaderBytes = 64 << 10
	// farewell is how long cancelled requests get to tell their clients.
	farewell = 5 * time.Second
)

// Serve answers requests on l until ctx ends. Running requests then get five seconds to finish,
// after which they end with an error that says why. It returns nil after such a shutdown.
func Serve(ctx context.Context, l net.Listener, h http.Handler) error {
	return serve(ctx, l, h, defaultTimeouts)
}

func serve(ctx context.Context, l net.Listener, h http.Handler, limits timeouts) error {
	requests, cancelRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancelRequests(engine.ErrClosed)
	s := &http.Server{
		Handler:           h,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: limits.header,
		ReadTimeout:       limits.request,
		IdleTimeout:       limits.idle,
		MaxHeaderBytes:    maxHeaderBytes,
	}
	defer s.Close()
	failed := make(chan error, 1)
	go func() { failed <- s.Serve(timedListener{l, limits.write}) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer time.AfterFunc(limits.grace, func() { cancelRequests(engine.ErrClosed) }).Stop()
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), limits.grace+farewell)
	defer cancel()
	_ = s.Shutdown(deadline) // Close drops whoever is left
	return nil
}

// timedListener drops readers that make no progress. http.Server's WriteTimeout would cut long streams too.
type timedListener struct {
	net.Listener
	timeout time.Duration
}

func (l timedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return timedConn{conn, l.timeout}, nil
}

type timedConn struct {
	net.Conn
	timeout time.Duration
}

func (c timedConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if err = c.SetWriteDeadline(time.Now().Add(c.timeout)); err == nil {
			var n int
			n, err = c.Conn.Write(p[written:min(len(p), written+writeChunk)])
			written += n
		}
	}
	return written, err
}

// CloseWrite lets net/http deliver an error to a client that is still sending.
func (c timedConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}
