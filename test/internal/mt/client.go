package mt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"
)

// ErrNotProxy means that the answer to a FakeTLS hello came from something that
// does not know the secret, such as the mask site.
var ErrNotProxy = errors.New("the answer is not a proxy's")

// An Opening is the start of a connection. Opening it twice is a replay.
type Opening struct {
	// Flight is all that the client sends before it reads: the hello, or
	// without FakeTLS the obfuscated2 header.
	Flight []byte

	options       Options
	hello, header []byte
}

// NewOpening draws the random parts of a handshake.
func NewOpening(o Options) *Opening {
	if o.Mode == Classic {
		o.Framing = cmp.Or(o.Framing, Abridged)
	}
	o.Framing, o.DC, o.InnerSecret = cmp.Or(o.Framing, Padded), cmp.Or(o.DC, 2), cmp.Or(o.InnerSecret, o.Secret)
	opening := &Opening{options: o, header: newHeader(decodeSecret(o.InnerSecret), o.Framing, o.DC)}
	opening.Flight = opening.header
	if o.Mode == TLS {
		opening.hello = clientHello(o)
		opening.Flight = splitHello(opening.hello, max(1, o.HelloRecords))
	}
	return opening
}

// Handshake opens conn as a client. Without FakeTLS a proxy sends no answer, so
// only a later Echo shows that the client got in.
func Handshake(conn net.Conn, o Options) (*Conn, error) {
	return NewOpening(o).Open(conn)
}

// Connect is Handshake and one Echo, and fails the test unless both work.
func Connect(t testing.TB, conn net.Conn, o Options) *Conn {
	t.Helper()
	c, err := Handshake(conn, o)
	if err == nil {
		err = c.Echo(64)
	}
	if err != nil {
		t.Fatalf("%v client %v: %v", o.Mode, conn.LocalAddr(), err)
	}
	return c
}

// Open performs the handshake on conn.
func (o *Opening) Open(conn net.Conn) (*Conn, error) {
	c := &Conn{Conn: conn, Mode: o.options.Mode, Framing: o.options.Framing, DC: o.options.DC,
		Secret: o.options.Secret, recordSize: cmp.Or(o.options.RecordSize, maxRecord), client: true, longRecords: o.options.LongRecords}
	c.encrypt, c.decrypt, _ = streams(o.header, decodeSecret(o.options.InnerSecret))
	if c.Mode != TLS && o.options.Coalesce {
		c.held = o.header
		return c, nil
	}
	if err := c.writePieces(o.Flight, o.options.Pieces); err != nil || c.Mode != TLS {
		return c, err
	}
	if err := c.readServerHello(o.hello); err != nil {
		return c, fmt.Errorf("read the server hello: %w", err)
	}
	c.held = o.header
	if o.options.Coalesce {
		return c, nil
	}
	_, err := c.Write(nil)
	return c, err
}

func (c *Conn) writePieces(flight []byte, sizes []int) error {
	for _, size := range sizes {
		if size >= len(flight) {
			break
		}
		if err := c.writeWire(flight[:size]); err != nil {
			return err
		}
		flight = flight[size:]
		time.Sleep(2 * time.Millisecond)
	}
	return c.writeWire(flight)
}

func (c *Conn) readServerHello(hello []byte) error {
	for _, kind := range []string{serverHelloRecord, cipherSpecRecord, dataRecord} {
		record, err := c.takeRecord(kind)
		if errors.Is(err, errRecordType) {
			return fmt.Errorf("%w: %w", ErrNotProxy, err)
		} else if err != nil {
			return err
		}
		c.Hello = slices.Concat(c.Hello, record)
	}
	if len(c.Hello) < randomEnd ||
		!bytes.Equal(c.Hello[randomAt:randomEnd], sign(decodeSecret(c.Secret), hello[randomAt:randomEnd], c.Hello)) {
		return fmt.Errorf("%w: wrong HMAC", ErrNotProxy)
	}
	if len(c.unread) > 0 {
		return errors.New("bytes came right behind it, which the apps refuse")
	}
	return nil
}
