package site

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"mmgate/gateway/internal/limit"
)

// Visitor is who sent a request.
type Visitor struct {
	Addr     netip.AddrPort // a forwarded address may have port 0
	Local    netip.AddrPort
	Listener string // the name of the one that accepted the connection

	conn  *Conn
	http2 bool
}

type visitorKey struct{}

// VisitorOf returns the visitor of a request that a Server has passed to a handler.
func VisitorOf(r *http.Request) *Visitor { return r.Context().Value(visitorKey{}).(*Visitor) }

func withVisitor(r *http.Request, v *Visitor) *http.Request {
	r = r.WithContext(context.WithValue(r.Context(), visitorKey{}, v))
	r.RemoteAddr = v.Addr.String()
	return r
}

// Keep says that the visitor is a user. Until shortly after release is called, their connection is
// outside the limits for strangers: it is not evicted, slowed or closed for silence.
func (v *Visitor) Keep() (release func()) { return v.conn.keep() }

// resolveVisitor believes X-Forwarded-For as far back as listed proxies wrote it. Each proxy appends
// its own peer, so whatever stands before the last address that is not listed may be forged.
func resolveVisitor(c *Conn, r *http.Request, proxies *limit.Set) (v *Visitor, forwarded bool) {
	v = &Visitor{Addr: c.Remote, Local: c.Local, Listener: c.Listener, conn: c, http2: r.ProtoMajor == 2}
	if !proxies.Contains(c.Remote.Addr()) {
		return v, false
	}
	hops := strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")
	for _, hop := range slices.Backward(hops) {
		addr, ok := parseHop(strings.TrimSpace(hop))
		if !ok {
			break
		}
		v.Addr = addr
		if !proxies.Contains(addr.Addr()) {
			break
		}
	}
	return v, true
}

// parseHop reads an address, to which some balancers add the port.
func parseHop(hop string) (netip.AddrPort, bool) {
	withPort, _ := netip.ParseAddrPort(hop)
	ip, err := netip.ParseAddr(hop)
	if err != nil {
		ip = withPort.Addr()
	}
	ip = ip.Unmap().WithZone("")
	return netip.AddrPortFrom(ip, withPort.Port()), ip.IsValid() && !ip.IsUnspecified() && !ip.IsMulticast()
}
