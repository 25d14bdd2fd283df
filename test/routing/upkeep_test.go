package routing_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
)

const remotePort = publicPort + 1

// everyRecipe starts backends that need all three recipes, and returns the config for them.
func (s *rig) everyRecipe() string {
	s.serve(s.Edge, "")
	s.serve(s.remote, "")
	return front(publicPort, loopback) + front(remotePort, s.far)
}

func (s *rig) proveEveryRecipe() {
	s.T.Helper()
	s.prove(publicPort)
	s.prove(remotePort)
}

func TestRestartAfterACrash(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	s.Run(s.everyRecipe())
	installed := s.routing()

	s.Kill()
	s.Edge.Sh("ip rule del pref 111; nft flush table inet mmgate_marks_113") // as if it had died halfway
	s.Start()
	s.wantRouting(installed)
	s.proveEveryRecipe()

	s.Kill()
	s.Configure(front(publicPort, loopback))
	s.Start()
	if routing := s.routing(); strings.Contains(routing, remoteRule) || strings.Contains(routing, "mmgate_marks") {
		t.Errorf("what only the killed process needed is still there:\n%s", routing)
	}
	stop(t, s.Process)
	s.wantRouting(clean)
}

func TestTwoInstances(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	one := s.Another(s.Edge, s.everyRecipe())
	other := s.Another(s.Edge, front(6000, loopback)+front(6001, s.far))
	one.Launch()
	other.Launch()
	one.WaitReady()
	other.WaitReady()
	installed := s.routing()
	if n := strings.Count(installed, "fwmark 0x72"); n != 2 {
		t.Errorf("a rule is there %d times, want once for each family:\n%s", n, installed)
	}

	other.Kill()
	other.Start()
	s.wantRouting(installed)
	stop(t, other.Process)
	s.wantRouting(installed)
	s.proveEveryRecipe()
	if strings.Contains(one.Log(), "put back") {
		t.Error("one instance deleted what the other needs")
	}
	stop(t, one.Process)
	s.wantRouting(clean)
}

// byHand are the lines of a unit file that was written for go-mmproxy.
const byHand = `
	ip rule add from 127.0.0.1/8 iif lo table 123
	ip route add local 0.0.0.0/0 dev lo table 123
	ip -6 rule add from ::1/128 iif lo table 123
	ip -6 route add local ::/0 dev lo table 123`

func TestHandMadeRules(t *testing.T) {
	s := newRig(t)
	clean, config := s.routing(), s.everyRecipe()
	s.Run(config)
	s.Edge.Sh(byHand) // ExecStartPost
	s.proveEveryRecipe()
	stop(t, s.Process)
	if routing := s.routing(); strings.Count(routing, " 123") != 4 || strings.Contains(routing, "28013") {
		t.Fatalf("want the four hand-made lines alone:\n%s", routing)
	}

	s.Start() // this time they were there first
	s.proveEveryRecipe()
	s.Edge.Sh(strings.ReplaceAll(byHand, " add ", " del "))
	s.proveEveryRecipe()
	stop(t, s.Process)
	s.wantRouting(clean)
}

func TestDeletedRoutingIsPutBack(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"nft flush ruleset":   "nft flush ruleset",
		"networkd's clean-up": "for ip in 'ip -4' 'ip -6'; do $ip route flush table 28013; $ip rule flush protocol 109; done",
	} {
		t.Run(name, func(t *testing.T) {
			s := newRig(t)
			s.Run(s.everyRecipe())
			installed, conns := s.routing(), append(s.reach(publicPort), s.reach(remotePort)...)
			s.Edge.Sh(damage)
			s.WaitLog("has been put back")
			s.awaitRouting(installed)
			s.use(conns)
			s.proveEveryRecipe()
			if s.Metric("mmgate_routing_repairs_total") == 0 {
				t.Error("the repair was not counted")
			}
		})
	}
}

func TestFirewallReload(t *testing.T) {
	s := newRig(t)
	s.serve(s.remote, "")
	s.Edge.Sh(firewall)
	theirs := s.routing()
	s.Run(front(publicPort, s.far))
	both := s.routing()
	s.Edge.Sh(strings.Replace(firewall, "table", "flush ruleset\ntable", 1))
	s.awaitRouting(both)
	s.prove(publicPort)
	stop(t, s.Process)
	s.wantRouting(theirs)
}

// A VPN's rule goes before all that have no priority, and its chain changes the marks of others' packets.
func TestBesideAVPN(t *testing.T) {
	s := newRig(t)
	s.serve(s.Edge, loopback.IP4, loopback.IP6)
	s.Run(front(publicPort, loopback))
	s.Edge.Sh(`ip route add default via 198.51.100.2 table 51820; ip rule add pref 5000 lookup 51820
		nft add table inet vpn
		nft add chain inet vpn out '{ type route hook output priority mangle; }'
		nft add rule inet vpn out meta mark set 0x40000`)
	s.prove(publicPort)
}

func TestReloadKeepsRoutingForOpenConnections(t *testing.T) {
	s := newRig(t)
	s.serve(s.Edge, "")
	s.serve(s.remote, "")
	s.Run(front(publicPort, s.far))
	conn := s.Client.Dial(lab.Addr(lab.Edge4, publicPort))
	fake.ReadBanner(t, conn)

	s.Configure(front(publicPort, loopback))
	s.Signal(syscall.SIGHUP)
	s.WaitLog("reloaded")
	s.prove(publicPort)
	lab.Check(t, fake.RoundTrip(conn, []byte("still to the other host")))

	conn.Close()
	lab.Eventually(t, "the marks to go", func() bool { return !strings.Contains(s.routing(), remoteRule) })
	s.prove(publicPort)
}

func TestOwnMark(t *testing.T) {
	s := newRig(t)
	s.Edge.Sh(`nft add table inet theirs
		nft add chain inet theirs out '{ type filter hook output priority filter; }'
		nft add rule inet theirs out meta l4proto '{ tcp, udp }' th dport 9000 meta mark != 7 drop`)
	s.Run("mark = 7\n" + s.everyRecipe())
	s.proveEveryRecipe()
}

func TestMissingCapability(t *testing.T) {
	s := newRig(t)
	clean := s.routing()
	for caps, names := range map[string]string{"-all": "dial from a client's address", "-all,+net_raw": "routing"} {
		s.Configure(front(publicPort, s.far))
		s.Wrap = []string{lab.Need(t, "setpriv"), "--bounding-set", caps, "--inh-caps", "-all"}
		code := s.Launch().Wait()
		for _, want := range []string{names, "CAP_NET_ADMIN", fmt.Sprint("setcap cap_net_admin,cap_net_bind_service=+ep ", s.Binary)} {
			if code != 1 || !strings.Contains(s.Log(), want) {
				t.Errorf("with %s: exit %d, want 1 and %q:\n%s", caps, code, want, s.Log())
			}
		}
	}
	s.wantRouting(clean)
}
