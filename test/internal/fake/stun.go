package fake

import (
	"encoding/binary"
	"net"
	"net/netip"
	"sync/atomic"
)

// STUN answers Binding requests (RFC 8489) with the sender's address. It shares no code with the gateway.
type STUN struct {
	Requests atomic.Int64
	Ignore   atomic.Int64 // how many more requests get no answer
}

// NewSTUN serves until conn is closed.
func NewSTUN(conn *net.UDPConn) *STUN {
	const headerLen, bindingRequest = 20, 1
	s := new(STUN)
	go func() {
		for buf := make([]byte, 1500); ; {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			if n < headerLen || binary.BigEndian.Uint16(buf) != bindingRequest {
				continue
			}
			s.Requests.Add(1)
			if s.Ignore.Load() > 0 {
				s.Ignore.Add(-1)
				continue
			}
			_, _ = conn.WriteToUDPAddrPort(bindingSuccess(buf[4:headerLen], from), from) // the client sees the loss
		}
	}()
	return s
}

// bindingSuccess has one attribute, XOR-MAPPED-ADDRESS. id is the magic cookie and the transaction ID.
func bindingSuccess(id []byte, seen netip.AddrPort) []byte {
	ip, family := seen.Addr().Unmap().AsSlice(), byte(1)
	if len(ip) == net.IPv6len {
		family = 2
	}
	b := append([]byte{1, 1, 0, byte(8 + len(ip))}, id...)
	b = append(b, 0, 0x20, 0, byte(4+len(ip)), 0, family)
	b = binary.BigEndian.AppendUint16(b, seen.Port()^binary.BigEndian.Uint16(id))
	for i := range ip {
		b = append(b, ip[i]^id[i])
	}
	return b
}
