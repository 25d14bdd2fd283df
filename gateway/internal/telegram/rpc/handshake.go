package rpc

import (
	"crypto/md5" // the protocol's key derivation
	"crypto/sha1"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// A link opens with a nonce each way in the clear, then a handshake each way,
// encrypted. All four frames have the same length.
const (
	// NonceLen is the length of a nonce frame.
	NonceLen = frameHead + 32 + checksumLen
	// HandshakeLen is the length of a handshake frame with its filler.
	HandshakeLen = NonceLen + wordLen

	typeNonce     = 0x7acb87aa
	typeHandshake = 0x7682eef5
	typeRefusal   = 0x6a27beda
	schemeAES     = 1
	flagCRC32C    = 0x800

	// Bounds on the length of the secret that proxies share with Telegram.
	MinSecret, MaxSecret = 32, 256
)

// ErrSecret means that the server's nonce names another secret than ours.
var ErrSecret = errors.New("the server uses another secret")

// A Nonce is one side's opening.
type Nonce struct {
	Time   uint32
	Random [16]byte
}

// Frame returns the nonce's frame, which has no filler.
func (n Nonce) Frame(secret []byte) []byte {
	p := append(le.AppendUint32(nil, typeNonce), secret[:wordLen]...)
	p = le.AppendUint32(le.AppendUint32(p, schemeAES), n.Time)
	w := Writer{seq: nonceSeq}
	return w.Append(nil, append(p, n.Random[:]...))[:NonceLen]
}

// ParseNonce reads the server's nonce frame.
func ParseNonce(frame, secret []byte) (Nonce, error) {
	p, err := openingPayload(frame, nonceSeq)
	switch {
	case err != nil:
		return Nonce{}, err
	case len(p) != 32 || le.Uint32(p) != typeNonce:
		return Nonce{}, errors.New("not a nonce")
	case le.Uint32(p[4:]) != le.Uint32(secret) || le.Uint32(p[8:]) != schemeAES:
		return Nonce{}, ErrSecret
	}
	return Nonce{Time: le.Uint32(p[12:]), Random: [16]byte(p[16:])}, nil
}

// openingPayload checks the frame that starts b.
func openingPayload(b []byte, seq int32) ([]byte, error) {
	if len(b) < frameHead {
		return nil, ErrLength
	}
	n, err := checkHead(b, seq)
	switch {
	case err != nil:
		return nil, err
	case n > len(b):
		return nil, fmt.Errorf("%w %d", ErrLength, n)
	case CRC32.Update(0, b[:n-checksumLen]) != le.Uint32(b[n-checksumLen:]):
		return nil, ErrChecksum
	}
	return b[frameHead : n-checksumLen], nil
}

// A Session is everything that a link's keys are made from. The addresses are
// those that the server sees.
type Session struct {
	Client, Server           netip.AddrPort
	ClientNonce, ServerNonce Nonce
	Secret                   []byte
}

// SendKey returns the key and IV of what we send.
func (s *Session) SendKey() ([32]byte, [16]byte) { return s.derive("CLIENT") }

// ReceiveKey returns the key and IV of what the server sends.
func (s *Session) ReceiveKey() ([32]byte, [16]byte) { return s.derive("SERVER") }

func (s *Session) derive(purpose string) (key [32]byte, iv [16]byte) {
	m := slices.Concat(s.ServerNonce.Random[:], s.ClientNonce.Random[:])
	m = le.AppendUint32(m, s.ClientNonce.Time)
	m = le.AppendUint16(le.AppendUint32(m, number(s.Server.Addr())), s.Client.Port())
	m = append(m, purpose...)
	m = le.AppendUint16(le.AppendUint32(m, number(s.Client.Addr())), s.Server.Port())
	m = slices.Concat(m, s.Secret, s.ServerNonce.Random[:])
	if !s.Server.Addr().Unmap().Is4() {
		m = slices.Concat(m, s.Client.Addr().AsSlice(), s.Server.Addr().AsSlice())
	}
	m = append(m, s.ClientNonce.Random[:]...)

	head, tail := md5.Sum(m[1:]), sha1.Sum(m)
	return [32]byte(slices.Concat(head[:12], tail[:])), md5.Sum(m[2:])
}

// number returns an IPv4 address as a number, and 0 for IPv6.
func number(a netip.Addr) uint32 {
	if a = a.Unmap(); !a.Is4() {
		return 0
	}
	b := a.As4()
	return uint32(b[0])<<24 | uint32(b[1])<<16 | uint32(b[2])<<8 | uint32(b[3])
}

// A ProcessID names one end of a link. Zero fields in a peer's id match anything.
type ProcessID [12]byte

// NewProcessID returns the id of a process at addr.
func NewProcessID(addr netip.AddrPort, pid uint16, started uint32) ProcessID {
	b := le.AppendUint16(le.AppendUint32(nil, number(addr.Addr())), addr.Port())
	return ProcessID(le.AppendUint32(le.AppendUint16(b, pid), started))
}

// Handshake returns our handshake frame, which offers CRC32C.
func Handshake(us, server ProcessID) []byte {
	p := le.AppendUint32(le.AppendUint32(nil, typeHandshake), flagCRC32C)
	w := Writer{seq: handshakeSeq}
	return w.Append(nil, slices.Concat(p, us[:], server[:]))
}

// A RefusedError is the code with which the server turned down our handshake.
type RefusedError int32

func (e RefusedError) Error() string {
	return fmt.Sprintf("the server refused the handshake with code %d", int32(e))
}

// ParseHandshake reads the server's decrypted answer to Handshake, and returns
// the checksum of all later frames.
func ParseHandshake(frame []byte, us ProcessID) (Checksum, error) {
	p, err := openingPayload(frame, handshakeSeq)
	switch {
	case err != nil:
		return 0, err
	case len(p) >= 2*wordLen && le.Uint32(p) == typeRefusal:
		return 0, RefusedError(le.Uint32(p[wordLen:]))
	case len(p) != 32 || le.Uint32(p) != typeHandshake || ProcessID(p[20:]) != us:
		return 0, errors.New("not an answer to our handshake")
	case le.Uint32(p[wordLen:])&flagCRC32C != 0:
		return CRC32C, nil
	}
	return CRC32, nil
}
