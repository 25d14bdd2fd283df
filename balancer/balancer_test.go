package balancer

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var policies = []Policy{LeastConn, RoundRobin, HashIP, HashUser}

// poolOf names backends a, b, c... by their order, unless they have a target.
func poolOf(policy Policy, backends ...Settings) *Pool {
	for i := range backends {
		if backends[i].Target == (Target{}) {
			backends[i].Target.Path = string(rune('a' + i))
		}
	}
	p := new(Pool)
	p.Set(policy, backends)
	return p
}

func at(addr string) Target { return Target{Addr: netip.MustParseAddrPort(addr)} }

func letter(p *Pool, b *Backend) string {
	for i, other := range p.Backends() {
		if other == b {
			return string(rune('a' + i))
		}
	}
	return "-"
}

// visits sends n short connections.
func visits(p *Pool, n int) (letters string) {
	for range n {
		b := p.Pick(&Request{})
		if letters += letter(p, b); b != nil {
			b.Release()
		}
	}
	return letters
}

// offers lists what one request is offered, until nothing is left.
func offers(p *Pool, pick func(*Request) *Backend, r Request) (letters string) {
	for b := pick(&r); b != nil; b = pick(&r) {
		letters += letter(p, b)
		b.Release()
	}
	return letters
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestRoundRobinIsSmooth(t *testing.T) {
	for _, policy := range []Policy{RoundRobin, LeastConn} {
		p := poolOf(policy, Settings{Weight: 5}, Settings{}, Settings{})
		want(t, string(policy), visits(p, 14), "aabacaaaabacaa")
	}
}

func TestLeastConnHeedsWeights(t *testing.T) {
	p := poolOf(LeastConn, Settings{Weight: 3}, Settings{})
	for range 40 {
		p.Pick(&Request{})
	}
	b := p.Backends()[1]
	want(t, "open on b", b.Status().Active, 10)
	b.Release()
	want(t, "after one of b's ended", visits(p, 3), "bbb")
}

func TestHashIPPlacesClientsAsNginxDoes(t *testing.T) {
	// From nginx 1.22.1 with these servers and "hash $remote_addr consistent".
	const nginx = "abaabacaccbddbbddbdabbcbcbcbabbaadabadbcbbddddddababababbaabacbcbbdbcdacddcddbbcadbbddbabbbdccdcabbc"
	for _, policy := range []Policy{HashIP, HashUser} {
		p := poolOf(policy, Settings{Target: at("127.0.0.1:8080")}, Settings{Target: at("127.0.0.1:8081"), Weight: 2},
			Settings{Target: at("[::1]:8082")}, Settings{Target: Target{Path: "/run/d.sock"}})
		got := ""
		for i := range len(nginx) {
			got += letter(p, p.Pick(&Request{Client: netip.AddrFrom4([4]byte{127, 0, 1, byte(i)})}))
		}
		want(t, string(policy), got, nginx)
	}
}

func TestHashUserMovesOnlyTheLostBackendsUsers(t *testing.T) {
	p := poolOf(HashUser, make([]Settings, 4)...)
	place := func(host byte) (letters string) {
		for i := range 1000 {
			letters += letter(p, p.Pick(&Request{User: fmt.Sprint("user_", i), Client: netip.AddrFrom4([4]byte{10, 0, 0, host})}))
		}
		return letters
	}
	before := place(1)
	for _, name := range []string{"a", "b", "c", "d"} {
		if n := strings.Count(before, name); n < 150 || n > 350 {
			t.Errorf("%s has %d of 1000 users", name, n)
		}
	}
	p.Backends()[3].SetHealthy(false)
	down := place(2)
	for i := range before {
		if (before[i] == 'd') == (before[i] == down[i]) {
			t.Fatalf("user %d went from %c to %c", i, before[i], down[i])
		}
	}
	p.Set(HashUser, []Settings{{Target: Target{Path: "a"}}, {Target: Target{Path: "b"}}, {Target: Target{Path: "c"}}})
	want(t, "with d removed", place(3), down)
}

func TestOrderOfOffers(t *testing.T) {
	for _, policy := range policies {
		p := poolOf(policy,
			Settings{Target: at("127.0.0.1:1"), Backup: true}, Settings{Target: at("127.0.0.1:2")},
			Settings{Target: at("[::1]:3"), Backup: true}, Settings{Target: at("[::1]:4")},
			Settings{}, Settings{})
		p.Backends()[4].SetHealthy(false)
		p.Backends()[5].SetDrained(true)
		v4, v6 := netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("2001:db8::1")
		want(t, "IPv4", offers(p, p.Pick, Request{Client: v4, PreferFamily: true}), "badc")
		want(t, "IPv6, anyway", offers(p, p.PickAnyway, Request{Client: v6, PreferFamily: true}), "dcbae")
		want(t, "IPv6 only", offers(p, p.PickAnyway, Request{Client: v6, OnlyFamily: true}), "dce")
		p.Backends()[3].SetDrained(true)
		want(t, "no preference", offers(p, p.Pick, Request{Client: v6})[:1], "b")
	}
}

func TestEachBackendIsOfferedOnce(t *testing.T) {
	for _, policy := range policies {
		backends := make([]Settings, 150)
		backends[7].Weight = 1_000_000
		p, r, seen := poolOf(policy, backends...), Request{}, map[*Backend]bool{}
		for b := p.Pick(&r); b != nil; b = p.Pick(&r) {
			if seen[b] {
				t.Fatalf("%s offered %v twice", policy, b.Target())
			}
			if seen[b] = true; len(seen) == 100 {
				backends[0], backends[149] = backends[149], backends[0]
				p.Set(policy, backends)
			}
		}
		want(t, string(policy), len(seen), 150)
	}
	want(t, "an empty pool", poolOf(HashIP).PickAnyway(&Request{}), nil)
}

func TestMaxConns(t *testing.T) {
	p := poolOf(RoundRobin, Settings{MaxConns: 30}, Settings{MaxConns: 5, Backup: true}, Settings{})
	a, b, c := p.Backends()[0], p.Backends()[1], p.Backends()[2]
	c.SetHealthy(false)
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() { p.PickAnyway(&Request{}) })
	}
	wg.Wait()
	want(t, "open", [3]int{a.Status().Active, b.Status().Active, c.Status().Active}, [3]int{30, 5, 0})
	a.SetHealthy(false)
	b.SetHealthy(false)
	want(t, "all dead, two of them full", offers(p, p.PickAnyway, Request{}), "c")
}

func TestFailuresTakeABackendOutForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := poolOf(RoundRobin, Settings{MaxFails: 2, FailTimeout: 10 * time.Second}, Settings{Backup: true})
		a := p.Backends()[0]
		want(t, "out after one failure", a.Failed(), false)
		time.Sleep(11 * time.Second)
		want(t, "after one failure", visits(p, 2), "aa")
		a.Succeeded()
		want(t, "out after an old failure and a new one", a.Failed(), false)
		time.Sleep(time.Second)
		visits(p, 1)
		a.Succeeded()
		want(t, "out after two failures in the window", a.Failed(), true)
		want(t, "back by a dial from before", a.Succeeded(), false)
		time.Sleep(9 * time.Second)
		want(t, "while out", visits(p, 2), "bb")

		time.Sleep(2 * time.Second)
		want(t, "one trial", visits(p, 3), "abb")
		want(t, "taken out a second time", a.Failed(), false)
		time.Sleep(11 * time.Second)
		want(t, "another trial", visits(p, 2), "ab")
		want(t, "back", a.Succeeded(), true)
		want(t, "when back", visits(p, 2), "aa")

		a.Failed()
		a.Failed()
		time.Sleep(time.Second)
		want(t, "as a last resort", offers(p, p.PickAnyway, Request{}), "ba")
		want(t, "back by that", a.Succeeded(), true)
	})
}

func TestMaxFailsZeroNeverTakesOut(t *testing.T) {
	p := poolOf(LeastConn, Settings{FailTimeout: time.Hour})
	want(t, "out", p.Backends()[0].Failed(), false)
	want(t, "visits", visits(p, 1), "a")
}

func TestOnlyAProbeUndoesAProbe(t *testing.T) {
	p := poolOf(LeastConn, Settings{MaxFails: 1, FailTimeout: time.Hour})
	a := p.Backends()[0]
	a.Failed()
	want(t, "a good probe is news", a.SetHealthy(true), false)
	want(t, "clients fail where probes pass", visits(p, 1), "-")
	want(t, "a bad probe is news", a.SetHealthy(false), true)
	want(t, "back by a client", p.PickAnyway(&Request{}).Succeeded(), false)
	want(t, "after a client got through", visits(p, 1), "-")
	a.Failed()
	want(t, "recovery is news", a.SetHealthy(true), true)
	want(t, "after recovery", visits(p, 1), "a")
}

func TestSetKeepsStateAndMergesRepeats(t *testing.T) {
	p := poolOf(LeastConn, Settings{})
	a := p.Pick(&Request{})
	a.AddBytes(3, 4)
	a.Failed()
	a.SetDrained(true)
	a.SetHealthy(false)
	target := a.Target()
	p.Set(HashIP, []Settings{{Target: at("[::1]:1")}, {Target: target, Backup: true}, {Target: target, Weight: 2}, {Target: target}})
	want(t, "backends", len(p.Backends()), 2)
	want(t, "status", p.Backends()[1].Status(), Status{
		Settings: Settings{Target: target, Weight: 3}, Drained: true, Down: true,
		Active: 1, Total: 1, Failures: 1, BytesUp: 3, BytesDown: 4,
	})
}

func TestPickDoesNotAllocate(t *testing.T) {
	for _, policy := range policies {
		p := poolOf(policy, make([]Settings, 64)...)
		want(t, string(policy), testing.AllocsPerRun(100, func() {
			r := Request{Client: netip.IPv6Loopback(), User: "ann"}
			p.Pick(&r).Release()
			p.Pick(&r).Release()
		}), 0)
	}
}

func BenchmarkPick(b *testing.B) {
	for _, policy := range policies {
		b.Run(string(policy), func(b *testing.B) {
			p := poolOf(policy, make([]Settings, 4)...)
			for b.Loop() {
				p.Pick(&Request{Client: netip.IPv6Loopback(), User: "ann"}).Release()
			}
		})
	}
}

func TestTakeIgnoresHealthAndLimits(t *testing.T) {
	p := poolOf(LeastConn, Settings{MaxConns: 1})
	b := p.Pick(&Request{})
	b.SetHealthy(false)
	b.SetDrained(true)
	if got := p.Take(b.Target()); got != b || b.Status().Active != 2 {
		t.Errorf("took %s, with %d connections", letter(p, got), b.Status().Active)
	}
	if p.Take(at("192.0.2.1:80")) != nil {
		t.Error("took a backend that the pool lacks")
	}
}
