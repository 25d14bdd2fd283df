// Package udp_test sends datagrams through the gateway, and watches both ends.
package udp_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	proxyproto "github.com/pires/go-proxyproto"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	public4 = lab.Edge4 + ":5000"
	public6 = "[" + lab.Edge6 + "]:5000"

	// Clients whose addresses appear only in headers.
	alice = "203.0.113.7:4000"
	bob   = "203.0.113.8:4001"
	carol = "[2001:db8:77::7]:4002"

	trusted = `proxy_protocol = ["` + lab.Client4 + `", "` + lab.Client6 + `"]`
	oneEach = `backends = ["127.0.0.1:9000", "[::1]:9000"]`
)

// A rig is lab.Pair with a backend on the edge's wildcard address, port 9000.
type rig struct {
	*testbed.Bed
	backend socket
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	s := &rig{Bed: testbed.New(t)}
	s.backend = s.socket(s.Edge, ":9000")
	return s
}

// config is a UDP listener on port 5000 and its pool, each with more lines.
func config(listener, pool string) string {
	return "loops = 2\n[[listen]]\naddr = \":5000\"\nprotocol = \"udp\"\nto = \"p\"\n" + listener + "\n[pool.p]\n" + pool + "\n"
}

func (s *rig) start(listener, pool string) { s.Run(config(listener, pool)) }

func (s *rig) reload(config string) {
	before := strings.Count(s.Log(), "reloaded")
	s.Configure(config)
	s.Signal(syscall.SIGHUP)
	s.Await("the reload", func() bool { return strings.Count(s.Log(), "reloaded") > before })
}

// A socket is a client, a balancer or a backend.
type socket struct {
	*net.UDPConn
	T testing.TB
}

func (s *rig) socket(h *lab.Host, addr string) socket { return socket{h.ListenUDP(addr), s.T} }

// sender opens a socket on the client host, on a port of its own.
func (s *rig) sender() socket { return s.socket(s.Client, lab.Client4+":0") }

func (s socket) addr() string { return s.LocalAddr().String() }

func (s socket) send(to, text string) {
	s.T.Helper()
	_, err := s.WriteToUDPAddrPort([]byte(text), netip.MustParseAddrPort(to))
	lab.Check(s.T, err)
}

func (s socket) read() (text, from string) {
	s.T.Helper()
	s.SetReadDeadline(time.Now().Add(lab.Patience))
	buffer := make([]byte, 1<<16)
	n, sender, err := s.ReadFromUDP(buffer)
	lab.Check(s.T, err)
	return string(buffer[:n]), sender.String()
}

// want reads the next datagram, and returns its sender.
func (s socket) want(text string) (from string) {
	s.T.Helper()
	got, from := s.read()
	if got != text {
		s.T.Fatalf("%s got %.80q from %s, want %.80q", s.addr(), got, from, text)
	}
	return from
}

func (s socket) wantFrom(sender, text string) {
	s.T.Helper()
	if from := s.want(text); from != sender {
		s.T.Fatalf("%s got %.80q from %s, want it from %s", s.addr(), text, from, sender)
	}
}

// through sends a payload to a backend, which sends it back. It returns the backend's peer.
func (s socket) through(to, header, payload string, backend socket) (peer string) {
	s.T.Helper()
	s.send(to, header+payload)
	peer = backend.want(payload)
	backend.send(peer, payload)
	if !strings.HasPrefix(header, spectrumMagic) {
		header = ""
	}
	s.wantFrom(to, header+payload)
	return peer
}

// as is through to public4, and checks whom the backend sees.
func (s socket) as(client, header, payload string, backend socket) {
	s.T.Helper()
	if peer := s.through(public4, header, payload, backend); peer != client {
		s.T.Fatalf("the backend sees %s, want %s", peer, client)
	}
}

// destOf is an address that client could have written to.
func destOf(client string) string {
	if netip.MustParseAddrPort(client).Addr().Is4() {
		return "192.0.2.1:53"
	}
	return "[2001:db8:99::1]:53"
}

func v2(client string) string { return v2To(client, destOf(client)) }

func v2To(client, dest string) string {
	udp := func(addr string) net.Addr { return net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr)) }
	header, err := proxyproto.HeaderProxyFromAddrs(2, udp(client), udp(dest)).Format()
	if err != nil {
		panic(err)
	}
	return string(header)
}

const (
	v2Signature   = "\r\n\r\n\x00\r\nQUIT\n"
	v2Local       = v2Signature + "\x20\x00\x00\x00"
	spectrumMagic = "\x56\xec"
)

func v1(client string) string { return v1To(client, destOf(client)) }

func v1To(client, dest string) string {
	from, to := netip.MustParseAddrPort(client), netip.MustParseAddrPort(dest)
	family := map[bool]int{true: 4, false: 6}[from.Addr().Is4()]
	return fmt.Sprintf("PROXY TCP%d %v %v %d %d\r\n", family, from.Addr(), to.Addr(), from.Port(), to.Port())
}

func spectrum(client string) string {
	from, to := netip.MustParseAddrPort(client), netip.MustParseAddrPort(destOf(client))
	a, b := from.Addr().As16(), to.Addr().As16()
	ports := []byte{byte(from.Port() >> 8), byte(from.Port()), byte(to.Port() >> 8), byte(to.Port())}
	return spectrumMagic + string(slices.Concat(a[:], b[:], ports))
}
