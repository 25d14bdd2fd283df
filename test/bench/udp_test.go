package bench

import (
	"bytes"
	"fmt"
	"net"

	"github.com/pires/go-proxyproto"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func udpSuite() suite {
	return suite{
		name: "udp", title: "UDP",
		contenders: []contender{
			{name: noProxy, role: floor, start: plainDatagrams(nil)},
			{name: "go-mmproxy", role: peer, start: datagrams(goMMProxy("udp"))},
			{name: "nginx", role: peer, start: plainDatagrams(nginxDatagrams)},
			{name: "mmgate", start: datagrams(mmgateFlags("udp"))},
		},
		workloads: []workload{
			{name: "bulk", run: datagramBulk(true), rows: bulkRows("Download, with offload", bestPeer().atMost(0.5))},
			{name: "singles", run: datagramBulk(false), rows: bulkRows("Download, datagram by datagram", bestPeer().atMost(1))},
			{name: "upload", run: datagramUpload(true), rows: cpuRows("Upload, with offload", "ms per GB", bestPeer().atMost(0.5))},
			{name: "upload-singles", run: datagramUpload(false), rows: cpuRows("Upload, datagram by datagram", "ms per GB", bestPeer().atMost(1))},
			{name: "round-trip", run: roundTrips, rows: cpuRows("Round trip", "µs", bestPeer().atMost(1))},
			{name: "idle", run: idle(5000, messageSize), fresh: true, rounds: 1, without: []string{noProxy, "nginx"}, rows: []row{
				{"Idle flow, KB", itself().atMost(1)}, {"Idle flow, descriptors", itself()},
			}},
		},
	}
}

func newDatagramProxy(s *stage) *proxy {
	p := &proxy{stage: s, host: tune(lab.NewHost(s))}
	p.datagrams = &datagramBackend{conn: p.host.ListenUDP(backendAddr), received: &p.received}
	go p.datagrams.serve()
	return p
}

// nginxDatagrams has the easier job, since nginx takes no PROXY header on UDP.
func nginxDatagrams(s *stage, h *lab.Host) *lab.Process {
	return s.serve(h, "udp", proxyPort, h.NginxCommand(fmt.Sprintf(
		"stream { server { listen %s udp; proxy_timeout 10s; proxy_pass %s; } }", proxyAddr, backendAddr))...)
}

// plainDatagrams have no header.
func plainDatagrams(start front) func(*stage) *proxy {
	return func(s *stage) *proxy {
		p := newDatagramProxy(s)
		addr := backendAddr
		if start != nil {
			p.process, addr = start(s, p.host), proxyAddr
		}
		p.dial = func(caller) (session, error) {
			conn, err := p.host.TryDial("udp", "", addr)
			return &datagramClient{Conn: conn}, err
		}
		return p
	}
}

// datagrams each have a PROXY v2 header, and are sent on from the address that it names.
func datagrams(start front) func(*stage) *proxy {
	return func(s *stage) *proxy {
		p := newDatagramProxy(s)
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
		if got, want := p.datagrams.sender.Load(), lab.Addr(c.from, claimedPort); got != want {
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
