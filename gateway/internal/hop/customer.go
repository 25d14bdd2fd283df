package hop

import (
	"errors"
	"net/netip"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
)

// tlvAdTag follows proxyhdr.TLVUser in the range for private use.
const tlvAdTag = proxyhdr.TLVUser + 1

var errOpening = errors.New("the inner edge sent no client's address, or no obfuscated2 opening")

// Customer is what the far end is told of a user. It never learns their secret.
type Customer struct {
	Addr, Local netip.AddrPort // Local is the inner edge's address, to which they connected
	Name        string
	AdTag       [16]byte // zero: the far end's own, if it has one
}

// AppendHeader appends the PROXY v2 header. An opening as for a DC, with no secret, must follow it.
func (c *Customer) AppendHeader(b []byte) []byte {
	header := proxyhdr.AppendV2(b[len(b):], c.Addr, c.Local, c.Name)
	if c.AdTag != [16]byte{} {
		header = proxyhdr.AppendTLV(header, tlvAdTag, c.AdTag[:])
	}
	return append(b, header...)
}

// Parse reads what an inner edge sends first. The opening, which gives the session, is at b[n:].
// The error is proxyhdr.ErrShort until both are whole.
func Parse(b []byte) (c Customer, session mtproto.Session, n int, err error) {
	h, n, err := proxyhdr.Parse(b)
	if err != nil {
		return c, session, 0, err
	}
	if len(b) < n+mtproto.HeaderLen {
		return c, session, 0, proxyhdr.ErrShort
	}
	session, ok := mtproto.OpenDirect((*mtproto.Header)(b[n:]))
	if !ok || h.Form != proxyhdr.V2 || h.Local() {
		return c, session, 0, errOpening
	}
	c = Customer{Addr: h.Source, Local: h.Dest, Name: string(proxyhdr.TLV(b[:n], proxyhdr.TLVUser))}
	copy(c.AdTag[:], proxyhdr.TLV(b[:n], tlvAdTag))
	return c, session, n, nil
}
