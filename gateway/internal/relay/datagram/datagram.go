// Package datagram relays UDP on the event loops. It knows no protocol: a Policy
// reads headers, admits clients and dials backends.
//
// A flow is one client's traffic and one socket to a backend. The loop that saw
// its first datagram owns it: that loop reads the replies, and ends the flow.
// But the kernel picks a listening socket by the sender's port, and a load
// balancer's port can change, so any loop may find the flow and write to it.
package datagram

import (
	"net/netip"
	"time"

	"mmgate/gateway/internal/reason"
)

// Origin says whose a datagram is. A listener has one flow for each, apart from those that are full.
type Origin struct {
	Client netip.AddrPort
	Dest   netip.AddrPort // where the client wrote to
	Form   uint8          // the policy's name for the kind of header; 0 for none
}

// Path is the last hop of a datagram.
type Path struct {
	Sender netip.AddrPort
	Local  netip.AddrPort
}

// Policy makes a listener's decisions. Every loop calls it, and passes its index.
type Policy interface {
	// Proxied reports whether sender speaks for others. If not, it is a client
	// itself and its datagrams are all payload.
	Proxied(sender netip.Addr) bool
	// Parse reads a datagram from such a sender; data[n:] is payload. last is the
	// origin of the sender's previous datagram, or zero if that is forgotten.
	// A reason other than None drops the datagram.
	Parse(data []byte, path Path, last Origin) (o Origin, n int, why reason.Reason)
	Opener
	// Refused is told of each datagram that found no flow and made none.
	Refused(loop int, path Path, why reason.Reason)
	// Lost is told of datagrams of a flow that the kernel did not take.
	Lost(loop, datagrams int)
}

// Opener begins flows.
type Opener interface {
	// Open admits a new flow, and dials its backend.
	Open(loop int, o Origin, path Path) (Session, Route, reason.Reason)
}

// Session is the policy's side of one flow. Calls never overlap, but they come
// from any loop.
type Session interface {
	// Count is told of the payload of one or more datagrams, on its way up to the backend or down from it.
	Count(loop int, up bool, size int)
	// Unreachable reports that the backend refused a datagram. The flow goes on:
	// over the route returned, or else over the one it has.
	Unreachable(loop int, o Origin) (Route, bool)
	// End is the last call.
	End(loop int, o Origin, why reason.Reason)
}

// Route is a flow's way to its backend.
type Route struct {
	FD       int           // a connected, non-blocking socket, which the flow now owns
	Up, Down []byte        // go before each payload, and are never changed
	UpOnce   bool          // Up goes before the first payload only, and again after a refusal
	Idle     time.Duration // the flow ends when nothing has moved for this long
	Bounds   Bounds        // those of the flow's first route apply
}
