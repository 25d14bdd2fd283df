package bench

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/mt"
)

// A bulk download over UDP is clocked by the client's acknowledgements, as QUIC's is. Each brings a
// flight of numbered datagrams.
const (
	datagramSize = 1350
	flightSize   = 16
	flightsAhead = 4 // they fit in a socket's default buffer

	// The backend tells datagrams apart by size. An acknowledgement is one of these bytes, the
	// number of the next flight's first datagram, and padding.
	askSingles   = 'o'
	askSegmented = 's'
	ackSize      = 48
)

// A datagramBackend serves all flows on one socket.
type datagramBackend struct {
	conn     *net.UDPConn
	sender   atomic.Value  // of the latest echo
	received *atomic.Int64 // bytes of uploads
}

// serve ends when the socket is closed. A failed write is a lost datagram, which the client notices.
func (b *datagramBackend) serve() {
	conn, request, control := b.conn, make([]byte, 64<<10), make([]byte, 64)
	flight, segmented := slices.Clone(mt.Pattern(flightSize*datagramSize)), segmentOption(datagramSize)
	uploads := map[netip.AddrPort]*sequence{}
	for {
		n, controlSize, _, from, err := conn.ReadMsgUDPAddrPort(request, control)
		switch {
		case err != nil:
			return
		case n == messageSize:
			b.sender.Store(from.String())
			_, _ = conn.WriteToUDPAddrPort(request[:n], from)
			delete(uploads, from) // every flow starts with an echo
			continue
		case n != ackSize:
			upload := cmp.Or(uploads[from], new(sequence))
			uploads[from] = upload
			b.received.Add(int64(n))
			if err := upload.check(request[:n], control[:controlSize]); err != nil {
				_, _ = conn.WriteToUDPAddrPort([]byte(err.Error()), from)
			} else if *upload%flightSize == 0 {
				_, _ = conn.WriteToUDPAddrPort([]byte{0}, from)
			}
			continue
		}
		first := binary.BigEndian.Uint64(request[1:])
		for i := range flightSize {
			datagram := flight[i*datagramSize:][:datagramSize]
			binary.BigEndian.PutUint64(datagram, first+uint64(i))
			if request[0] == askSingles {
				_, _ = conn.WriteToUDPAddrPort(datagram, from)
			}
		}
		if request[0] == askSegmented {
			_, _, _ = conn.WriteMsgUDPAddrPort(flight, segmented, from)
		}
	}
}

// segmentOption is a control message with UDP_SEGMENT, on a 64-bit machine.
func segmentOption(size uint16) []byte {
	message := binary.NativeEndian.AppendUint64(nil, uint64(unix.CmsgLen(2)))
	message = binary.NativeEndian.AppendUint32(message, unix.SOL_UDP)
	message = binary.NativeEndian.AppendUint32(message, unix.UDP_SEGMENT)
	return append(binary.NativeEndian.AppendUint16(message, size), make([]byte, unix.CmsgSpace(2)-unix.CmsgLen(2))...)
}

// datagramBulk has 8 downloads. With offload, the backend sends with UDP_SEGMENT and the clients read
// with UDP_GRO, as QUIC stacks and WireGuard do. It gives ms per GB of the proxy and of the machine, and Gbit/s.
func datagramBulk(offload bool) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		c, err := p.streaming(p.scaled(8), p.window, func(_ int, s session, warm func()) error {
			return s.(*datagramClient).download(offload, &p.received, warm)
		})
		return append(c.perGigabyte(), 8/c.wall/1e9), err
	}
}

// download checks the size and order of datagrams until it fails, as it does when the client is closed.
func (c *datagramClient) download(offload bool, received *atomic.Int64, warm func()) error {
	conn, kind := c.Conn.(*net.UDPConn), byte(askSingles)
	if offload {
		kind = askSegmented
		if err := setGRO(conn, true); err != nil {
			return err
		}
	}
	buffer, control := make([]byte, 64<<10), make([]byte, 64)
	var least sequence
	var asked, next uint64 // the first datagram that is not asked for, and the first that is awaited
	for silences := 0; silences < 100; {
		for ; asked+flightSize <= next+flightsAhead*flightSize; asked += flightSize {
			c.buffer = binary.BigEndian.AppendUint64(append(append(c.buffer[:0], c.header...), kind), asked)
			if _, err := conn.Write(append(c.buffer, mt.Pattern(ackSize-9)...)); err != nil {
				return err
			}
			_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond)) // a failure shows in the read
		}
		n, controlSize, _, _, err := conn.ReadMsgUDPAddrPort(buffer, control)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			next, silences = asked, silences+1 // all in flight count as lost
			continue
		} else if err != nil {
			return err
		}
		if err := least.check(buffer[:n], control[:controlSize]); err != nil {
			return err
		}
		next = max(next, uint64(least))
		received.Add(int64(n))
		if next*datagramSize >= warmBytes {
			warm()
		}
	}
	return os.ErrDeadlineExceeded
}

// A sequence is the least number that the next datagram may have.
type sequence uint64

// check takes the bytes and control message of one read, which with UDP_GRO holds several datagrams.
func (s *sequence) check(read, control []byte) error {
	size := len(read)
	if len(control) > 0 {
		size = int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):]))
	}
	if size != datagramSize || len(read)%datagramSize != 0 {
		return fmt.Errorf("%d bytes came in datagrams of %d", len(read), size)
	}
	for datagram := range slices.Chunk(read, datagramSize) {
		number := sequence(binary.BigEndian.Uint64(datagram))
		if number < *s {
			return fmt.Errorf("datagram %d came after %d", number, *s-1)
		}
		*s = number + 1
	}
	return nil
}

// datagramUpload has 4 clients with one flight under way each, since all share the default buffer of one socket.
func datagramUpload(offload bool) func(*proxy) ([]float64, error) {
	return func(p *proxy) ([]float64, error) {
		if err := setGRO(p.datagrams.conn, offload); err != nil {
			return nil, err
		}
		c, err := p.streaming(p.scaled(4), p.window, func(_ int, s session, warm func()) error {
			return s.(*datagramClient).upload(offload, warm)
		})
		return c.perGigabyte(), errors.Join(err, setGRO(p.datagrams.conn, false))
	}
}

func (c *datagramClient) upload(offload bool, warm func()) error {
	conn, size := c.Conn.(*net.UDPConn), len(c.header)+datagramSize
	flight, answer := bytes.Repeat(slices.Concat(c.header, mt.Pattern(datagramSize)), flightSize), make([]byte, 256)
	writeSize, control := size, []byte(nil)
	if offload {
		writeSize, control = len(flight), segmentOption(uint16(size))
	}
	for sent, silences := uint64(0), 0; silences < 100; {
		for datagram := range slices.Chunk(flight, size) {
			binary.BigEndian.PutUint64(datagram[len(c.header):], sent)
			sent++
		}
		for piece := range slices.Chunk(flight, writeSize) {
			if _, _, err := conn.WriteMsgUDP(piece, control, nil); err != nil {
				return err
			}
		}
		_ = conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond)) // a failure shows in the read
		switch n, err := conn.Read(answer); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			silences++
		case err != nil:
			return err
		case n > 1:
			return fmt.Errorf("at the backend: %s", answer[:n])
		case sent*datagramSize >= warmBytes:
			warm()
		}
	}
	return os.ErrDeadlineExceeded
}

func setGRO(conn *net.UDPConn, on bool) error {
	value := 0
	if on {
		value = 1
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_GRO, value) })
	return errors.Join(controlErr, err)
}
