package proxyhdr

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	"github.com/pires/go-proxyproto"
)

const (
	v1Signature = "PROXY "
	v1Unknown   = v1Signature + "UNKNOWN"
	// MaxV1Len bounds a v1 line, with its end.
	MaxV1Len = 107
)

var (
	errV1Protocol = errors.New("PROXY v1 header: the protocol is not TCP4, TCP6 or UNKNOWN")
	errV1Long     = fmt.Errorf("PROXY v1 header: no line end within %d bytes", MaxV1Len)
	errV1Binary   = errors.New("PROXY v1 header: the line holds a byte that is not text")
)

func parseV1(b []byte) (Header, int, error) {
	n, err := v1Len(b)
	if err != nil {
		return Header{}, 0, err
	}
	line := mapMixedFamilies(b[:n])
	parsed, err := proxyproto.Read(bufio.NewReaderSize(bytes.NewReader(line), len(line)))
	if err != nil {
		return Header{}, 0, fmt.Errorf("PROXY v1 header %q: %w", b[:n], err)
	}
	h := Header{Form: V1}
	if source, dest, ok := parsed.TCPAddrs(); ok {
		h.Source, h.Dest = unmapped(source), unmapped(dest)
	}
	return h, n, nil
}

// v1Len finds the end of the line. The library cannot say "need more".
func v1Len(b []byte) (int, error) {
	unknown := mayBegin(b, v1Unknown) // anything may follow, up to the line's end
	if !unknown && !mayBegin(b, v1Signature+"TCP4 ") && !mayBegin(b, v1Signature+"TCP6 ") {
		return 0, errV1Protocol
	}
	for i, c := range b[:min(len(b), MaxV1Len)] {
		switch {
		case c == '\n':
			return i + 1, nil
		case !unknown && c != '\r' && (c < ' ' || c > '~'):
			return 0, errV1Binary
		}
	}
	if len(b) >= MaxV1Len {
		return 0, errV1Long
	}
	return 0, ErrShort
}

// mapMixedFamilies respells a line with an address of each family, which nginx
// sends and the library refuses, as the TCP6 line that means the same.
func mapMixedFamilies(line []byte) []byte {
	colon, space := []byte(":"), []byte(" ")
	if !bytes.Contains(line, colon) || !bytes.Contains(line, []byte(".")) || mayBegin(line, v1Unknown) {
		return line
	}
	const protocol, source, dest, count = 1, 2, 3, 6
	fields := bytes.Split(line, space)
	if len(fields) != count || bytes.Contains(fields[source], colon) == bytes.Contains(fields[dest], colon) {
		return line
	}
	fields[protocol] = []byte("TCP6")
	for _, i := range []int{source, dest} {
		if !bytes.Contains(fields[i], colon) {
			fields[i] = append([]byte("::ffff:"), fields[i]...)
		}
	}
	return bytes.Join(fields, space)
}

func unmapped(a *net.TCPAddr) netip.AddrPort {
	return netip.AddrPortFrom(a.AddrPort().Addr().Unmap(), uint16(a.Port))
}

// AppendV1 appends a v1 line. An invalid source gives UNKNOWN. Addresses of two
// families are both written as IPv6, which is what strict receivers take.
func AppendV1(b []byte, source, dest netip.AddrPort) []byte {
	if !source.IsValid() {
		return append(b, v1Unknown+"\r\n"...)
	}
	s, d := oneFamily(source, dest)
	if s.Is4() {
		b = append(b, v1Signature+"TCP4 "...)
	} else {
		b = append(b, v1Signature+"TCP6 "...)
	}
	b = append(s.AppendTo(b), ' ')
	b = append(d.AppendTo(b), ' ')
	b = append(strconv.AppendUint(b, uint64(source.Port()), 10), ' ')
	return append(strconv.AppendUint(b, uint64(dest.Port()), 10), '\r', '\n')
}
