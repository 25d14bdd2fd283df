package rpc

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"mmgate/gateway/internal/mtproto"
)

func TestParsePrefix(t *testing.T) {
	for _, c := range []struct {
		framing mtproto.Framing
		wire    string
		want    Prefix // zero: an error
	}{
		{mtproto.Abridged, "\x7e", Prefix{Size: 504}},
		{mtproto.Abridged, "\x8a", Prefix{Size: 40, QuickAck: true}},
		{mtproto.Abridged, "\xff\x00\x01\x00", Prefix{Size: 1024, QuickAck: true}},
		{mtproto.Abridged, "\x00", Prefix{}},
		{mtproto.Abridged, "\x7f\xff\xff\xff", Prefix{}},
		{mtproto.Intermediate, "\x00\xf0\x0f\x80", Prefix{Size: MaxPacket, QuickAck: true}},
		{mtproto.Intermediate, "\x04\xf0\x0f\x00", Prefix{}},
		{mtproto.Intermediate, "\x2b\x00\x00\x00", Prefix{}},
		{mtproto.Padded, "\x2b\x00\x00\x00", Prefix{Size: 40, Padding: 3}},
		{mtproto.Padded, "\x03\x00\x00\x00", Prefix{}},
	} {
		for cut := range len(c.wire) {
			if _, n, err := ParsePrefix(c.framing, []byte(c.wire[:cut])); n != 0 || err != nil {
				t.Errorf("%v %x cut at %d: got %d, %v", c.framing, c.wire, cut, n, err)
			}
		}
		got, n, err := ParsePrefix(c.framing, []byte(c.wire+"more"))
		if bad := c.want == (Prefix{}); got != c.want || errors.Is(err, ErrPacket) != bad || !bad && n != len(c.wire) {
			t.Errorf("%v %x: got %+v, %d, %v", c.framing, c.wire, got, n, err)
		}
	}
}

func FuzzPrefix(f *testing.F) {
	f.Add([]byte("\x7f\x7f\x00\x00"))
	f.Add([]byte("\x2b\x00\x00\x80"))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, framing := range []mtproto.Framing{mtproto.Abridged, mtproto.Intermediate, mtproto.Padded} {
			p, n, _ := ParsePrefix(framing, b)
			if n == 0 {
				continue
			}
			var again [MaxPrefix]byte
			n = PutPrefix(&again, framing, p.Size+p.Padding)
			p.QuickAck = false
			if got, _, _ := ParsePrefix(framing, again[MaxPrefix-n:]); got != p || p.Size > MaxPacket {
				t.Errorf("%v %x: %+v comes back as %+v", framing, b, p, got)
			}
		}
	})
}

func TestRequestOnTheWire(t *testing.T) {
	o := Origin{
		Conn: 7, Client: netip.MustParseAddrPort("192.0.2.17:4660"), Proxy: netip.MustParseAddrPort("[2001:db8::1]:443"),
		Tag: [16]byte{0: 0xaa, 15: 0xbb}, Framing: mtproto.Padded,
	}
	frame := append(o.AppendHead(nil, Prefix{Size: 28, QuickAck: true}), make([]byte, 28)...)
	CheckRequest(frame)
	(&Writer{seq: 5}).Number(frame)
	want := strings.Join(strings.Fields(`
		7c000000 05000000 eef1ce36 0a1002a0 0700000000000000
		00000000000000000000ffffc0000211 34120000
		20010db8000000000000000000000001 bb010000
		18000000 ae261edb 10 aa0000000000000000000000000000bb 000000`), "")
	if got := hex.EncodeToString(frame[:RequestHead]); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestCheckRequest(t *testing.T) {
	const msgsAck = 0x62d6b459
	for _, c := range []struct {
		name         string
		key          uint64
		length, call uint32
		size         int
		want         bool
	}{
		{"encrypted", 1, 0, 0, 56, true},
		{"encrypted, with a cut header", 1, 0, 0, 52, false},
		{"key exchange", 0, 20, reqPQMulti, 40, true},
		{"key exchange with padding", 0, 320, reqDHParams, 596, true},
		{"longer than its packet", 0, 24, reqPQ, 40, false},
		{"negative length", 0, 1<<32 - 4, reqPQ, 40, false},
		{"no nonce", 0, 8, setClientDHParams, 40, false},
		{"another call", 0, 20, msgsAck, 40, false},
	} {
		frame := le.AppendUint64(new(Origin).AppendHead(nil, Prefix{Size: c.size}), c.key)
		frame = le.AppendUint32(le.AppendUint32(le.AppendUint64(frame, 0), c.length), c.call)
		if got := CheckRequest(frame); got != c.want {
			t.Errorf("%s: forwarded is %v", c.name, got)
		}
	}
}
