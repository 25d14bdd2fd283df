package network

import (
	"encoding/binary"
	"net"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// pausingListener is a listener whose connections pause 3 bytes after an X25519 ServerHello.
type pausingListener struct{ net.Listener }

func (l pausingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &pausingConn{Conn: conn}, err
}

type pausingConn struct {
	net.Conn
	done bool
}

func (c *pausingConn) Write(b []byte) (n int, err error) {
	if !c.done && len(b) > 130 {
		c.done = true
		n, _ = c.Conn.Write(b[:130])
		time.Sleep(20 * time.Millisecond)
	}
	rest, err := c.Conn.Write(b[n:])
	return n + rest, err
}

// segmentEnds makes a handshake in which the gateway's segments hold at most size bytes. It returns
// the reply, and the offsets at which its segments ended on the wire.
func segmentEnds(b *testbed.Bed, port, size int) (reply []byte, ends []int) {
	const timestampsOption = 12
	var tap *net.IPConn
	var conn net.Conn
	dialer := net.Dialer{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			lab.Check(b.T, syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, size+timestampsOption))
		})
	}}
	lab.Check(b.T, b.Client.Do(func() (err error) {
		if tap, err = net.ListenIP("ip4:tcp", nil); err != nil {
			return err
		}
		conn, err = dialer.Dial("tcp", lab.Addr(lab.Edge4, port))
		return err
	}))
	defer tap.Close()
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(lab.Patience))
	tap.SetDeadline(time.Now().Add(lab.Patience))
	reply = mt.Connect(b.T, conn, mt.Options{Secret: mt.Secret("alice"), HelloSize: 1800}).Hello

	var first uint32
	for segment := make([]byte, 1<<16); len(ends) == 0 || ends[len(ends)-1] < len(reply); {
		n, _, err := tap.ReadFromIP(segment)
		lab.Check(b.T, err)
		const syn = 2
		seq, payload := binary.BigEndian.Uint32(segment[4:]), n-int(segment[12]>>4)*4
		switch {
		case int(binary.BigEndian.Uint16(segment[2:])) != conn.LocalAddr().(*net.TCPAddr).Port:
		case segment[13]&syn != 0:
			first = seq + 1
		case payload > size:
			b.T.Fatalf("a segment of %d bytes, with room for %d", payload, size)
		case payload > 0:
			ends = append(ends, int(seq-first)+payload)
		}
	}
	return reply, ends
}

func TestNoSegmentOfTheReplyEndsWhereAndroidFails(t *testing.T) {
	t.Parallel()
	client, edge := lab.NewHost(t), lab.NewHost(t)
	near, _ := lab.Link(edge, client, "198.51.100.0/24")
	edge.Sh("ip link set " + near.Dev + " gso_max_segs 1") // or veth would pass whole writes on
	b := testbed.On(t, client, edge, lab.Edge4).WithTelegram()
	fake.NewWorker(t, edge.Listen("127.0.0.1:8080"), mt.Secret("alice"))
	fake.NewWorker(t, pausingListener{edge.Listen("127.0.0.1:8081")}, mt.Secret("alice"))
	b.Run(testbed.Config{
		MTProto: `mask_group = "mlkem"`, Users: testbed.Secrets("alice"),
		Tables: testbed.Listener(444, "mtproto", "whole") + testbed.Pool("whole", `health = "off"`, "127.0.0.1:8080") +
			testbed.Listener(445, "mtproto", "split") + testbed.Pool("split", `health = "off"`, "127.0.0.1:8081"),
	}.String())

	for _, c := range []struct {
		port, helloEnd int
		sizes          []int
	}{
		{443, 1215, []int{76, 243, 405, 608, 1208, 1214, 1215, 1216, 1220, 1225, 1226, 1227, 1448}},
		{444, 127, []int{126, 127, 133, 138, 1448}},
		{445, 127, []int{130, 1448}},
	} {
		for _, size := range c.sizes {
			reply, ends := segmentEnds(b, c.port, size)
			if helloEnd := 5 + int(binary.BigEndian.Uint16(reply[3:])); helloEnd != c.helloEnd {
				t.Fatalf("port %d: the ServerHello ends at %d", c.port, helloEnd)
			}
			for _, end := range ends {
				if end >= c.helloEnd && end <= c.helloEnd+11 {
					t.Errorf("port %d, segments of %d bytes: one ends at %d", c.port, size, end)
				}
			}
			if size == 1448 && ends[0] != min(size, len(reply)) {
				t.Errorf("port %d: the usual MSS gives segments that end at %v, unlike a web server's", c.port, ends)
			}
		}
	}
}
