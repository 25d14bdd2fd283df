package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"

	"mmgate/test/internal/mt"
)

// The protocol of the plain TCP workloads. A request is one of these bytes and
// a 32-bit size or id.
const (
	askEcho    = 'e' // so many bytes follow, which come back
	askPart    = 'd' // a part of the download with this id comes back, and only such requests follow
	askEndless = 's' // bytes come back without end
	askUpload  = 'u' // so many bytes of mt.Pattern follow, and one byte comes back
	askPeer    = 'p' // a line with the backend's peer comes back

	requestSize = 5
	claimedPort = 5000 // outside the host's own range
)

var bigBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// expectPattern reads and checks size bytes of mt.Pattern.
func expectPattern(r io.Reader, size int) error {
	buffer := bigBuffers.Get().(*[256 << 10]byte)
	defer bigBuffers.Put(buffer)
	return expect(r, mt.Pattern(size), buffer[:])
}

func expect(r io.Reader, want, buffer []byte) error {
	for len(want) > 0 {
		n, err := r.Read(buffer[:min(len(buffer), len(want))])
		if !bytes.Equal(buffer[:n], want[:n]) {
			return fmt.Errorf("wrong bytes, %d before the end", len(want))
		}
		if want = want[n:]; err != nil && len(want) > 0 {
			return fmt.Errorf("%d bytes before the end: %w", len(want), err)
		}
	}
	return nil
}

// serveStream is the backend. After an error it closes, which the client reports.
func serveStream(conn net.Conn) {
	buffer := make([]byte, 512)
	for {
		n, err := io.ReadAtLeast(conn, buffer, requestSize)
		if err != nil || answer(conn, buffer[0], int(binary.BigEndian.Uint32(buffer[1:])), buffer[requestSize:n]) != nil {
			return
		}
	}
}

// answer serves a request, of whose body early has been read already.
func answer(conn net.Conn, kind byte, size int, early []byte) (err error) {
	body := io.MultiReader(bytes.NewReader(early), conn)
	switch kind {
	case askEcho:
		if len(early) < size {
			early = make([]byte, size)
			if _, err := io.ReadFull(body, early); err != nil {
				return err
			}
		}
		_, err = conn.Write(early)
	case askPart:
		send := func(part []byte) error {
			_, err := conn.Write(part)
			return err
		}
		for request := make([]byte, requestSize); err == nil; _, err = io.ReadFull(body, request) {
			answerPart(conn, uint32(size), send)
		}
	case askEndless:
		err = writeEndless(conn)
	case askUpload:
		if err = expectPattern(body, size); err == nil {
			_, err = conn.Write(mt.Pattern(1))
		}
	case askPeer:
		_, err = fmt.Fprintln(conn, conn.RemoteAddr())
	}
	return err
}

// A streamClient sends its PROXY header together with its first request.
type streamClient struct {
	net.Conn
	header, buffer []byte
}

func (c *streamClient) ask(kind byte, size int, body ...byte) error {
	c.buffer = binary.BigEndian.AppendUint32(append(append(c.buffer[:0], c.header...), kind), uint32(size))
	c.buffer, c.header = append(c.buffer, body...), nil
	_, err := c.Write(c.buffer)
	return err
}

func (c *streamClient) Echo(size int) error {
	if err := c.ask(askEcho, size, mt.Pattern(size)...); err != nil {
		return err
	}
	return expect(c, mt.Pattern(size), c.buffer)
}

func (c *streamClient) askPart(download uint32) error { return c.ask(askPart, int(download)) }
func (c *streamClient) readPart(size int) error       { return expectPattern(c, size) }
func (c *streamClient) askEndless() (net.Conn, error) { return c.Conn, c.ask(askEndless, 0) }

func (c *streamClient) Upload(size int) error {
	if err := c.ask(askUpload, size); err != nil {
		return err
	}
	if _, err := c.Write(mt.Pattern(size)); err != nil {
		return err
	}
	return expectPattern(c, 1)
}
