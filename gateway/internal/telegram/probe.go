package telegram

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"mmgate/gateway/internal/mtproto"
)

// probeTimeout is for the connection, and then again for the answer.
const probeTimeout = 3 * time.Second

// probe asks an address for the first step of a key exchange, which a DC gives to anyone.
// As with a client's connection, any byte counts as an answer.
func probe(ctx context.Context, via *SOCKS5, dc int16, addr netip.AddrPort) health {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var conn *net.TCPConn
	var err error
	if via != nil {
		conn, err = via.connect(ctx, addr)
	} else {
		conn, err = new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, addr)
	}
	if err != nil {
		return unknown
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout)) // fails only on a closed connection

	var opening mtproto.Header
	session := mtproto.Dial(&opening, mtproto.Padded, dc, nil)
	question := keyExchangeRequest()
	frame := append(binary.LittleEndian.AppendUint32(nil, uint32(len(question))), question...)
	session.Up.XOR(frame, frame)
	if _, err := conn.Write(append(opening[:], frame...)); err != nil {
		return ignoring
	}
	if n, _ := conn.Read(frame); n == 0 {
		return ignoring
	}
	return answers
}

// keyExchangeRequest returns a req_pq_multi message, which ends with a fresh nonce of 16 bytes:
// https://core.telegram.org/mtproto/auth_key#dh-exchange-initiation
func keyExchangeRequest() []byte {
	const reqPQMulti = 0xbe7e8ef1
	var nonce [16]byte
	_, _ = rand.Read(nonce[:]) // never fails
	le := binary.LittleEndian
	b := le.AppendUint64(nil, 0)                            // no key
	b = le.AppendUint64(b, uint64(time.Now().Unix())<<32|4) // the message ID
	b = le.AppendUint32(b, uint32(4+len(nonce)))
	return append(le.AppendUint32(b, reqPQMulti), nonce[:]...)
}
