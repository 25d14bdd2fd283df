package mask

import (
	"bytes"
	"errors"
	"io"
	"net"

	"golang.org/x/crypto/cryptobyte"

	"mmgate/gateway/internal/mtproto"
)

// maxRecorded bounds what a site can make a probe hold.
const maxRecorded = 128 << 10

// recorder keeps both sides of a handshake. It hands over one record at a time,
// so that what it has received ends exactly with the server's Finished.
type recorder struct {
	net.Conn
	onHello  func(hello []byte) // runs before the hello is sent
	preamble string             // goes in one write with the hello, so that OwnProbe sees both
	hello    []byte
	received []byte
	unread   []byte
}

func (r *recorder) Write(b []byte) (int, error) {
	if r.hello != nil {
		return r.Conn.Write(b)
	}
	r.hello = bytes.Clone(b)
	r.onHello(b)
	n, err := r.Conn.Write(append([]byte(r.preamble), b...))
	return max(n-len(r.preamble), 0), err
}

func (r *recorder) Read(b []byte) (int, error) {
	if len(r.unread) == 0 {
		record, err := readRecord(r.Conn)
		if err != nil {
			return 0, err
		}
		if r.received, r.unread = append(r.received, record...), record; len(r.received) > maxRecorded {
			return 0, errors.New("the site's handshake is too long")
		}
	}
	n := copy(b, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func readRecord(r io.Reader) ([]byte, error) {
	record := make([]byte, mtproto.RecordHeaderLen)
	if _, err := io.ReadFull(r, record); err != nil {
		return nil, err
	}
	if record[1] != 3 {
		return nil, errors.New("the answer is not TLS")
	}
	record = append(record, make([]byte, int(record[3])<<8|int(record[4]))...)
	_, err := io.ReadFull(r, record[mtproto.RecordHeaderLen:])
	return record, err
}

// shapeOf measures a TLS 1.3 server's first flight. Clients accept only one encrypted
// record, so Flight is the body of one that is as long on the wire as all of the server's.
func shapeOf(flight cryptobyte.String) (shape mtproto.Shape) {
	const handshake, encrypted = 0x16, 0x17
	var kind uint8
	var body cryptobyte.String
	wire := 0
	for flight.ReadUint8(&kind) && flight.Skip(2) && flight.ReadUint16LengthPrefixed(&body) {
		switch kind {
		case handshake:
			shape = shapeOfServerHello(body) // the last one, if the first asked for a retry
		case encrypted:
			wire += mtproto.RecordHeaderLen + len(body)
		}
	}
	shape.Flight = max(wire-mtproto.RecordHeaderLen, 0)
	return shape
}

func shapeOfServerHello(b cryptobyte.String) (shape mtproto.Shape) {
	const keyShare = 0x33
	var sessionID, extensions, value cryptobyte.String
	if !b.Skip(mtproto.RandomEnd-mtproto.RecordHeaderLen) || !b.ReadUint8LengthPrefixed(&sessionID) ||
		!b.ReadUint16((*uint16)(&shape.Suite)) || !b.Skip(1) || !b.ReadUint16LengthPrefixed(&extensions) {
		return shape
	}
	for i, id := 0, uint16(0); extensions.ReadUint16(&id) && extensions.ReadUint16LengthPrefixed(&value); i++ {
		if id == keyShare {
			shape.KeyShareFirst = i == 0
			value.ReadUint16((*uint16)(&shape.Group))
		}
	}
	return shape
}
