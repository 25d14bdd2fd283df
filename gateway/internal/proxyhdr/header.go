// Package proxyhdr reads and writes the headers in which a load balancer passes
// on its client's address: PROXY protocol v1 and v2, and Cloudflare Spectrum's
// Simple Proxy Protocol. Nothing here does I/O or keeps a slice.
//
// See https://www.haproxy.org/download/3.0/doc/proxy-protocol.txt.
package proxyhdr

import (
	"errors"
	"fmt"
	"net/netip"
)

// MaxLen bounds a header. Parse never returns ErrShort for that many bytes.
const MaxLen = v2FixedLen + maxV2Body

var (
	// ErrShort means that the bytes so far are a good beginning: call again with more.
	ErrShort = errors.New("need more bytes")
	// ErrNoHeader means that the bytes do not begin as a header does.
	ErrNoHeader = errors.New("no PROXY header")
)

// Form is a kind of header.
type Form uint8

// The forms. None stands for bytes that carry no signature.
const (
	None Form = iota
	V1
	V2
	Spectrum
)

// Header is what a sender says about a connection or a datagram. IPv4-mapped
// addresses are unmapped, so the two may be of different families.
type Header struct {
	Source netip.AddrPort // the client; invalid when Local
	Dest   netip.AddrPort // where the client wrote to; invalid when Local
	Form   Form
}

// Local reports whether the header names no client, as in a health check.
func (h Header) Local() bool { return !h.Source.IsValid() }

// Parse reads the v1 or v2 header that a stream begins with; b[n:] is payload.
// Any error but ErrShort is final, and comes as soon as the bytes show it.
func Parse(b []byte) (h Header, n int, err error) {
	switch {
	case len(b) == 0:
		return Header{}, 0, ErrShort
	case mayBegin(b, v2Signature):
		return parseV2(b)
	case mayBegin(b, v1Signature):
		return parseV1(b)
	}
	return Header{}, 0, ErrNoHeader
}

// mayBegin reports whether b begins with prefix, or could with more bytes.
func mayBegin(b []byte, prefix string) bool {
	n := min(len(b), len(prefix))
	return string(b[:n]) == prefix[:n]
}

var broadcast = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// Check refuses a claimed source that a backend would take for localhost: the
// kernel lets a transparent socket bind such an address, and then sends from
// loopback. sender is the address that the header came from.
func (h Header) Check(sender netip.Addr) error {
	var kind string
	switch ip := h.Source.Addr(); {
	case ip.IsUnspecified():
		kind = "the unspecified address"
	case ip.IsMulticast():
		kind = "a multicast address"
	case ip == broadcast:
		kind = "the broadcast address"
	case ip.IsLoopback() && !sender.IsLoopback():
		kind = "a loopback address, and the sender is not on loopback"
	default:
		return nil
	}
	return fmt.Errorf("the header's source %v is %s", h.Source.Addr(), kind)
}

// oneFamily returns both addresses in a family that holds them both.
func oneFamily(source, dest netip.AddrPort) (s, d netip.Addr) {
	s, d = source.Addr().Unmap(), dest.Addr().Unmap()
	if !d.IsValid() {
		d = netip.IPv6Unspecified()
		if s.Is4() {
			d = netip.IPv4Unspecified()
		}
	}
	if s.Is4() && d.Is4() {
		return s, d
	}
	return netip.AddrFrom16(s.As16()), netip.AddrFrom16(d.As16())
}
