package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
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

	// An acknowledgement is one of these bytes and padding. Any other datagram is echoed.
	askSingles   = 'o'
	askSegmented = 's'
	ackSize      = 48
)

// serveDatagrams is the backend. It notes the latest sender, and ends when conn is closed.
func serveDatagrams(conn *net.UDPConn, sender *atomic.Value) {
	request, flight := make([]byte, 2048), append([]byte(nil), mt.Pattern(flightSize*datagramSize)...)
	segmented := segmentOption(datagramSize)
	for {
		n, from, err := conn.ReadFromUDPAddrPort(request)
		if err != nil {
			return
		}
		// A failed write is a lost datagram, which the client notices.
		if n != ackSize {
			sender.Store(from.String())
			_, _ = conn.WriteToUDPAddrPort(request[:n], from)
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
		c, err := p.streaming(p.scaled(8), 2*p.window, func(_ int, s session, warm func()) error {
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
		if err := enableGRO(conn); err != nil {
			return err
		}
	}
	buffer, control := make([]byte, 64<<10), make([]byte, 64)
	// The numbers of the first datagram not asked for, the first still awaited, and the least that is in order.
	var asked, next, least uint64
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
		size := n
		if controlSize > 0 {
			size = int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):]))
		}
		if size != datagramSize || n%datagramSize != 0 {
			return fmt.Errorf("%d bytes came in datagrams of %d", n, size)
		}
		for at := 0; at < n; at += datagramSize {
			number := binary.BigEndian.Uint64(buffer[at:])
			if number < least {
				return fmt.Errorf("datagram %d came after %d", number, least-1)
			}
			least, next = number+1, max(next, number+1)
		}
		received.Add(int64(n))
		if next*datagramSize >= warmBytes {
			warm()
		}
	}
	return os.ErrDeadlineExceeded
}

func enableGRO(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_GRO, 1) })
	return errors.Join(controlErr, err)
}
