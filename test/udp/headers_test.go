package udp_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"mmgate/test/internal/lab"
)

func TestEveryHeaderForm(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	port := 4000
	for _, form := range []struct {
		header func(string) string
		once   bool
	}{{v2, false}, {v2, true}, {v1, true}, {v1, false}, {spectrum, false}} {
		for _, ip := range []string{"203.0.113.7", "2001:db8:77::7"} {
			for from, to := range map[string]string{lab.Client4: public4, lab.Client6: public6} {
				port++
				client, sender := lab.Addr(ip, port), s.socket(s.Client, lab.Addr(from, 0))
				header := form.header(client)
				for _, payload := range []string{"first", "", strings.Repeat("x", 5000)} {
					if peer := sender.through(to, header, payload, s.backend); peer != client {
						t.Fatalf("after %q the backend sees %s, want %s", form.header(client), peer, client)
					}
					if form.once {
						header = ""
					}
				}
			}
		}
	}
}

func TestBehindNginx(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	s.Client.Nginx(0, "stream { server { listen 127.0.0.1:53 udp; proxy_protocol on; proxy_pass "+public4+"; } }")
	s.Client.WaitUDP(53)
	s.Client.Own("203.0.113.7")
	client := s.socket(s.Client, alice)
	for _, payload := range []string{"first", "second"} {
		if peer := client.through("127.0.0.1:53", "", payload, s.backend); peer != alice {
			t.Fatalf("the backend sees %s", peer)
		}
	}
}

func TestPayloadsThatLookLikeHeaders(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	afterV1, afterV2 := s.sender(), s.sender()
	afterV1.as(alice, v1(alice), "", s.backend)
	for _, payload := range []string{v2(bob), spectrum(bob), "PROXY wars"} {
		afterV1.as(alice, "", payload, s.backend)
	}
	afterV2.as(carol, v2(carol), v2(bob), s.backend)
	for _, payload := range []string{v1(bob), spectrum(bob)} {
		afterV2.as(carol, "", payload, s.backend)
	}

	s.Client.Own("203.0.113.9")
	stranger := s.socket(s.Client, "203.0.113.9:4000")
	stranger.as(stranger.addr(), "", v2(bob), s.backend)
}

func TestBalancerReusesItsPort(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	sender := s.sender()
	for _, client := range []string{alice, bob, alice} {
		sender.as(client, v1(client), "first", s.backend)
		sender.as(client, "", "second", s.backend)
	}
}

func TestRepliesFollowTheBalancer(t *testing.T) {
	s := newRig(t)
	s.Edge.Sh("ip address add 198.51.100.9/32 dev lo; ip address add 2001:db8:9::9/128 dev lo")
	s.Client.Sh("ip -6 route add 2001:db8:9::9 via " + lab.Edge6)
	s.start(trusted, oneEach)
	for range 4 {
		for _, to := range []string{public4, "198.51.100.9:5000", public6, "[2001:db8:9::9]:5000"} {
			sender := s.socket(s.Client, ":0")
			if peer := sender.through(to, v2(alice), "ping", s.backend); peer != alice {
				t.Fatalf("the backend sees %s", peer)
			}
			s.backend.send(alice, "unasked")
			sender.wantFrom(to, "unasked")
		}
	}
	s.WaitMetric(1, "mmgate_listener_accepted_total")
}

func TestHealthChecksComeFromTheGateway(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	for _, header := range []string{v2Local, v2Signature + "\x21\x00\x00\x00", "PROXY UNKNOWN\r\n"} {
		if peer := s.sender().through(public4, header, "alive?", s.backend); !netip.MustParseAddrPort(peer).Addr().IsLoopback() {
			t.Errorf("after %q the backend sees %s", header, peer)
		}
	}
}

func TestBadHeadersAreDropped(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	for reason, datagrams := range map[string][]string{
		"bad_proxy_header": {
			"", "no header", v2Signature, v2Signature + "\x21\x12\x00\x00", v2(alice)[:20], spectrum(alice)[:37],
			"PROXY TCP4 192.0.2.1\r\n", "PROXY TCP4 192.0.2.7 192.0.2.1 70000 53\r\n", "PROXY " + strings.Repeat("x", 200),
		},
		"bad_source": {
			v2("0.0.0.0:4000"), v2("[::]:4000"), v2("127.0.0.1:4000"), v1("[::1]:4000"), spectrum("224.0.0.1:4000"), v2("255.255.255.255:4000"),
		},
		"no_backend": {v2("198.51.100.255:4000")}, // our subnet's broadcast address
	} {
		for _, datagram := range datagrams {
			s.sender().send(public4, datagram)
		}
		s.WaitRefused(len(datagrams), reason)
	}
	s.sender().as(alice, v2(alice), "the first to arrive", s.backend)
	s.WaitMetric(0, "mmgate_backend_failures_total")
}

func TestBackendsThatWantAHeader(t *testing.T) {
	t.Parallel()
	for source, headers := range map[string]func(client string) [2]string{
		"gateway":  func(string) [2]string { return [2]string{} },
		"proxy-v1": func(client string) [2]string { return [2]string{v1To(client, public4), ""} },
		"proxy-v2": func(client string) [2]string { return [2]string{v2To(client, public4), v2To(client, public4)} },
	} {
		t.Run(source, func(t *testing.T) {
			s := newRig(t)
			s.start("", fmt.Sprintf("backends = [\"127.0.0.1:9000\"]\nsource = %q", source))
			client := s.sender()
			for _, header := range headers(client.addr()) {
				client.send(public4, "ping")
				peer := s.backend.want(header + "ping")
				if !strings.HasPrefix(peer, "127.0.0.1:") {
					t.Errorf("the backend sees %s", peer)
				}
				s.backend.send(peer, "pong")
				client.wantFrom(public4, "pong")
			}
		})
	}
}

func TestHeaderChoosesAmongAllowedDestinations(t *testing.T) {
	s := newRig(t)
	s.start(trusted+"\nallowed_destinations = [\"127.0.0.1:9001-9002\", \"[::1]:9001\"]", oneEach)
	sender := s.sender()
	for dest, client := range map[string]string{"127.0.0.1:9001": alice, "127.0.0.1:9002": alice, "[::1]:9001": carol} {
		sender.as(client, v2To(client, dest), "ping", s.socket(s.Edge, dest))
	}
	sender.send(public4, v2To(alice, "127.0.0.1:9000")+"not allowed")
	s.WaitRefused(1, "bad_destination")
	sender.through(public4, v2Local, "to the pool", s.backend)
}

func TestMMProxyFlags(t *testing.T) {
	s := newRig(t)
	s.Client.Own("203.0.113.9")
	subnets := lab.WriteFile(t, lab.Dir(t), "subnets", lab.Client4+"/32\n")
	p := s.Edge.Mmgate("-p", "udp", "-l", "0.0.0.0:5000", "-4", "127.0.0.1:9000", "-6", "[::1]:9000", "-allowed-subnets", subnets, "-v", "1")
	p.WaitLog("listening")
	s.socket(s.Client, "203.0.113.9:0").send(public4, v2(bob)+"from a stranger")
	p.WaitLog("packet origin not in allowed subnets")
	s.sender().as(alice, v2(alice), "ping", s.backend)
	s.sender().as(carol, spectrum(carol), "ping", s.backend)
}

func TestTransparentListener(t *testing.T) {
	s := newRig(t)
	lab.Need(t, "nft")
	s.Client.Sh("ip route add 192.0.2.0/24 via " + lab.Edge4)
	s.Edge.Sh(`ip rule add fwmark 1 lookup 100; ip route add local 0.0.0.0/0 dev lo table 100
		nft add table divert
		nft add chain divert pre '{ type filter hook prerouting priority mangle; }'
		nft add rule divert pre ip daddr 192.0.2.0/24 meta l4proto udp tproxy to :5000 meta mark set 1`)
	s.start("transparent = true", oneEach)
	client := s.sender()
	if peer := client.through("192.0.2.1:5000", "", "ping", s.backend); peer != client.addr() {
		t.Errorf("the backend sees %s", peer)
	}
}
