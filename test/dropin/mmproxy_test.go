package dropin

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

const signature = "\r\n\r\n\x00\r\nQUIT\n"

var targets = []string{"-4", "127.0.0.1:9004", "-6", "[::1]:9006"}

// startMMProxy runs a program with go-mmproxy's flags, and waits until it serves.
func (r *rig) startMMProxy(program string, flags ...string) {
	r.T.Helper()
	if !slices.Contains(flags, "-allowed-subnets") {
		r.sendFromPrivateAddresses()
	}
	r.proxy = r.Edge.Spawn(program, flags...)
	r.proxy.WaitLog(`"msg":"listening"`)
}

const privateSender = "10.9.0.2"

// sendFromPrivateAddresses makes the client a sender that is trusted by default.
func (r *rig) sendFromPrivateAddresses() {
	r.Client.Sh(fmt.Sprintf(`dev=$(ip -o route get %[1]s | awk '{ print $3 }')
		ip address replace %[3]s dev $dev; ip route replace %[1]s dev $dev src %[3]s
		ip address replace fd00:9::2 dev $dev nodad; ip route replace %[2]s dev $dev src fd00:9::2`, lab.Edge4, lab.Edge6, privateSender))
}

// startOurs runs mmgate in front of the usual two backends, with no routing made by hand.
func startOurs(t *testing.T, flags ...string) *rig {
	t.Helper()
	r := newRig(t)
	r.backend("four", "127.0.0.1:9004")
	r.backend("six", "[::1]:9006")
	r.startMMProxy(lab.Binary(t), slices.Concat(targets, flags)...)
	return r
}

// underItsName returns mmgate, installed as go-mmproxy.
func underItsName(t *testing.T) string {
	path := filepath.Join(lab.Dir(t), "go-mmproxy")
	lab.Check(t, os.Symlink(lab.Binary(t), path))
	return path
}

// likeMMProxy runs a test at each step of an operator's move: against
// go-mmproxy, with the binary swapped, and with the ip rule lines deleted too.
func likeMMProxy(t *testing.T, flags []string, test func(*rig)) {
	t.Parallel()
	for name, step := range map[string]struct{ ours, byHand bool }{
		"go-mmproxy": {byHand: true}, "swapped": {ours: true, byHand: true}, "rules deleted": {ours: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, program := newRig(t), underItsName(t)
			if !step.ours {
				program = lab.Need(t, "go-mmproxy")
			}
			r.startMMProxy(program, flags...)
			if step.byHand { // after the start, as ExecStartPost does
				r.Edge.Sh(classicRouting)
			}
			test(r)
		})
	}
}

func TestDefaults(t *testing.T) {
	likeMMProxy(t, nil, func(r *rig) {
		r.backend("four", "127.0.0.1:443")
		r.backend("six", "[::1]:443")
		r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
		r.want(r.ask("", edge6, v1(visitor6, edge6)), "six "+visitor6)
	})
}

func TestHeaders(t *testing.T) {
	flags := []string{"--l=:8443", "-4=localhost:9004", "--6", "[::1]:9006", "-listeners", "2", "-mark", "0x10", "ignored"}
	likeMMProxy(t, flags, func(r *rig) {
		r.backend("four", "127.0.0.1:9004")
		r.backend("six", "[::1]:9006")
		r.want(r.ask("", edge4, v1("203.0.113.1:4001", edge4)), "four 203.0.113.1:4001")
		r.want(r.ask("", edge4, v2("203.0.113.2:4002", edge4)), "four 203.0.113.2:4002")
		// The client's family picks the target, not the sender's.
		r.want(r.ask("", edge6, v2("203.0.113.3:4003", edge4)), "four 203.0.113.3:4003")
		r.want(r.ask("", edge4, v1("[2001:db8:2::4]:4004", edge6)), "six [2001:db8:2::4]:4004")
		r.want(r.ask("", edge4, v2("[2001:db8:2::5]:4005", edge6)), "six [2001:db8:2::5]:4005")
		// A health check has no client, so the sender's family does.
		r.want(hostIn(r.ask("", edge4, "PROXY UNKNOWN\r\n")), "four 127.0.0.1")
		r.want(hostIn(r.ask("", edge6, signature+"\x20\x00\x00\x00")), "six [::1]")

		r.want(r.ask("", edge4, "GET / HTTP/1.0\r\n\r\n"), closed)
		r.want(r.ask("", edge4, "PROXY TCP4 192.0.2.1\r\n"), closed)
	})
}

func TestPayloadArrivesWhole(t *testing.T) {
	likeMMProxy(t, targets, func(r *rig) {
		r.backend("four", "127.0.0.1:9004")
		conn := r.send("", edge4, v2(visitor4, edge4)+"with the header\n")
		r.want(r.answer(conn), "four "+visitor4)
		r.want(r.answer(conn), "with the header")
		lab.Check(r.T, fake.RoundTrip(conn, bytes.Repeat([]byte("0123456789abcdefg"), 1<<16)))
	})
}

func TestBackendDown(t *testing.T) {
	likeMMProxy(t, targets, func(r *rig) {
		r.backend("six", "[::1]:9006")
		r.want(r.ask("", edge4, v1("203.0.113.1:4001", edge4)), closed) // never the other family's target
		r.backend("four", "127.0.0.1:9004")
		r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
	})
}

func TestAllowedSubnets(t *testing.T) {
	subnets := lab.WriteFile(t, lab.Dir(t), "subnets.txt", "203.0.113.64/26\r\n2001:db8:1::/64\r\n")
	likeMMProxy(t, append([]string{"-allowed-subnets", subnets}, targets...), func(r *rig) {
		r.backend("four", "127.0.0.1:9004")
		r.want(r.ask("203.0.113.65", edge4, v1("192.0.2.1:4001", edge4)), "four 192.0.2.1:4001")
		r.want(r.ask("", edge6, v1("192.0.2.2:4002", edge4)), "four 192.0.2.2:4002")
		// The list applies to the sender's address, not to the one in its header.
		r.want(r.ask("203.0.113.1", edge4, v1("203.0.113.65:4003", edge4)), closed)
		r.want(r.ask("2001:db8:2::1", edge6, "no header\n"), closed)
	})
}

func TestRealSenders(t *testing.T) {
	likeMMProxy(t, targets, func(r *rig) {
		r.backend("four", "127.0.0.1:9004")
		r.backend("six", "[::1]:9006")
		r.startNginx(r.Client, `server { listen [::]:7001; listen 7001; proxy_protocol on; proxy_pass `+edge4+`; }`)
		haproxy := "defaults\n mode tcp\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n"
		for i, options := range []string{"send-proxy", "send-proxy-v2", "send-proxy-v2 proxy-v2-options crc32c,unique-id"} {
			haproxy += fmt.Sprintf("listen l%[1]d\n bind [::]:%[1]d v6only\n bind :%[1]d\n unique-id-format id\n server edge %s %s\n", 7002+i, edge4, options)
		}
		r.Client.HAProxy(7009, haproxy+"frontend up\n mode http\n bind :7009\n http-request return status 200")
		r.want(r.ask("", "127.0.0.1:7009", "GET / HTTP/1.1\r\nHost: up\r\n\r\n"), "HTTP/1.1 200 OK") // by now all its ports are open

		for sender := 7001; sender <= 7004; sender++ {
			for _, c := range []struct{ backend, visitor, front string }{
				{"four", "203.0.113.7", lab.Client4}, {"six", "2001:db8:2::7", lab.Client6},
			} {
				from := lab.Addr(c.visitor, sender+1000)
				conn := r.send(from, lab.Addr(c.front, sender), "hello\n")
				r.want(r.answer(conn), c.backend+" "+from)
				r.want(r.answer(conn), "hello")
			}
		}
	})
}

func TestUDP(t *testing.T) {
	likeMMProxy(t, append([]string{"-p", "udp"}, targets...), func(r *rig) {
		for _, c := range []struct{ target, edge, visitor string }{
			{"127.0.0.1:9004", edge4, visitor4}, {"[::1]:9006", edge6, visitor6},
		} {
			peers := fake.NewUDPEcho(r.T, r.Edge.ListenUDP(c.target))
			conn := r.Client.DialUDP(c.edge)
			for _, text := range []string{"one", "two"} {
				r.want(r.exchange(conn, header(2, "udp", c.visitor, c.edge)+text), text)
				r.want(peers.Last(r.T), c.visitor)
			}
		}
	})
}

func TestMarkIsOnTheTargetsPackets(t *testing.T) {
	likeMMProxy(t, append([]string{"-mark", "77"}, targets...), func(r *rig) {
		r.backend("four", "127.0.0.1:9004")
		r.Edge.Sh(lab.Need(r.T, "nft") + ` 'add table inet t; add chain inet t out { type filter hook output priority 0; };
			add rule inet t out tcp dport 9004 tcp flags syn meta mark != 77 reject with tcp reset'`)
		r.want(r.ask("", edge4, v1(visitor4, edge4)), "four "+visitor4)
	})
}
