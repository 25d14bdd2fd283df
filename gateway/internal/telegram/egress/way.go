// Package egress knows the ways out of this host to Telegram, and through which of them each DC answers.
package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"mmgate/gateway/internal/telegram"
	"mmgate/transparent"
)

// MaxWays bounds the list of ways, and with it the probes and what one client may try.
const MaxWays = 8

// A Way is one entry of telegram.egress. The zero value is the direct way.
type Way struct {
	Bind   transparent.Bind // with SOCKS5, it applies to the connection to the proxy
	SOCKS5 SOCKS5
	// PublicIP and PublicIPv6 are what Telegram sees of this way, if the operator has said.
	PublicIP, PublicIPv6 netip.Addr
	// Nth tells apart ways that differ only in their SOCKS5 login. It is 0 for the first, and then 2 and up.
	Nth int
}

// IsProxied reports whether the way goes through SOCKS5.
func (w Way) IsProxied() bool { return w.SOCKS5 != SOCKS5{} }

// IsDirect reports whether the way leaves everything to the host's routes.
func (w Way) IsDirect() bool { return !w.IsProxied() && w.Bind == transparent.Bind{} }

// String is the way's name in logs, the API and the metrics. It never holds a login.
func (w Way) String() string {
	if w.IsDirect() {
		return "direct"
	}
	var words []string
	if w.IsProxied() {
		words = append(words, "socks5", w.SOCKS5.Host)
	}
	if w.Bind.Device != "" {
		words = append(words, "device", w.Bind.Device)
	}
	for _, ip := range []netip.Addr{w.Bind.V4, w.Bind.V6} {
		if ip.IsValid() {
			words = append(words, "from", ip.String())
		}
	}
	if w.Nth > 0 {
		words = append(words, "#"+strconv.Itoa(w.Nth))
	}
	return strings.Join(words, " ")
}

// DialFrom connects to host:port. It also returns where the connection comes from: the socket's
// own address, or what the proxy reports, which may be nothing.
func (w Way) DialFrom(ctx context.Context, address string) (conn *net.TCPConn, source netip.AddrPort, err error) {
	if w.IsProxied() {
		conn, source, err = w.SOCKS5.dial(ctx, w.Bind, address)
	} else {
		var c net.Conn
		if c, err = w.Bind.DialContext(ctx, "tcp", address); err == nil {
			conn, source = c.(*net.TCPConn), c.LocalAddr().(*net.TCPAddr).AddrPort()
		}
	}
	return conn, netip.AddrPortFrom(source.Addr().Unmap(), source.Port()), err
}

// Dial is a telegram.DialFunc.
func (w Way) Dial(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error) {
	conn, _, err := w.DialFrom(ctx, addr.String())
	return conn, err
}

// Reachable leaves out the addresses of a family that the way has no source for. If that would
// leave none it returns all, so that dialling them gives the reason.
func (w Way) Reachable(addrs []netip.AddrPort) []netip.AddrPort {
	if w.IsProxied() || w.IsDirect() {
		return addrs
	}
	reachable := slices.DeleteFunc(slices.Clone(addrs), func(a netip.AddrPort) bool { return !w.Bind.Reaches(a.Addr()) })
	if len(reachable) == 0 {
		return addrs
	}
	return reachable
}

// Connect connects to the first of a DC's addresses that accepts. Its error names the way.
func (w Way) Connect(ctx context.Context, addrs []netip.AddrPort) (*net.TCPConn, netip.AddrPort, error) {
	conn, addr, err := telegram.Race(ctx, w.Reachable(addrs), w.Dial)
	if err != nil {
		return nil, addr, fmt.Errorf("%v: %w", w, OneLine(err))
	}
	return conn, addr, nil
}

// OneLine returns joined errors as one that prints on one line.
func OneLine(err error) error { return oneLine{err} }

type oneLine struct{ error }

func (e oneLine) Error() string { return strings.ReplaceAll(e.error.Error(), "\n", "; ") }
func (e oneLine) Unwrap() error { return e.error }
