package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"mmgate/test/internal/mt"
)

// The protocol of the plain TCP workloads. A request is one of these bytes and
// a 32-bit size.
const (
	askEcho     = 'e' // so many bytes follow, which come back
	askDownload = 'd' // so many bytes of mt.Pattern come back
	askUpload   = 'u' // so many bytes of mt.Pattern follow, and one byte comes back
	askStream   = 's' // all that follows comes back
	askPeer     = 'p' // a line with the backend's peer comes back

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
	case askDownload:
		_, err = conn.Write(mt.Pattern(size))
	case askUpload:
		if err = expectPattern(body, size); err == nil {
			_, err = conn.Write(mt.Pattern(1))
		}
	case askStream:
		// The wrappers keep the copy in this process, as with an ordinary server.
		_, err = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{body}, make([]byte, 64<<10))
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

func (c *streamClient) Download(size int) error {
	if err := c.ask(askDownload, size); err != nil {
		return err
	}
	return expectPattern(c, size)
}

func (c *streamClient) Upload(size int) error {
	if err := c.ask(askUpload, size); err != nil {
		return err
	}
	if _, err := c.Write(mt.Pattern(size)); err != nil {
		return err
	}
	return expectPattern(c, 1)
}

// pings is go-mmproxy's own benchmark: 50 connections stream "PING\r\n" to an
// echo server without waiting for it. The figures count one direction.
func pings(p *proxy) ([]float64, error) {
	batch := bytes.Repeat([]byte("PING\r\n"), 10_000)
	all, err := p.open(50, messageSize)
	defer all.close()
	if err != nil {
		return nil, err
	}
	c, err := p.measure(func() (float64, error) {
		batches, end := make([]float64, len(all)), time.Now().Add(p.window)
		err := together(len(all), func(i int) (err error) {
			batches[i], err = all[i].(*streamClient).flood(batch, end)
			return err
		})
		return sum(batches), err
	})
	return perGigabyte(c, len(batch)), err
}

// flood sends batches until end, and returns how many came back.
func (c *streamClient) flood(batch []byte, end time.Time) (batches float64, err error) {
	if err := c.ask(askStream, 0); err != nil {
		return 0, err
	}
	sent := make(chan error, 8) // so many batches are under way
	go func() {
		defer close(sent)
		for first := true; first || time.Now().Before(end); first = false {
			_, err := c.Write(batch)
			sent <- err
		}
	}()
	buffer := make([]byte, len(batch))
	for failure := range sent {
		if err == nil {
			err = failure
		}
		if err == nil {
			err = expect(c, batch, buffer)
			batches++
		}
	}
	return batches, err
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}
