package routing_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

// placements are where a backend can be. Each starts one, and returns the addresses to dial.
var placements = map[string]func(*rig) lab.End{
	"loopback":      func(s *rig) lab.End { s.serve(s.Edge, loopback.IP4, loopback.IP6); return loopback },
	"wildcard":      func(s *rig) lab.End { s.serve(s.Edge, ""); return loopback },
	"local address": func(s *rig) lab.End { s.serve(s.Edge, s.inner.IP4, s.inner.IP6); return s.inner },
	"other host":    func(s *rig) lab.End { s.serve(s.remote, ""); return s.far },
}

// firewall admits what ufw's defaults do, and the public port.
const firewall = `nft -f - <<END
table inet filter {
	chain input {
		type filter hook input priority filter; policy drop;
		iif lo accept
		ct state established,related accept
		meta l4proto ipv6-icmp accept
		meta l4proto { tcp, udp } th dport 5000 accept
	}
	chain forward {
		type filter hook forward priority filter; policy drop;
	}
}
END`

func TestEveryPlacement(t *testing.T) {
	t.Parallel()
	for host, prepare := range map[string]func(*rig){
		"plain": func(*rig) {},
		"strict router": func(s *rig) {
			s.forward()
			s.Edge.Sysctl("net.ipv4.conf.all.rp_filter", "1")
			s.Edge.Sysctl("net.ipv4.conf.all.src_valid_mark", "1")
			s.Edge.Sh(firewall)
		},
	} {
		for where, place := range placements {
			t.Run(host+"/"+where, func(t *testing.T) {
				s := newRig(t)
				prepare(s)
				before := s.routing()
				s.Run(front(publicPort, place(s)))
				s.prove(publicPort)
				stop(t, s.Process)
				s.wantRouting(before)
			})
		}
	}
}

func TestDirectClientsGoOn(t *testing.T) {
	s := newRig(t)
	s.serve(s.Edge, "")
	s.Run(front(publicPort, loopback) + front(publicPort+1, lab.End{IP4: lab.Edge4, IP6: lab.Edge6}))
	for _, port := range []int{publicPort, backendPort, publicPort + 1, backendPort} {
		s.prove(port)
	}
}

func TestPublicPortIsTheBackendsPort(t *testing.T) {
	s := newRig(t)
	s.serve(s.Edge, loopback.IP4, loopback.IP6)
	config := fmt.Sprintf("[pool.p]\nbackends = [\"127.0.0.1:%d\", \"[::1]:%[1]d\"]\n", backendPort)
	for _, ip := range []string{lab.Edge4, lab.Edge6} {
		for _, protocol := range []string{"tcp", "udp"} {
			config += fmt.Sprintf("[[listen]]\naddr = %q\nprotocol = %q\nto = \"p\"\n", lab.Addr(ip, backendPort), protocol)
		}
	}
	s.Run(config)
	s.prove(backendPort)
}

func TestLoopbackTCPTakesOneRule(t *testing.T) {
	s := newRig(t)
	fake.NewBanner(t, s.Edge.Listen("127.0.0.1:9000"))
	s.Edge.Sh("ip route del default")
	s.Run(`
		[[listen]]
		addr = ":5000"
		protocol = "tcp"
		to = "p"
		proxy_protocol = ["198.51.100.2"]
		[pool.p]
		backends = ["127.0.0.1:9000"]`)
	conn := s.Client.Dial(lab.Addr(lab.Edge4, publicPort))
	fmt.Fprint(conn, "PROXY TCP4 203.0.113.7 192.0.2.1 4000 443\r\n")
	if seen := fake.ReadBanner(t, conn); seen != "203.0.113.7:4000" {
		t.Errorf("the backend sees %s", seen)
	}
	if routing := s.routing(); strings.Count(routing, "28013") != 2 || strings.Contains(routing, "mmgate") {
		t.Errorf("want one rule and one route, and there is\n%s", routing)
	}
}

func TestRemoteRefusalComesBack(t *testing.T) {
	s := newRig(t)
	s.Run(front(publicPort, s.far) + `connect_timeout = "10m"`)
	for _, ip := range []string{lab.Edge4, lab.Edge6} {
		conn, err := s.Client.TryDial("tcp", "", lab.Addr(ip, publicPort))
		if err == nil { // the gateway's reset can come before connect returns
			_, err = io.ReadAll(conn)
			conn.Close()
		}
		if os.IsTimeout(err) {
			t.Errorf("%s: the backend's reset did not reach the gateway", ip)
		}
	}
	for client, backend := range map[string]string{lab.Edge4: s.far.IP4, lab.Edge6: s.far.IP6} {
		failures := func() float64 {
			return s.Metric("mmgate_backend_failures_total", fmt.Sprintf("backend=%q", lab.Addr(backend, backendPort)))
		}
		before := failures()
		fmt.Fprint(s.Client.DialUDP(lab.Addr(client, publicPort)), "anyone there?")
		lab.Eventually(t, "the ICMP error to count", func() bool { return failures() > before })
	}
}

// The ICMP error that tells of the narrow link is addressed to the client, and the gateway must get it.
func TestRemotePathWithASmallMTU(t *testing.T) {
	s := newRig(t)
	beyond := lab.NewHost(t)
	near, far := lab.Link(s.remote, beyond, "10.0.3.0/24", "fd00:3::/64")
	beyond.DefaultRoute(near)
	s.remote.Sysctl("net.ipv4.ip_forward", "1")
	s.remote.Sysctl("net.ipv6.conf.all.forwarding", "1")
	s.remote.Sh("ip route replace 10.0.3.0/24 dev " + near.Dev + " mtu lock 1280; ip -6 route add fd00:3::2 dev " + near.Dev + " mtu lock 1280")
	s.Edge.Sh("ip route add 10.0.3.0/24 via " + s.far.IP4 + "; ip -6 route add fd00:3::/64 via " + s.far.IP6)
	s.serve(beyond, "")
	s.Run(front(publicPort, far))
	for _, ip := range []string{lab.Edge4, lab.Edge6} {
		conn := s.Client.Dial(lab.Addr(ip, publicPort))
		fake.ReadBanner(t, conn)
		lab.Check(t, fake.RoundTrip(conn, make([]byte, 100<<10)))
	}
}

func TestRemoteHostWithItsOwnUplink(t *testing.T) {
	s := newRig(t)
	_, provider := lab.Link(s.remote, lab.NewHost(t), "10.0.4.0/24", "fd00:4::/64")
	s.remote.DefaultRoute(provider)
	s.remote.Sysctl("net.ipv4.conf.all.rp_filter", "2")
	s.remote.Sh(`ip route add default via 10.0.2.1 table 100; ip -6 route add default via fd00:2::1 table 100
		for ip in 'ip -4' 'ip -6'; do for protocol in tcp udp; do $ip rule add ipproto $protocol sport 9000 lookup 100; done; done`)
	s.serve(s.remote, "")
	s.Run(front(publicPort, s.far))
	s.prove(publicPort)
}

func TestHostNameMovesToAnotherHost(t *testing.T) {
	s := newRig(t)
	s.serve(s.remote, "")
	s.Configure(front(publicPort, lab.End{IP4: "four.test", IP6: "six.test"}) + `resolve_interval = "1s"`)
	hosts := s.Write("hosts", "127.0.0.1 four.test\n::1 six.test\n")
	s.Wrap = []string{lab.Need(t, "unshare"), "-m", "sh", "-ec", `mount --bind hosts /etc/hosts; exec "$@"`, "sh"}
	s.Start()
	if strings.Contains(s.routing(), remoteRule) {
		t.Fatal("the rules for other hosts came too early")
	}
	lab.Check(t, os.WriteFile(hosts, fmt.Appendf(nil, "%s four.test\n%s six.test\n", s.far.IP4, s.far.IP6), 0o644))
	for _, ip := range []string{s.far.IP4, s.far.IP6} {
		s.WaitMetric(1, "mmgate_backend_up", fmt.Sprintf("backend=%q", lab.Addr(ip, backendPort)))
	}
	s.prove(publicPort)
}
