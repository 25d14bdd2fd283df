package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/connlimit"
)

const (
	maxHeader     = 16 << 10
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute

	// stopGrace is how long requests may go on after their service has stopped, and any upgrade is over.
	stopGrace = 5 * time.Second
)

// maxConns is how many connections each HTTP address holds. It shrinks with the
// descriptor limit, so that no address can use up what another needs.
func maxConns() int {
	const least, most, share = 4, 256, 64
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return most
	}
	return int(min(max(limit.Cur/share, least), most))
}

// MaxDescriptors is the most that the connections to all of a Server's services can take.
func MaxDescriptors() int {
	const httpAddresses = 3 // the socket, admin.listen and metrics.listen
	return httpAddresses*maxConns() + maxVerifyConns()
}

// connKey finds a request's *connlimit.Conn in its context.
type connKey struct{}

// HoldPlace keeps a request's connection from being closed for a newcomer,
// until it is idle again. Only a request that has passed the token check may call it.
func HoldPlace(ctx context.Context) {
	if conn, ok := ctx.Value(connKey{}).(*connlimit.Conn); ok {
		conn.Busy()
	}
}

// Serve answers HTTP on ln until stop is called. stop closes ln and returns
// without waiting for requests, so a request may call it.
func (s *Server) Serve(ln net.Listener, handler http.Handler) (stop func()) {
	return s.serve(ln, handler, withoutTLS)
}

func (s *Server) serve(ln net.Listener, handler http.Handler, tlsConfig func() *tls.Config) (stop func()) {
	var open sync.WaitGroup
	server := &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          log.New(serverLog{s.opts.Log}, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, limited(conn))
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateIdle:
				limited(conn).Idle()
			case http.StateNew:
				open.Add(1)
			case http.StateClosed, http.StateHijacked:
				open.Done()
			}
		},
	}
	ln = optionalTLS{connlimit.New(ln, maxConns()), tlsConfig}
	stopped, markStopped := context.WithCancel(context.Background())
	s.services.Go(func() {
		if err := server.Serve(ln); stopped.Err() == nil && !errors.Is(err, net.ErrClosed) {
			s.opts.Log.Error("an admin listener has stopped; restart the gateway to get it back", "addr", ln.Addr().String(), "error", err)
		}
		// Shutdown would drop a request that was accepted but not yet read, though
		// after an upgrade its client has done nothing wrong.
		server.SetKeepAlivesEnabled(false)
		s.upgrading.RLock()
		expired := time.After(stopGrace)
		s.upgrading.RUnlock()
		waitUntil(&open, expired)
		server.Close()
	})
	return func() {
		markStopped()
		ln.Close()
	}
}

func waitUntil(group *sync.WaitGroup, expired <-chan time.Time) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-expired:
	}
}
