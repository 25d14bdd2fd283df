package rpc

import (
	"errors"
	"math/bits"

	"mmgate/gateway/internal/mtproto"
)

// Bounds on a client's packet, the same as in Telegram's MTProxy.
const (
	MinPacket = 28
	MaxPacket = 1<<20 - 4096

	// MaxPrefix is the longest length prefix, and the length of a quick ack.
	MaxPrefix = 4
	// MaxPadding is the most that may follow a padded packet sent to a client.
	MaxPadding = 3

	abridgedLong = 0x7f
	abridgedAck  = 0x80
	lengthAck    = 1 << 31
)

// ErrPacket means that a client's length prefix is impossible or out of bounds.
var ErrPacket = errors.New("bad packet length")

// A Prefix announces one packet from a client.
type Prefix struct {
	Size     int // bytes to forward, a multiple of 4
	Padding  int // bytes after those to drop
	QuickAck bool
}

// ParsePrefix reads the length prefix that starts b and returns its length, or
// 0 when b holds only part of it.
func ParsePrefix(f mtproto.Framing, b []byte) (p Prefix, n int, err error) {
	var length uint32
	switch abridged := f == mtproto.Abridged; {
	case abridged && len(b) > 0 && b[0]&^abridgedAck != abridgedLong:
		length, p.QuickAck, n = uint32(b[0]&^abridgedAck)*wordLen, b[0]&abridgedAck != 0, 1
	case len(b) < MaxPrefix:
		return p, 0, nil
	case abridged:
		length, p.QuickAck, n = le.Uint32(b)>>8*wordLen, b[0]&abridgedAck != 0, MaxPrefix
	default:
		length, p.QuickAck, n = le.Uint32(b)&^lengthAck, le.Uint32(b)&lengthAck != 0, MaxPrefix
	}
	p.Padding = int(length % wordLen)
	p.Size = int(length) - p.Padding
	if p.Size < wordLen || p.Size > MaxPacket || p.Padding != 0 && f != mtproto.Padded {
		return Prefix{}, 0, ErrPacket
	}
	return p, n, nil
}

// PutPrefix writes the prefix of a packet for a client at the end of b, and
// returns its length. size includes any padding.
func PutPrefix(b *[MaxPrefix]byte, f mtproto.Framing, size int) int {
	switch words := size / wordLen; {
	case f != mtproto.Abridged:
		le.PutUint32(b[:], uint32(size))
	case words < abridgedLong:
		b[MaxPrefix-1] = byte(words)
		return 1
	default:
		le.PutUint32(b[:], uint32(words)<<8|abridgedLong)
	}
	return MaxPrefix
}

// PutAck writes a quick ack for a client.
func PutAck(b *[MaxPrefix]byte, f mtproto.Framing, token uint32) {
	if f == mtproto.Abridged {
		token = bits.ReverseBytes32(token)
	}
	le.PutUint32(b[:], token)
}
