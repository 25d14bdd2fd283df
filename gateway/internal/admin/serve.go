package admin

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"
)

const (
	maxConns      = 256 // to each HTTP address; more wait in the kernel's queue
	maxHeader     = 16 << 10
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute

	// stopGrace is how long requests may go on after their service has stopped.
	stopGrace = 5 * time.Second
)

// Serve answers HTTP on ln until stop is called. stop closes ln and returns
// without waiting for requests, so a request may call it.
func (s *Server) Serve(ln net.Listener, handler http.Handler) (stop func()) {
	var open sync.WaitGroup
	server := &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelWarn),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
			case http.StateClosed, http.StateHijacked:
				open.Done()
			}
		},
	}
	ln = netutil.LimitListener(ln, maxConns)
	stopped, markStopped := context.WithCancel(context.Background())
	s.services.Go(func() {
		if err := server.Serve(ln); stopped.Err() == nil && !errors.Is(err, net.ErrClosed) {
			s.opts.Log.Error("an admin listener has stopped; restart the gateway to get it back", "addr", ln.Addr().String(), "error", err)
		}
		// Shutdown would drop a request that was accepted but not yet read, though
		// after an upgrade its client has done nothing wrong.
		server.SetKeepAlivesEnabled(false)
		waitAtMost(&open, stopGrace)
		server.Close()
	})
	return func() {
		markStopped()
		ln.Close()
	}
}

func waitAtMost(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}
