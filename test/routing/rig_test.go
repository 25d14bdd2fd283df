// Package routing_test proves, from the backend's side, that the gateway's
// routing carries a client's address, and that it looks after itself.
package routing_test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	publicPort  = 5000
	backendPort = 9000

	remoteRule = "fwmark 0x73" // only backends that are not on loopback need it
)

var loopback = lab.End{IP4: "127.0.0.1", IP6: "::1"}

// A rig is three hosts. The edge does not forward unless a test says so.
//
//	client ---- 198.51.100.1  edge  10.0.2.1 ---- 10.0.2.2  remote
//	            2001:db8:1::1       fd00:2::1     fd00:2::2
type rig struct {
	*testbed.Bed
	remote     *lab.Host
	inner, far lab.End // the edge's and the remote host's ends of their link
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	lab.Need(t, "nft")
	s := &rig{Bed: testbed.New(t), remote: lab.NewHost(t)}
	s.inner, s.far = lab.Link(s.Edge, s.remote, "10.0.2.0/24", "fd00:2::/64")
	s.remote.DefaultRoute(s.inner)
	return s
}

func (s *rig) forward() {
	s.Edge.Sysctl("net.ipv4.ip_forward", "1")
	s.Edge.Sysctl("net.ipv6.conf.all.forwarding", "1")
}

// front is the config that leads a port, for TCP and UDP, to the backend port of an end's addresses.
func front(port int, to lab.End) string {
	return fmt.Sprintf(`
[[listen]]
addr = ":%[1]d"
protocol = "tcp"
to = "p%[1]d"
[[listen]]
addr = ":%[1]d"
protocol = "udp"
to = "p%[1]d"
[pool.p%[1]d]
backends = [%[2]q, %[3]q]
`, port, lab.Addr(to.IP4, backendPort), lab.Addr(to.IP6, backendPort))
}

// serve starts TCP and UDP backends that tell each client who they take it for.
func (s *rig) serve(h *lab.Host, ips ...string) {
	for _, ip := range ips {
		fake.NewBanner(s.T, h.Listen(lab.Addr(ip, backendPort)))
		go tellSenders(h.ListenUDP(lab.Addr(ip, backendPort)))
	}
}

// tellSenders answers a datagram with a line that names its sender, and then the datagram.
func tellSenders(conn *net.UDPConn) {
	for buffer := make([]byte, 1<<16); ; {
		n, sender, err := conn.ReadFromUDP(buffer)
		if err != nil {
			return
		}
		_, _ = conn.WriteToUDP(fmt.Appendf(nil, "%v\n%s", sender, buffer[:n]), sender) // the client sees the loss
	}
}

// reach connects to a port of the edge over TCP and UDP in both families.
func (s *rig) reach(port int) []net.Conn {
	s.T.Helper()
	var conns []net.Conn
	for _, ip := range []string{lab.Edge4, lab.Edge6} {
		conn := s.Client.Dial(lab.Addr(ip, port))
		if seen := fake.ReadBanner(s.T, conn); seen != conn.LocalAddr().String() {
			s.T.Fatalf("over TCP the backend sees %s, want %v", seen, conn.LocalAddr())
		}
		conns = append(conns, conn, s.Client.DialUDP(lab.Addr(ip, port)))
	}
	s.use(conns)
	return conns
}

// use checks that the connections carry more than a packet holds, and that the backend sees the client.
func (s *rig) use(conns []net.Conn) {
	s.T.Helper()
	payload := strings.Repeat("0123456789", 400)
	for _, conn := range conns {
		if _, isTCP := conn.(*net.TCPConn); isTCP {
			lab.Check(s.T, fake.RoundTrip(conn, []byte(strings.Repeat(payload, 20))))
			continue
		}
		_, err := conn.Write([]byte(payload))
		lab.Check(s.T, err)
		answer := make([]byte, 1<<16)
		n, err := conn.Read(answer)
		lab.Check(s.T, err)
		if seen, echo, _ := strings.Cut(string(answer[:n]), "\n"); seen != conn.LocalAddr().String() || echo != payload {
			s.T.Fatalf("over UDP the backend sees %s and %d bytes, want %v and %d", seen, len(echo), conn.LocalAddr(), len(payload))
		}
	}
}

// prove is reach for a moment.
func (s *rig) prove(port int) {
	s.T.Helper()
	for _, conn := range s.reach(port) {
		conn.Close()
	}
}

// routing lists the edge's rules, the routes of its numbered tables, and its nftables without their sets' content.
func (s *rig) routing() string {
	s.T.Helper()
	lines := strings.Split(s.Edge.Sh(`ip rule; ip -6 rule; ip route list table all | grep 'table [0-9]' || true; nft --terse list ruleset`), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func (s *rig) wantRouting(want string) {
	s.T.Helper()
	if got := s.routing(); got != want {
		s.T.Fatalf("the routing is\n%s\nwant\n%s", got, want)
	}
}

func (s *rig) awaitRouting(want string) {
	s.T.Helper()
	lab.EventuallyEqual(s.T, "the routing", want, s.routing)
}

func stop(t *testing.T, p *lab.Process) {
	t.Helper()
	if code := p.Stop(); code != 0 {
		t.Fatalf("exit %d", code)
	}
}
