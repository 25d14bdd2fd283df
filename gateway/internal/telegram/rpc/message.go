package rpc

import (
	"net/netip"

	"mmgate/gateway/internal/mtproto"
)

// Type is the first word of a frame's payload.
type Type uint32

// The messages of an open link.
const (
	Request   Type = 0x36cef1ee // PROXY_REQ, ours: one packet from a client
	Answer    Type = 0x4403da0d // PROXY_ANS: one packet for a client
	Ack       Type = 0x3bac409b // SIMPLE_ACK: a quick ack for a client
	CloseConn Type = 0x1fcf425d // ours: the client has left
	CloseExt  Type = 0x5eb634a2 // close that client
	Ping      Type = 0x5730a2df
	Pong      Type = 0x8430eaa7
)

const connLen = 8

// parseMessage reads the start of a payload that goes on for rest more bytes.
func parseMessage(p []byte, rest int) Message {
	t, p := Type(le.Uint32(p)), p[wordLen:]
	switch {
	case t == Answer && len(p) == wordLen+connLen:
		return Message{Type: t, ID: le.Uint64(p[wordLen:]), Size: rest}
	case t == Ack && len(p) == connLen+wordLen && rest == 0:
		return Message{Type: t, ID: le.Uint64(p), Token: le.Uint32(p[connLen:])}
	case (t == CloseExt || t == Ping || t == Pong) && len(p) == connLen:
		return Message{Type: t, ID: le.Uint64(p)}
	}
	return Message{}
}

// ControlLen is the length of what AppendControl appends.
const ControlLen = 32

// AppendControl appends the frame of a CloseConn, Ping or Pong.
func (w *Writer) AppendControl(b []byte, t Type, id uint64) []byte {
	var payload [wordLen + connLen]byte
	le.PutUint32(payload[:], uint32(t))
	le.PutUint64(payload[wordLen:], id)
	return w.Append(b, payload[:])
}

// The layout of a Request's frame, up to its packet.
const (
	requestFlagsAt = frameHead + wordLen
	addressLen     = 16 + wordLen
	tagFieldLen    = 24 // constructor, length byte, tag, padding

	// RequestHead is the length of what Origin.AppendHead appends.
	RequestHead = requestFlagsAt + wordLen + connLen + 2*addressLen + wordLen + tagFieldLen

	tagConstructor = 0xdb1e26ae
)

// A Request's flags. Telegram's MTProxy sets none for padding, and neither do we.
const (
	flagUnencrypted  = 0x2
	flagTag          = 0x8
	flagsAlways      = 0x21000
	flagIntermediate = 0x20000000
	flagAbridged     = 0x40000000
	flagQuickAck     = 0x80000000
)

// An Origin is what every Request says about its client.
type Origin struct {
	Conn    uint64
	Client  netip.AddrPort
	Proxy   netip.AddrPort // the public address that the client connected to
	Tag     [16]byte
	Framing mtproto.Framing
}

// AppendHead appends the start of the frame that carries p. Once the packet's
// first bytes follow it, CheckRequest and Writer.Number complete it.
func (o *Origin) AppendHead(b []byte, p Prefix) []byte {
	flags := uint32(flagsAlways | flagTag | flagIntermediate)
	if o.Framing == mtproto.Abridged {
		flags ^= flagIntermediate | flagAbridged
	}
	if p.QuickAck {
		flags |= flagQuickAck
	}
	b = le.AppendUint32(b, uint32(RequestHead+p.Size+checksumLen))
	b = le.AppendUint32(b, 0)
	b = le.AppendUint32(b, uint32(Request))
	b = le.AppendUint32(b, flags)
	b = le.AppendUint64(b, o.Conn)
	b = appendAddress(appendAddress(b, o.Client), o.Proxy)
	b = le.AppendUint32(b, tagFieldLen)
	b = le.AppendUint32(b, tagConstructor)
	b = append(append(b, byte(len(o.Tag))), o.Tag[:]...)
	return append(b, 0, 0, 0)
}

func appendAddress(b []byte, a netip.AddrPort) []byte {
	ip := a.Addr().As16()
	return le.AppendUint32(append(b, ip[:]...), uint32(a.Port()))
}

// An MTProto packet starts with the id of its auth key. Without one, a message
// id, a length and a call follow in the clear.
const (
	minEncrypted = 56 // key id, message key and the encrypted header

	plainLengthAt = 16
	plainCallAt   = plainLengthAt + wordLen
	minPlainCall  = 20 // constructor and nonce

	reqPQ             = 0x60469778
	reqPQMulti        = 0xbe7e8ef1
	reqDHParams       = 0xd712e4be
	setClientDHParams = 0xf5045f1f
)

// CheckRequest looks at the start of a Request's frame, up to MinPacket bytes into its
// packet, and flags it if the packet names no auth key. False means that
// Telegram's MTProxy would drop the packet. We drop it too, so that no user can
// send on a shared link what the servers never get from the official proxy.
func CheckRequest(frame []byte) bool {
	packet, size := frame[RequestHead:], int64(le.Uint32(frame))-RequestHead-checksumLen
	if le.Uint64(packet) != 0 {
		return size >= minEncrypted
	}
	frame[requestFlagsAt] |= flagUnencrypted
	switch le.Uint32(packet[plainCallAt:]) {
	case reqPQ, reqPQMulti, reqDHParams, setClientDHParams:
		length := int64(le.Uint32(packet[plainLengthAt:]))
		return length >= minPlainCall && plainCallAt+length <= size
	}
	return false
}
