// Package rpc holds the wire formats of Telegram's middle proxies as pure
// functions: frames, the link handshake, messages, the server list, and the
// packet framings of clients, which a link has to take apart.
//
// The authority is Telegram's MTProxy (net/net-tcp-rpc-*.c, mtproto/mtproto-proxy.c).
// Integers are little-endian.
package rpc

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var le = binary.LittleEndian

// A frame is length, sequence number, payload and checksum. The length counts
// all four. Between frames come filler words that complete a cipher block.
const (
	wordLen     = 4
	blockLen    = 16
	frameHead   = 2 * wordLen
	checksumLen = wordLen
	minFrame    = frameHead + wordLen + checksumLen
	filler      = 4

	// MaxFrame is the longest frame accepted. No frame is held whole, so it
	// serves only to notice garbage early.
	MaxFrame = 1 << 26

	// NumberEnd is where a frame's sequence number ends.
	NumberEnd = frameHead

	// MaxTrailer is the most that Trailer appends.
	MaxTrailer = checksumLen + 3*wordLen

	nonceSeq     = -2
	handshakeSeq = -1
)

// Errors that end a link.
var (
	ErrLength   = errors.New("impossible frame length")
	ErrSequence = errors.New("frame out of sequence")
	ErrChecksum = errors.New("wrong frame checksum")
)

// A Writer numbers and checksums outgoing frames. Its first frame is number 0.
type Writer struct {
	Checksum Checksum
	seq      int32
}

// Number fills in the sequence number of the frame that starts at head, and
// whose length is already there.
func (w *Writer) Number(head []byte) {
	le.PutUint32(head[wordLen:], uint32(w.seq))
	w.seq++
}

// Trailer appends to b the checksum of a frame whose other parts are n bytes
// long, and then filler up to a whole number of cipher blocks.
func Trailer(b []byte, sum uint32, n int) []byte {
	b = le.AppendUint32(b, sum)
	for n += checksumLen; n%blockLen != 0; n += wordLen {
		b = le.AppendUint32(b, filler)
	}
	return b
}

// Append appends to b a whole frame with its filler.
func (w *Writer) Append(b, payload []byte) []byte {
	at := len(b)
	b = le.AppendUint32(b, uint32(frameHead+len(payload)+checksumLen))
	b = append(le.AppendUint32(b, 0), payload...)
	w.Number(b[at:])
	return Trailer(b, w.Checksum.Update(0, b[at:]), len(b)-at)
}

// checkHead returns the length of the frame that starts b.
func checkHead(b []byte, seq int32) (n int, err error) {
	if length := le.Uint32(b); length < minFrame || length > MaxFrame || length%wordLen != 0 {
		return 0, fmt.Errorf("%w %d", ErrLength, length)
	}
	if got := int32(le.Uint32(b[wordLen:])); got != seq {
		return 0, fmt.Errorf("%w: got %d, want %d", ErrSequence, got, seq)
	}
	return int(le.Uint32(b)), nil
}
