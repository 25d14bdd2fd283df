package udp_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

const twoBackends = "backends = [\"127.0.0.1:9000\", \"127.0.0.1:9001\"]\nbalance = \"round-robin\"\n"

func TestFlowsKeepTheirBackends(t *testing.T) {
	s := newRig(t)
	backends := []socket{s.backend, s.socket(s.Edge, "127.0.0.1:9001")}
	s.start("", twoBackends)
	clients := []socket{s.sender(), s.sender(), s.sender()}
	for range 3 {
		for i, client := range clients {
			client.as(client.addr(), "", "ping", backends[i%2])
		}
	}
}

func TestBackendDownForAMoment(t *testing.T) {
	s := newRig(t)
	s.start("", oneEach)
	client := s.sender()
	client.as(client.addr(), "", "before", s.backend)
	s.backend.Close()
	// A process that another test is starting may hold a copy of the socket for a moment.
	lab.Eventually(t, "the port to close", func() bool { return !s.Edge.Listening("udp", 9000) })
	client.send(public4, "lost")
	s.WaitLog("backend is down")

	s.backend = s.socket(s.Edge, ":9000")
	client.as(client.addr(), "", "after", s.backend)
	s.WaitMetric(1, "mmgate_listener_accepted_total")
	newcomer := s.sender()
	newcomer.as(newcomer.addr(), "", "tried though it looks dead", s.backend)
	s.WaitLog("backend is up")
}

func TestBackendThatNeverRepliesComesBackUp(t *testing.T) {
	s := newRig(t)
	s.start("", "backends = [\"127.0.0.1:514\"]\nconnect_timeout = \"100ms\"")
	s.sender().send(public4, "lost")
	s.WaitLog("backend is down")
	s.socket(s.Edge, ":514")
	client := s.sender()
	s.Await("the backend to count as up", func() bool {
		client.send(public4, "one way")
		return strings.Contains(s.Log(), "backend is up")
	})
}

func TestRefusedFlowMovesOn(t *testing.T) {
	t.Parallel()
	for name, pool := range map[string]string{
		"to a backup":   `backends = ["127.0.0.1:9", { addr = "127.0.0.1:9000", backup = true }]`,
		"to a fallback": "backends = [\"127.0.0.1:9\"]\nfallback = \"spare\"\n[pool.spare]\n" + oneEach,
	} {
		t.Run(name, func(t *testing.T) {
			s := newRig(t)
			s.start("", "fail_timeout = \"1h\"\n"+pool)
			client, newcomer := s.sender(), s.sender()
			client.send(public4, "lost")
			s.WaitMetric(1, "mmgate_backend_connections", `backend="127.0.0.1:9000"`)
			client.as(client.addr(), "", "ping", s.backend)
			s.WaitLog("backend is down")
			newcomer.as(newcomer.addr(), "", "ping", s.backend)
			s.WaitMetric(0, "mmgate_backend_connections", `backend="127.0.0.1:9"`)
		})
	}
}

func TestClientsPortIsTaken(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	one, other := s.sender(), s.sender()
	one.as(alice, v2(alice), "ping", s.backend)
	for _, header := range []string{v2To(alice, "192.0.2.2:53"), v2("203.0.113.7:5000")} { // by its first flow, and by the listener
		if peer := other.through(public4, header, "ping", s.backend); peer == alice || !strings.HasPrefix(peer, "203.0.113.7:") {
			t.Errorf("the backend sees %s, want another port of %s", peer, alice)
		}
	}
	one.as(alice, v2(alice), "still mine", s.backend)
	s.WaitMetric(2, "mmgate_moved_ports_total")
}

func TestOtherFamily(t *testing.T) {
	s := newRig(t)
	s.start(trusted, `backends = ["[::1]:9000"]`)
	s.sender().as("[64:ff9b::cb00:7107]:4000", v2(alice), "ping", s.backend)
	s.reload(config(trusted, `backends = ["127.0.0.1:9000"]`))
	s.sender().send(public4, v2(carol))
	s.WaitRefused(1, "no_backend")
	s.WaitLog("add an IPv6 backend")
}

func TestLimits(t *testing.T) {
	s := newRig(t)
	s.start(trusted+"\ndeny = [\"203.0.113.66\"]\nmax_conns_per_ip = 1", oneEach+"\n[limits]\nudp_flows = 2")
	sender := s.sender()
	refused := func(client, reason string) {
		sender.send(public4, v2(client)+"refused")
		s.WaitRefused(1, reason)
	}
	sender.as(alice, v2(alice), "ping", s.backend)
	refused("203.0.113.66:4000", "denied")
	refused("203.0.113.7:4001", "address_connections")
	sender.as(bob, v2(bob), "ping", s.backend)
	refused(carol, "too_many_flows")
	s.WaitLog("raise limits.udp_flows")
	sender.as(alice, v2(alice), "ping", s.backend)
}

func TestFlowsLeaveDescriptorsToTCP(t *testing.T) {
	s := newRig(t)
	fake.NewEcho(t, s.Edge.Listen("127.0.0.1:9000"))
	s.Configure(config(trusted, oneEach) + "[[listen]]\naddr = \":5000\"\nprotocol = \"tcp\"\nto = \"p\"")
	s.Wrap = []string{lab.Need(t, "prlimit"), "--nofile=200"}
	s.Start()
	sender := s.sender()
	for port := range 200 {
		sender.send(public4, v2(lab.Addr("203.0.113.7", 10000+port)))
	}
	lab.EventuallyEqual(t, "flows and refusals", 200, func() float64 {
		return s.Metric("mmgate_listener_connections") + s.Metric("mmgate_refused_total", `reason="too_many_flows"`)
	})
	lab.Check(t, fake.RoundTrip(s.Client.Dial(public4), []byte("ping")))
}

func TestIdleFlowEndsAndIsLogged(t *testing.T) {
	s := newRig(t)
	s.start(trusted+"\nidle_timeout = \"100ms\"\nmax_conns_per_ip = 1\naccess_log = \"access.log\"", oneEach+"\n[log]\nformat = \"json\"")
	sender := s.sender()
	for range 2 { // the second flow gets the first one's port, and its place
		sender.send(public4, v2(alice)+"12345")
		s.backend.wantFrom(alice, "12345")
		s.WaitMetric(0, "mmgate_listener_connections")
	}
	s.WaitMetric(0, "mmgate_backend_connections")
	s.Stop()

	log, err := os.ReadFile(filepath.Join(s.Dir, "access.log"))
	lab.Check(t, err)
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	var entry map[string]any
	lab.Check(t, json.Unmarshal([]byte(lines[0]), &entry))
	for key, want := range map[string]any{"client": alice, "backend": "127.0.0.1:9000", "bytes_up": 5.0, "bytes_down": 0.0, "outcome": "ok"} {
		if len(lines) != 2 || entry[key] != want {
			t.Errorf("want two lines with %s=%v:\n%s", key, want, log)
		}
	}
}

func TestBytesAreCountedWithoutHeaders(t *testing.T) {
	s := newRig(t)
	s.start(trusted, oneEach)
	sender := s.sender()
	sender.as(alice, spectrum(alice), "1234", s.backend)
	s.backend.send(alice, "56")
	sender.want(spectrum(alice) + "56")
	for _, name := range []string{"mmgate_listener_bytes_total", "mmgate_backend_bytes_total"} {
		s.WaitMetric(4, name, `direction="up"`)
		s.WaitMetric(6, name, `direction="down"`)
	}
	s.backend.send(alice, strings.Repeat("x", 65507)) // leaves no room for the header
	s.WaitMetric(1, "mmgate_udp_lost_total")
}

func TestReloadKeepsFlows(t *testing.T) {
	s := newRig(t)
	next := s.socket(s.Edge, ":9001")
	s.start(trusted, oneEach)
	sender := s.sender()
	sender.as(alice, v1(alice), "before", s.backend)

	elsewhere := config(trusted, `backends = ["127.0.0.1:9001"]`)
	s.reload(elsewhere)
	sender.as(alice, "", "after", s.backend)
	s.sender().as(bob, v1(bob), "new", next)

	s.reload(strings.Replace(elsewhere, ":5000", ":5001", 1))
	if s.Edge.Listening("udp", 5000) {
		t.Error("the old port is still open")
	}
	s.WaitMetric(0, "mmgate_backend_connections")
	if peer := sender.through(lab.Edge4+":5001", v1(alice), "moved", next); peer != alice {
		t.Errorf("the backend sees %s", peer)
	}
	lab.Eventually(t, "the first backend's rules to go", func() bool { return !strings.Contains(s.Edge.Sh("ip rule"), "sport 9000") })
}

func TestFlowMemory(t *testing.T) {
	const flows, promised = 15000, 1024
	s := newRig(t)
	s.Configure(config(trusted+"\nidle_timeout = \"1h\"", oneEach))
	var limit syscall.Rlimit
	if lab.Check(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)); limit.Max < flows+1000 {
		lab.Missing(t, "room for descriptors", fmt.Sprint("raise ulimit -Hn to ", flows+1000))
	}
	s.Binary = lab.Release(t)
	s.Start()
	sender, ip := s.sender(), netip.MustParseAddr("100.64.0.0")
	buffer := make([]byte, 16)
	open := func(n int) {
		for port := range n {
			ip = ip.Next()
			sender.send(public4, v2(lab.Addr(ip.String(), 10000+port)))
			s.backend.SetReadDeadline(time.Now().Add(lab.Patience))
			_, err := s.backend.Read(buffer)
			lab.Check(t, err)
		}
	}
	open(500)
	before := s.RSS()
	open(flows)
	each := (s.RSS() - before) / flows
	s.WaitMetric(flows+500, "mmgate_listener_connections")
	if t.Logf("a flow takes %d bytes", each); each >= promised {
		t.Errorf("want under %d", promised)
	}
}
