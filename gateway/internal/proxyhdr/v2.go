package proxyhdr

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"unicode/utf8"
)

// A v2 header is read here and not by the library, which allocates seven times
// for one: it can stand before every datagram. FuzzParse holds the two together.
const (
	v2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	v2CommandAt = len(v2Signature)
	v2FamilyAt  = v2CommandAt + 1
	v2LengthAt  = v2FamilyAt + 1
	v2FixedLen  = v2LengthAt + 2
	maxV2Body   = 4096

	commandLocal, commandProxy = 0x20, 0x21

	familyNone, familyIPv4, familyIPv6, familyUnix = 0x00, 0x10, 0x20, 0x30
	transportStream, transportDatagram             = 0x01, 0x02

	portsLen     = 4
	ipv4BlockLen = 2*4 + portsLen
	ipv6BlockLen = 2*16 + portsLen
	unixBlockLen = 2 * 108

	tlvHeaderLen = 3
	maxUserLen   = 255

	// MaxAppendLen bounds what any Append function appends.
	MaxAppendLen = v2FixedLen + ipv6BlockLen + tlvHeaderLen + maxUserLen
)

var (
	errV2Command = errors.New("PROXY v2 header: unknown version or command")
	errV2Family  = errors.New("PROXY v2 header: unknown address family or transport")
	errV2Small   = errors.New("PROXY v2 header: the length is too small for its addresses")
	errV2Long    = fmt.Errorf("PROXY v2 header: longer than %d bytes", MaxLen)
)

func parseV2(b []byte) (Header, int, error) {
	n, err := v2Len(b)
	if err != nil {
		return Header{}, 0, err
	}
	h := Header{Form: V2}
	if b[v2CommandAt] == commandProxy {
		switch block := b[v2FixedLen:n]; b[v2FamilyAt] & 0xf0 {
		case familyIPv4:
			h.Source, h.Dest = readBlock(block, 4)
		case familyIPv6:
			h.Source, h.Dest = readBlock(block, 16)
		}
	}
	return h, n, nil
}

// v2Len checks each fixed field as it arrives, and returns the header's length
// once all of it is there.
func v2Len(b []byte) (int, error) {
	if len(b) <= v2CommandAt {
		return 0, ErrShort
	}
	command := b[v2CommandAt]
	if command != commandLocal && command != commandProxy {
		return 0, errV2Command
	}
	if len(b) <= v2FamilyAt {
		return 0, ErrShort
	}
	least, ok := blockLen(b[v2FamilyAt])
	if !ok {
		return 0, errV2Family
	}
	if len(b) < v2FixedLen {
		return 0, ErrShort
	}
	switch body := int(binary.BigEndian.Uint16(b[v2LengthAt:])); {
	case body > maxV2Body:
		return 0, errV2Long
	case body < least && command == commandProxy:
		return 0, errV2Small
	case len(b) < v2FixedLen+body:
		return 0, ErrShort
	default:
		return v2FixedLen + body, nil
	}
}

// blockLen returns the size of the addresses that a family byte announces.
func blockLen(family byte) (n int, ok bool) {
	switch family {
	case familyNone:
		return 0, true
	case familyIPv4 | transportStream, familyIPv4 | transportDatagram:
		return ipv4BlockLen, true
	case familyIPv6 | transportStream, familyIPv6 | transportDatagram:
		return ipv6BlockLen, true
	case familyUnix | transportStream, familyUnix | transportDatagram:
		return unixBlockLen, true
	}
	return 0, false
}

// readBlock reads two addresses of size bytes each, then their two ports.
func readBlock(b []byte, size int) (source, dest netip.AddrPort) {
	s, _ := netip.AddrFromSlice(b[:size])
	d, _ := netip.AddrFromSlice(b[size : 2*size])
	ports := b[2*size:]
	return netip.AddrPortFrom(s.Unmap(), binary.BigEndian.Uint16(ports)),
		netip.AddrPortFrom(d.Unmap(), binary.BigEndian.Uint16(ports[2:]))
}

// appendBlock is the reverse of readBlock.
func appendBlock(b []byte, source, dest netip.AddrPort, size int) []byte {
	s, d := source.Addr().As16(), dest.Addr().As16()
	b = append(append(b, s[len(s)-size:]...), d[len(d)-size:]...)
	b = binary.BigEndian.AppendUint16(b, source.Port())
	return binary.BigEndian.AppendUint16(b, dest.Port())
}

// AppendV2 appends a v2 header for a stream. An invalid source gives LOCAL.
// Addresses of two families are both written as IPv6. A user's name, cut to 255
// bytes, goes into TLV 0xE0.
func AppendV2(b []byte, source, dest netip.AddrPort, user string) []byte {
	return appendV2(b, source, dest, transportStream, user)
}

// AppendV2Datagram appends a v2 header that stands before a datagram.
func AppendV2Datagram(b []byte, source, dest netip.AddrPort) []byte {
	return appendV2(b, source, dest, transportDatagram, "")
}

func appendV2(b []byte, source, dest netip.AddrPort, transport byte, user string) []byte {
	start := len(b)
	b = append(b, v2Signature...)
	if !source.IsValid() {
		b = append(b, commandLocal, familyNone, 0, 0)
	} else if s, _ := oneFamily(source, dest); s.Is4() {
		b = appendBlock(append(b, commandProxy, familyIPv4|transport, 0, 0), source, dest, 4)
	} else {
		b = appendBlock(append(b, commandProxy, familyIPv6|transport, 0, 0), source, dest, 16)
	}
	if user != "" {
		n := min(len(user), maxUserLen)
		for 0 < n && n < len(user) && !utf8.RuneStart(user[n]) {
			n--
		}
		b = append(append(b, TLVUser, 0, byte(n)), user[:n]...)
	}
	binary.BigEndian.PutUint16(b[start+v2LengthAt:], uint16(len(b)-start-v2FixedLen))
	return b
}
