package bench

import (
	"bytes"
	"fmt"
	"net"

	"github.com/pires/go-proxyproto"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func udpSuite() suite {
	return suite{
		name: "udp", title: "UDP: a PROXY v2 header on every datagram, transparent send",
		contenders: []contender{
			{name: noProxy, role: floor, start: datagrams(nil)},
			{name: "go-mmproxy", role: peer, start: datagrams(goMMProxy("udp"))},
			{name: "mmgate", start: datagrams(mmgateFlags("udp"))},
		},
		workloads: []workload{
			{name: "round-trip", run: roundTrips, rows: cpuRows("Round trip", "µs", bestPeer().atMost(1))},
			{name: "idle", run: idle(5000, messageSize), fresh: true, rounds: 3, without: []string{noProxy}, rows: []row{
				{"Idle flow, KB", itself().atMost(1)}, {"Idle flow, descriptors", itself()},
			}},
		},
	}
}

func datagrams(start front) func(*stage) *proxy {
	return func(s *stage) *proxy {
		p := &proxy{stage: s, host: tune(lab.NewHost(s))}
		senders := fake.NewUDPEcho(s, p.host.ListenUDP(backendAddr))
		if start == nil {
			p.dial = func(caller) (session, error) {
				conn, err := p.host.TryDial("udp", "", backendAddr)
				return &datagramClient{Conn: conn}, err
			}
			return p
		}
		p.process = start(s, p.host)
		p.dial = func(c caller) (session, error) {
			header, err := proxyproto.HeaderProxyFromAddrs(2, &net.UDPAddr{IP: net.ParseIP(c.from), Port: claimedPort},
				&net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: proxyPort}).Format()
			if err != nil {
				return nil, err
			}
			conn, err := p.host.TryDial("udp", "", proxyAddr)
			return &datagramClient{Conn: conn, header: header}, err
		}
		c := p.newcomer(0)
		lab.Check(s, p.visit(c))
		if got, want := senders.Last(s), lab.Addr(c.from, claimedPort); got != want {
			s.Fatalf("the backend saw %s, want %s", got, want)
		}
		return p
	}
}

type datagramClient struct {
	net.Conn
	header, buffer []byte
}

func (c *datagramClient) Echo(size int) error {
	c.buffer = append(append(c.buffer[:0], c.header...), mt.Pattern(size)...)
	if _, err := c.Write(c.buffer); err != nil {
		return err
	}
	clear(c.buffer)
	n, err := c.Read(c.buffer)
	if err == nil && !bytes.Equal(c.buffer[:n], mt.Pattern(size)) {
		return fmt.Errorf("a wrong datagram of %d bytes came back", n)
	}
	return err
}
