package network

import (
	"fmt"
	"net"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

func TestAUDPClientThatWasNamedOnceMayPause(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	seen := fake.NewUDPEcho(t, b.Edge.ListenUDP("127.0.0.1:9000"))
	b.Run(testbed.Listener(5000, "udp", "p") + "idle_timeout = \"100ms\"\nproxy_protocol = [\"" + lab.Client4 + "\"]\n" +
		testbed.Pool("p", "", "127.0.0.1:9000"))
	conn := send(t, b.Client, "udp", "", lab.Edge4, header(1, claimed))
	for flows := 1; flows <= 3; flows++ {
		lab.EventuallyEqual(t, "the datagrams at the backend", flows, seen.Len)
		if peer := seen.Last(t); peer != claimed {
			t.Fatalf("the backend sees %s", peer)
		}
		b.WaitMetric(0, "mmgate_listener_connections")
		fmt.Fprint(conn, "without a header")
	}
}

func TestARemoteUDPBackendMaySpeakAfterAPause(t *testing.T) {
	t.Parallel()
	lab.Need(t, "nft")
	b, remote := testbed.New(t), lab.NewHost(t)
	inner, far := lab.Link(b.Edge, remote, "10.0.2.0/24", "fd00:2::/64")
	remote.DefaultRoute(inner)
	backend := remote.ListenUDP(":9000")
	b.Run(testbed.Listener(5000, "udp", "p") + testbed.Pool("p", "", lab.Addr(far.IP4, 9000), lab.Addr(far.IP6, 9000)))
	b.Edge.Sysctl("net.netfilter.nf_conntrack_udp_timeout", "1") // in place of 30 s

	peers := map[net.Conn]net.Addr{}
	backend.SetDeadline(time.Now().Add(lab.Patience))
	for _, ip := range []string{lab.Edge4, lab.Edge6} {
		conn := send(t, b.Client, "udp", "", ip, "tell me later")
		_, peer, err := backend.ReadFrom(make([]byte, 100))
		lab.Check(t, err)
		peers[conn] = peer
	}
	time.Sleep(1500 * time.Millisecond) // the pause itself
	for conn, peer := range peers {
		_, err := backend.WriteTo([]byte("news"), peer)
		lab.Check(t, err)
		lab.Check(t, fake.Expect(conn, []byte("news")))
	}
}
