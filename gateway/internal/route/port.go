package route

import (
	"net/netip"

	"mmgate/balancer"
)

// AddrOf returns where to dial one of r's backends, for a client that connected to localPort.
func (r *Route) AddrOf(b *balancer.Backend, localPort uint16) netip.AddrPort {
	addr := b.Target().Addr
	if r.Settings.KeepPort {
		return netip.AddrPortFrom(addr.Addr(), localPort)
	}
	return addr
}

// AtOtherPort reports whether AddrOf differs from the backend's own address. A refusal there says
// nothing of the backend, since any client can choose a port at which it does not listen.
func (r *Route) AtOtherPort(b *balancer.Backend, localPort uint16) bool {
	return b != nil && r.AddrOf(b, localPort) != b.Target().Addr
}
