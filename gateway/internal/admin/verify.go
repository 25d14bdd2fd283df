package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/internal/connlimit"
	"mmgate/gateway/internal/manage"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/resolver"
)

const (
	verifyTimeout = 10 * time.Second // from a request's first byte to its answer
	acceptPause   = 100 * time.Millisecond
)

// maxVerifyConns is larger than maxConns, since each worker keeps a connection open.
func maxVerifyConns() int { return 4 * maxConns() }

// verdict is the verify service's answer to one opening.
type verdict struct {
	Success bool   `json:"success"`
	User    string `json:"user,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

// ServeVerify tells patched workers whose handshake they have, until stop is
// called. A request is the 64-byte opening, and its answer is a line of JSON.
func (s *Server) ServeVerify(ln net.Listener) (stop func()) {
	ln = connlimit.New(ln, maxVerifyConns())
	ctx, cancel := context.WithCancel(context.Background())
	s.services.Go(func() {
		var workers sync.WaitGroup
		defer workers.Wait()
		for ctx.Err() == nil {
			conn, err := ln.Accept()
			switch {
			case err == nil && !s.mayVerify(conn.RemoteAddr()):
				conn.Close()
			case err == nil:
				workers.Go(func() { s.serveWorker(ctx, conn.(*connlimit.Conn)) })
			case errors.Is(err, net.ErrClosed):
				return
			default: // out of descriptors
				time.Sleep(acceptPause)
			}
		}
	})
	return func() {
		cancel()
		ln.Close()
	}
}

// mayVerify guards the service, whose protocol has no token and whose answers hold users' names.
func (s *Server) mayVerify(peer net.Addr) bool {
	tcp, ok := peer.(*net.TCPAddr)
	if !ok {
		return false
	}
	ip := tcp.AddrPort().Addr().Unmap().WithZone("")
	return ip.IsLoopback() || slices.ContainsFunc(s.settings.Load().Verify.Allow, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// serveWorker waits any time between requests, but not within one.
func (s *Server) serveWorker(ctx context.Context, conn *connlimit.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var opening mtproto.Header
	for encoder := newEncoder(conn); ; conn.SetDeadline(time.Time{}) {
		n, err := conn.Read(opening[:])
		if err != nil {
			return
		}
		conn.SetDeadline(time.Now().Add(verifyTimeout))
		if _, err := io.ReadFull(conn, opening[n:]); err != nil {
			return
		}
		conn.Busy()
		answer := s.verify(ctx, opening[:])
		conn.Idle()
		if err := encoder.Encode(answer); err != nil {
			return
		}
	}
}

// verify leaves the replay cache and the hints alone, since the gateway may have seen the same bytes.
func (s *Server) verify(ctx context.Context, opening []byte) verdict {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout/2)
	defer cancel()
	found := s.opts.Gateway.Resolver.Find(ctx, resolver.Handshake{Kind: resolver.Opening, Bytes: opening})
	switch found.Verdict {
	case resolver.Found:
	case resolver.Busy:
		return verdict{Reason: reason.ScanBusy.String()}
	default:
		return verdict{Reason: reason.Stranger.String()}
	}
	account := s.opts.Users.BySecret(found.Secret)
	if account == nil {
		return verdict{Reason: reason.Removed.String()}
	}
	v, err := s.opts.Users.View(account.Name())
	v = manage.Shown(v)
	switch {
	case err != nil:
		return verdict{Reason: reason.Removed.String()}
	case v.Status != reason.None:
		return verdict{Reason: v.Status.String()}
	}
	return verdict{Success: true, User: v.Name}
}
