package routing_test

import (
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// dockerRules are what Docker sets up for a bridge and one published port, 8080.
const dockerRules = `nft -f - <<END
table inet docker {
	chain published {
		ip daddr != 127.0.0.0/8 meta l4proto { tcp, udp } th dport 8080 dnat ip to 172.17.0.2:9000
		ip6 daddr != ::1 meta l4proto { tcp, udp } th dport 8080 dnat ip6 to [fd00:17::2]:9000
	}
	chain prerouting { type nat hook prerouting priority dstnat; fib daddr type local jump published; }
	chain output { type nat hook output priority -100; fib daddr type local jump published; }
	chain postrouting {
		type nat hook postrouting priority srcnat;
		ip saddr 172.17.0.0/16 oifname != BRIDGE masquerade
		ip6 saddr fd00:17::/64 oifname != BRIDGE masquerade
	}
	chain forward {
		type filter hook forward priority filter; policy drop;
		ct state established,related accept
		ct status dnat accept
		iifname BRIDGE accept
	}
}
END`

const (
	secret       = "000102030405060708090a0b0c0d0e0f"
	workerConfig = `
		[[listen]]
		addr = ":443"
		to = "workers"
		[pool.workers]
		backends = ["172.17.0.2:8081", "[fd00:17::2]:8081"]
		health = "off"
		[mtproto]
		domain = "example.org"
		mask = ""
		[users.secrets]
		alice = "` + secret + `"`
)

func TestContainerBehindABridgeAndNAT(t *testing.T) {
	s := newRig(t)
	container, bridge := lab.NewHost(t), s.Edge.Bridge("172.17.0.0/16", "fd00:17::/64")
	inside := bridge.Join(container)
	container.DefaultRoute(bridge.End)
	s.forward()
	s.Edge.Sh(strings.ReplaceAll(dockerRules, "BRIDGE", bridge.Dev))
	s.serve(container, "")
	worker := fake.NewWorker(t, container.Listen(":8081"), secret)
	before := s.routing()

	published := strings.ReplaceAll(front(publicPort+1, bridge.End), ":9000", ":8080")
	s.Run(front(publicPort, inside) + published + workerConfig)
	s.prove(publicPort)     // dialled at the container's address
	s.prove(publicPort + 1) // dialled at its published port
	s.prove(8080)           // past the gateway

	for _, ip := range []string{lab.Edge4, lab.Edge6} {
		conn := mt.Connect(t, s.Client.Dial(lab.Addr(ip, 443)), mt.Options{Secret: secret})
		lab.Check(t, conn.Echo(4096))
		if seen := worker.Visits.Last(t).Peer; seen != conn.LocalAddr().String() {
			t.Errorf("the worker sees %s, want %v", seen, conn.LocalAddr())
		}
		conn.Close()
	}

	// What the container opens itself, as a worker does to Telegram, still leaves through the NAT.
	fake.NewBanner(t, s.Client.Listen(":443"))
	for outside, edge := range map[string]string{lab.Client4: lab.Edge4, lab.Client6: "[" + lab.Edge6} {
		if seen := fake.ReadBanner(t, container.Dial(lab.Addr(outside, 443))); !strings.HasPrefix(seen, edge) {
			t.Errorf("the outside sees the container as %s", seen)
		}
	}
	stop(t, s.Process)
	s.wantRouting(before)
}

// The rule that go-mmproxy's manual gives would cut this off.
func TestPortPublishedOnLocalhostGoesOn(t *testing.T) {
	s := newRig(t)
	s.serve(s.remote, "")
	s.Edge.Sysctl("net.ipv4.conf.all.route_localnet", "1")
	s.Edge.Sh(`nft add table nat
		nft add chain nat out '{ type nat hook output priority -100; }'
		nft add chain nat post '{ type nat hook postrouting priority 100; }'
		nft add rule nat out ip daddr 127.0.0.1 tcp dport 8080 dnat to 10.0.2.2:9000
		nft add rule nat post ip saddr 127.0.0.1 ip daddr 10.0.2.2 masquerade`)
	s.Run(front(publicPort, loopback))
	if seen := fake.ReadBanner(t, s.Edge.Dial("127.0.0.1:8080")); !strings.HasPrefix(seen, s.inner.IP4+":") {
		t.Errorf("the container sees %s", seen)
	}
}
