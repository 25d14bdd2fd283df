package stream

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

func (r *rig) threeNamed() []*fake.Server {
	return []*fake.Server{r.named("a", "127.0.0.1:8001"), r.named("b", "127.0.0.1:8002"), r.named("c", "127.0.0.1:8003")}
}

func TestRoundRobinSpreadsByWeight(t *testing.T) {
	r := newRig(t)
	r.threeNamed()
	r.start("", `balance = "round-robin"
backends = [{ addr = "127.0.0.1:8001", weight = 5 }, "127.0.0.1:8002", "127.0.0.1:8003"]`)
	want(t, "backends in order", r.visits(14), "aabacaaaabacaa")
}

func TestLeastConnFillsByWeightAndRefillsTheEmptiest(t *testing.T) {
	r := newRig(t)
	r.threeNamed()
	r.start("", `backends = [{ addr = "127.0.0.1:8001", weight = 2 }, "127.0.0.1:8002"]`)
	held := map[string][]net.Conn{}
	for range 9 {
		name, conn := r.hold("")
		held[name] = append(held[name], conn)
	}
	want(t, "connections of the heavier backend", len(held["a"]), 6)
	for _, conn := range held["b"] {
		conn.Close()
	}
	r.waitBackend(0, "connections", "127.0.0.1:8002")
	for range 3 {
		name, _ := r.hold("")
		want(t, "backend", name, "b")
	}
}

func TestHashIPKeepsClientsWhereTheyWere(t *testing.T) {
	r := newRig(t)
	backends := r.threeNamed()
	r.start("", `balance = "hash-ip"
backends = ["127.0.0.1:8001", "127.0.0.1:8002", "127.0.0.1:8003"]`)
	survey := func() (names string) {
		for i := range 40 {
			names += r.visit(fmt.Sprint("203.0.113.", i+1))
		}
		return names
	}
	before := survey()
	for _, name := range []string{"a", "b", "c"} {
		want(t, name+" has clients in "+before, strings.Contains(before, name), true)
	}
	want(t, "backends the second time", survey(), before)
	backends[2].Close()
	for i, now := range []byte(survey()) {
		if before[i] != 'c' && before[i] != now {
			t.Errorf("client %d moved from %c to %c when c died", i, before[i], now)
		}
	}
}

func TestABackupServesOnlyWhileTheOthersAreOut(t *testing.T) {
	r := newRig(t)
	backends := r.threeNamed()
	r.start("", `fail_timeout = "200ms"
backends = ["127.0.0.1:8001", { addr = "127.0.0.1:8002", backup = true }]`)
	want(t, "backends", r.visits(4), "aaaa")
	backends[0].Close()
	want(t, "backends while a is dead", r.visits(4), "bbbb")
	r.named("a", "127.0.0.1:8001")
	lab.EventuallyEqual(t, "a's return", "a", func() string { return r.visit("") })
	r.waitBackend(1, "up", "127.0.0.1:8001")
	want(t, "backends after a's return", r.visits(4), "aaaa")
}

func TestMaxConnsSpillsToTheBackupAndThenRefuses(t *testing.T) {
	r := newRig(t)
	r.threeNamed()
	r.start("", `backends = [{ addr = "127.0.0.1:8001", max_conns = 2 }, { addr = "127.0.0.1:8002", max_conns = 1, backup = true }]`)
	first, conn := r.hold("")
	second, _ := r.hold("")
	third, _ := r.hold("")
	want(t, "backends", first+second+third, "aab")
	want(t, "a fourth client is served", r.served("", front4), false)
	r.WaitRefused(1, "no_backend")
	conn.Close()
	r.waitBackend(1, "connections", "127.0.0.1:8001")
	want(t, "backend once there is room", r.visit(""), "a")
}

func TestAFailedOrSilentDialMovesOnToTheFallback(t *testing.T) {
	r := newRig(t)
	fake.NewEcho(t, r.Edge.Listen("127.0.0.1:8002"))
	r.Edge.Sh("ip link add hole type veth peer name sink && ip link set hole up arp off && ip link set sink up && ip addr add 192.0.2.1/24 dev hole")
	r.start("", `backends = ["127.0.0.1:8001", "192.0.2.2:8001"]
source = "gateway"
connect_timeout = "200ms"
fallback = "spare"
[pool.spare]
connect_timeout = "60s"
backends = ["127.0.0.1:8002"]`)
	lab.Check(t, fake.RoundTrip(r.Client.Dial(front4), []byte("sent before any backend was found")))
	r.waitBackend(1, "failures_total", "127.0.0.1:8001")
	r.waitBackend(1, "failures_total", "192.0.2.2:8001")
	r.WaitMetric(1, "mmgate_fallbacks_total")
}

func TestAUnixSocketGetsTheAddressInAHeader(t *testing.T) {
	r := newRig(t)
	path := filepath.Join(lab.Dir(t), "backend.sock")
	ln, err := net.Listen("unix", path)
	lab.Check(t, err)
	fake.NewEcho(t, ln)
	r.start("", fmt.Sprintf("source = \"proxy-v1\"\nbackends = [\"unix:%s\"]", path))
	for from, header := range map[string]string{
		"203.0.113.5:5000":     "PROXY TCP4 203.0.113.5 " + lab.Edge4 + " 5000 443\r",
		"[2001:db8:7::5]:5000": "PROXY TCP6 2001:db8:7::5 " + lab.Edge6 + " 5000 443\r",
	} {
		line, conn := r.hold(from)
		want(t, "header", line, header)
		lab.Check(t, fake.RoundTrip(conn, make([]byte, 1<<20)))
	}
}

func TestAHostNameIsResolvedAgain(t *testing.T) {
	r := newRig(t)
	r.named("a", "127.0.0.2:8000")
	r.named("b", "127.0.0.3:8000")
	r.Configure(tcpConfig("", "backends = [\"workers.test:8000\"]\nresolve_interval = \"200ms\""))
	hosts := r.Write("hosts", "127.0.0.2 workers.test\n")
	r.Env = []string{"GODEBUG=netdns=go"}
	r.Wrap = []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/hosts && exec "$@"`, hosts}
	r.Start()
	name, old := r.hold("")
	want(t, "backend", name, "a")

	file, err := os.OpenFile(hosts, os.O_WRONLY, 0) // in place: the mount would not follow a rename
	lab.Check(t, err)
	defer file.Close()
	_, err = file.WriteString("127.0.0.3 workers.test\n\n")
	lab.Check(t, err)
	lab.EventuallyEqual(t, "the new address", "b", func() string { return r.visit("") })
	want(t, "backends", r.visits(3), "bbb")
	lab.Check(t, fake.RoundTrip(old, []byte("still connected to the old address")))
}
