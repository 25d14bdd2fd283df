package mt

import (
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
)

var errRecordType = errors.New("unexpected TLS record")

// A Conn is an open connection. Read and Write carry the decrypted stream; Send
// and Recv carry packets inside it. One goroutine may read while another writes.
type Conn struct {
	net.Conn

	Mode    Mode
	Framing Framing
	DC      int
	Secret  string
	Hello   []byte   // the other side's FakeTLS flight
	Acks    []uint32 // quick acks that Recv has passed over

	// LongPadding makes Expect take up to 15 bytes of padding, as the apps do. Some proxies add that many.
	LongPadding bool

	// Bytes on the wire, with the handshake and record headers, and bytes of
	// the stream alone, with its framing.
	WireSent, WireReceived, StreamSent, StreamReceived atomic.Int64

	client, longRecords bool

	// These belong to the reader.
	decrypt        cipher.Stream
	buffer, unread []byte // unread is a part of buffer
	recordLeft     int
	packet         []byte

	// These belong to the writer.
	encrypt    cipher.Stream
	held       []byte // the header, until the first write
	recordSize int
	frame, out []byte
}

// CloseWrite shuts down the writing side.
func (c *Conn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

// Write sends p in one write.
func (c *Conn) Write(p []byte) (int, error) {
	out, held := c.out[:0], c.held
	c.held = nil
	if c.Mode == TLS && held != nil {
		out = append(out, changeCipherSpec...)
	}
	for rest := p; len(held)+len(rest) > 0; {
		size := len(held) + len(rest)
		if c.Mode == TLS {
			size = min(size, c.recordSize)
			out = binary.BigEndian.AppendUint16(append(out, dataRecord...), uint16(size))
		}
		n := min(size, len(held))
		out, held = append(out, held[:n]...), held[n:]
		at, n := len(out), size-n
		out = slices.Grow(out, n)[:at+n]
		c.encrypt.XORKeyStream(out[at:], rest[:n])
		rest = rest[n:]
	}
	c.out = out
	if err := c.writeWire(out); err != nil {
		return 0, err
	}
	c.StreamSent.Add(int64(len(p)))
	return len(p), nil
}

func (c *Conn) writeWire(p []byte) error {
	n, err := c.Conn.Write(p)
	c.WireSent.Add(int64(n))
	return err
}

// Read returns the next bytes of the stream.
func (c *Conn) Read(p []byte) (int, error) {
	part, err := c.takeStream(len(p))
	c.decrypt.XORKeyStream(p, part)
	c.StreamReceived.Add(int64(len(part)))
	return len(part), err
}

// takeStream returns up to limit bytes of the stream, still encrypted.
func (c *Conn) takeStream(limit int) ([]byte, error) {
	for c.Mode == TLS && c.recordLeft == 0 {
		size, err := c.peekRecord(dataRecord)
		if err != nil {
			return nil, err
		}
		if c.client && (size == 0 || size > maxRecord && !c.longRecords) {
			return nil, fmt.Errorf("the proxy sent a TLS record of %d bytes", size)
		}
		c.take(recordHeaderSize)
		c.recordLeft = size
	}
	if err := c.fill(1); err != nil {
		return nil, err
	}
	n := min(limit, len(c.unread))
	if c.Mode == TLS {
		n = min(n, c.recordLeft)
		c.recordLeft -= n
	}
	return c.take(n), nil
}

// peekRecord returns the size of the next record's body.
func (c *Conn) peekRecord(kind string) (int, error) {
	if err := c.fill(recordHeaderSize); err != nil {
		return 0, err
	}
	if string(c.unread[:len(kind)]) != kind {
		return 0, fmt.Errorf("%w: %q, want %q", errRecordType, c.unread[:min(len(c.unread), 16)], kind)
	}
	return int(binary.BigEndian.Uint16(c.unread[len(kind):])), nil
}

// takeRecord returns the next record with its header.
func (c *Conn) takeRecord(kind string) ([]byte, error) {
	size, err := c.peekRecord(kind)
	if err == nil {
		err = c.fill(recordHeaderSize + size)
	}
	if err != nil {
		return nil, err
	}
	return c.take(recordHeaderSize + size), nil
}

// take returns n unread bytes, which are good until the next fill.
func (c *Conn) take(n int) []byte {
	part := c.unread[:n]
	c.unread = c.unread[n:]
	return part
}

// fill reads until n bytes are unread. The buffer starts small, for the sake of
// short connections, and grows with the traffic.
func (c *Conn) fill(n int) error {
	for len(c.unread) < n {
		if size := max(n, 4<<10, min(int(c.WireReceived.Load()/4), 256<<10)); size > len(c.buffer) {
			c.buffer = make([]byte, max(size, 2*len(c.buffer)))
		}
		kept := copy(c.buffer, c.unread)
		got, err := c.Conn.Read(c.buffer[kept:])
		c.unread = c.buffer[:kept+got]
		c.WireReceived.Add(int64(got))
		if got == 0 && err != nil {
			return err
		}
	}
	return nil
}
