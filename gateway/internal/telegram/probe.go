package telegram

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"mmgate/gateway/internal/mtproto"
)

const (
	// probeTimeout is for the connection, and then again for the answer.
	probeTimeout = 3 * time.Second

	nonceAt, nonceEnd = 24, 40 // in the request and in its answer
	maxProbeAnswer    = 1024   // a resPQ takes about 100 bytes
	errorLen          = 4      // of a packet that holds only an error code
)

var (
	errNoAnswer = errors.New("accepted the connection")

	// ErrNotTelegram means that something else has answered in a DC's place.
	ErrNotTelegram = errors.New("the answer is not Telegram's")
)

// A DialFunc connects to a DC's address by one way out.
type DialFunc func(context.Context, netip.AddrPort) (*net.TCPConn, error)

func dialDirect(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error) {
	return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, addr)
}

func probeHealth(ctx context.Context, dial DialFunc, dc int16, addr netip.AddrPort) health {
	switch err := Probe(ctx, dial, dc, addr); {
	case err == nil:
		return answers
	case errors.Is(err, errNoAnswer):
		return ignoring
	default:
		return unknown
	}
}

// Probe asks an address for the first step of a key exchange, which a DC gives to anyone.
func Probe(ctx context.Context, dial DialFunc, dc int16, addr netip.AddrPort) error {
	dialing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := dial(dialing, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout)) // fails only on a closed connection
	switch err := askForKey(conn, dc); {
	case err == nil:
		return nil
	case errors.Is(err, ErrNotTelegram):
		return fmt.Errorf("%v %w, but %w", addr, errNoAnswer, err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%v %w and stayed silent", addr, errNoAnswer)
	default:
		return fmt.Errorf("%v %w and closed it without an answer", addr, errNoAnswer)
	}
}

func askForKey(conn io.ReadWriter, dc int16) error {
	le := binary.LittleEndian
	var opening mtproto.Header
	session := mtproto.Dial(&opening, mtproto.Padded, dc, nil)
	question := keyExchangeRequest()
	frame := append(le.AppendUint32(nil, uint32(len(question))), question...)
	session.Up.XOR(frame, frame)
	if _, err := conn.Write(append(opening[:], frame...)); err != nil {
		return err
	}
	read := func(n uint32) ([]byte, error) {
		b := make([]byte, n)
		_, err := io.ReadFull(conn, b)
		session.Down.XOR(b, b)
		return b, err
	}
	prefix, err := read(4)
	if err != nil {
		return err
	}
	size := le.Uint32(prefix)
	if size < errorLen || size > maxProbeAnswer {
		return ErrNotTelegram
	}
	answer, err := read(size)
	switch {
	case err != nil:
		return err
	case size < nonceEnd && int32(le.Uint32(answer)) < 0:
		// An error code is an answer too. Clients can provoke -429, and must not take a way out of use by that.
		return nil
	case size < nonceEnd || !bytes.Equal(answer[nonceAt:nonceEnd], question[nonceAt:]):
		return ErrNotTelegram
	}
	return nil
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
