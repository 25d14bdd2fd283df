package failover

import (
	"encoding/binary"
	"testing"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/rpc"
)

func keeping(framing mtproto.Framing, plain string) *client {
	return &client{session: mtproto.Session{Framing: framing}, kept: (*relay.Buffer)(nil).Append([]byte(plain))}
}

func TestOnlyTheStartOfAFrameIsAnAnswer(t *testing.T) {
	const packet, quick = "\x04\x00\x00\x00abcd", "\x04\x00\x00\x80abcd"
	for _, c := range []struct {
		framing      mtproto.Framing
		sent, answer string
		want         bool
	}{
		{mtproto.Padded, packet, "\x54\x00\x00\x00", true},
		{mtproto.Padded, packet, "HTTP", false},
		{mtproto.Padded, packet, "\x00\x00\x00\x00", false},
		{mtproto.Padded, packet, "abc\x80", false},
		{mtproto.Padded, packet + quick, "abc\x80", true},
		{mtproto.Abridged, "\x01abcd", "\x01\x6c\xfe\xff", true},
		{mtproto.Abridged, "\x01abcd", "\x80abc", false},
		{mtproto.Abridged, "\x81abcd", "\x80abc", true},
	} {
		if got := startsFrame([4]byte([]byte(c.answer)), keeping(c.framing, c.sent)); got != c.want {
			t.Errorf("%q after %q: got %v", c.answer, c.sent, got)
		}
	}
}

func TestLargeFirstPacketsShareOneBound(t *testing.T) {
	prefix := string(binary.LittleEndian.AppendUint32(nil, rpc.MaxPacket))
	var clients []*client
	reserved := 0
	for range 100 {
		c := keeping(mtproto.Padded, prefix)
		c.measureFirst()
		clients, reserved = append(clients, c), reserved+c.reserved
	}
	if reserved > largeKeep || reserved < largeKeep-rpc.MaxPacket {
		t.Errorf("%d bytes are reserved", reserved)
	}
	for _, c := range clients {
		c.free()
	}
	if left := keptLarge.Load(); left != 0 {
		t.Errorf("%d bytes are still reserved", left)
	}
}
