package lab_test

import (
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

func TestPairCarriesAnyOwnedAddress(t *testing.T) {
	t.Parallel()
	client, edge := lab.Pair(t)
	client.Own("203.0.113.0/24", "2001:db8:7::/48")
	fake.NewBanner(t, edge.Listen(":80"))
	for from, to := range map[string]string{
		lab.Client4: lab.Edge4, lab.Client6: lab.Edge6, "203.0.113.9": lab.Edge4, "2001:db8:7::9": lab.Edge6,
	} {
		from = lab.Addr(from, 4000)
		if got := fake.ReadBanner(t, client.DialFrom(from, lab.Addr(to, 80))); got != from {
			t.Errorf("the edge saw %s, want %s", got, from)
		}
	}
	if client.Listening("tcp", 80) || !edge.Listening("tcp", 80) {
		t.Error("the listener is not on the edge alone")
	}
}

func TestBridgeJoinsHosts(t *testing.T) {
	t.Parallel()
	bridge := lab.NewHost(t).Bridge("172.17.0.0/16", "fd00::/64")
	a, b := lab.NewHost(t), lab.NewHost(t)
	endA, endB := bridge.Join(a), bridge.Join(b)
	fake.NewBanner(t, b.Listen(":80"))
	for from, to := range map[string]string{endA.IP4: endB.IP4, endA.IP6: endB.IP6} {
		if got := fake.ReadBanner(t, a.Dial(lab.Addr(to, 80))); !strings.Contains(got, from) {
			t.Errorf("the peer is %s, want %s", got, from)
		}
	}
}

func TestProcessFollowsItsSuccessor(t *testing.T) {
	t.Parallel()
	p := lab.NewHost(t).Spawn("sh", "-c", "sleep 600 & echo started")
	p.WaitLog("started")
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(p.Pids()) })
	p.Await("readings", func() bool { return p.RSS() > 0 && p.CPU() > 0 && p.FDs() >= 3 })
	p.Signal(syscall.SIGTERM)
	if code := p.Wait(); code != 0 {
		t.Errorf("the first process ended with %d", code)
	}
}

func TestPeersStart(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	host.Redis(6379)
	host.HAProxy(81, "listen redis\n bind :81\n server redis 127.0.0.1:6379")
	host.Nginx(82, "stream { server { listen 82; proxy_pass 127.0.0.1:81; } }\nhttp { server { listen 83; } }")
	conn := host.Dial("127.0.0.1:82")
	_, err := conn.Write([]byte("PING\r\n"))
	lab.Check(t, err)
	lab.Check(t, fake.Expect(conn, []byte("+PONG\r\n")))
}

func TestLeaksAreFound(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	fake.NewEcho(t, host.Listen("127.0.0.1:80"))
	fake.NewEcho(t, host.Listen("127.0.0.1:81"))
	p := host.Spawn(lab.Need(t, "bash"), "-c", `exec 3</dev/tcp/127.0.0.1/80 4</dev/tcp/127.0.0.1/81 5</dev/zero 6<&5 7<&5 8<&5
		echo connected; read -r <&4; exec 4<&-; echo closed; exec sleep 600`)
	p.WaitLog("connected")
	leaks := lab.Leaks(p.Pid(), func(ok func() bool) bool {
		p.WaitLog("closed")
		return ok()
	})
	if len(leaks) != 2 || leaks[0] != "/dev/zero, 4 times" || !strings.HasSuffix(leaks[1], "to port 80") {
		t.Errorf("found %q, want the file and the socket that was not closed", leaks)
	}
}
