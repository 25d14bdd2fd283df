package limit

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"mmgate/gateway/internal/relay"
)

var ip = netip.MustParseAddr

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func TestSets(t *testing.T) {
	lists := Allowed(
		prefixes("10.0.0.0/8", "10.1.2.3/32", "192.0.2.0/24", "fe80::/10", "::ffff:198.51.100.9/120"),
		prefixes("10.1.0.0/16", "192.0.2.0/24"))
	for _, c := range []struct {
		set     *Set
		in, out []string
	}{
		{lists, []string{"10.2.0.1", "10.1.2.3", "::ffff:10.2.0.1", "fe80::1%eth0", "198.51.100.1"}, []string{"10.1.2.4", "192.0.2.1", "11.0.0.0", "::1"}},
		{Allowed(nil, prefixes("10.0.0.0/8")), []string{"11.0.0.0", "::1"}, []string{"10.255.255.255", "::ffff:10.0.0.0"}},
		{Allowed(nil, nil), []string{"10.0.0.1", "::1"}, nil},
		{NewSet(nil), nil, []string{"10.0.0.1", "::1"}},
		{NewSet(prefixes("::/0")), []string{"::1"}, []string{"10.0.0.1", "::ffff:10.0.0.1"}},
	} {
		for want, addrs := range map[bool][]string{true: c.in, false: c.out} {
			for _, a := range addrs {
				if c.set.Contains(ip(a)) != want {
					t.Errorf("%+v: Contains(%s) is not %v", c.set, a, want)
				}
			}
		}
	}
}

func TestSetAgreesWithAPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() netip.Addr {
		b := byte(random.IntN(256))
		if random.IntN(2) == 0 {
			return netip.AddrFrom4([4]byte{b})
		}
		return netip.AddrFrom16([16]byte{b})
	}
	longest := func(list []netip.Prefix, a netip.Addr) int {
		bits := -1
		for _, p := range list {
			if p.Contains(a) {
				bits = max(bits, p.Bits())
			}
		}
		return bits
	}
	for range 300 {
		var lists [2][]netip.Prefix
		for i := range 1 + random.IntN(40) {
			lists[i%2] = append(lists[i%2], netip.PrefixFrom(draw(), random.IntN(9)))
		}
		set := Allowed(lists[0], lists[1])
		for range 100 {
			if a := draw(); set.Contains(a) != (longest(lists[0], a) > longest(lists[1], a)) {
				t.Fatalf("allow %v, deny %v: wrong about %v", lists[0], lists[1], a)
			}
		}
	}
}

func TestALookupDoesNotAllocate(t *testing.T) {
	set, client := Allowed(prefixes("10.0.0.0/8", "fe80::/10"), prefixes("10.1.0.0/16")), ip("fe80::1%eth0")
	if n := testing.AllocsPerRun(100, func() { set.Contains(client) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// The lists are as long as a country's, with both kinds of rule at every length.
func BenchmarkSet(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	var lists [2][]netip.Prefix
	for i := range 100_000 {
		addr := netip.AddrFrom4([4]byte{byte(random.Uint32()), byte(random.Uint32()), byte(random.Uint32())})
		lists[i%2] = append(lists[i%2], netip.PrefixFrom(addr, 16+random.IntN(17)))
	}
	b.Run("build", func(b *testing.B) {
		for b.Loop() {
			Allowed(lists[0], lists[1])
		}
	})
	b.Run("lookup", func(b *testing.B) {
		set := Allowed(lists[0], lists[1])
		for i := 0; b.Loop(); i++ {
			set.Contains(lists[0][i%len(lists[0])].Addr())
		}
	})
}

func admit(t *testing.T, l *Limiter, addr string, limits Limits, want Verdict) Slot {
	t.Helper()
	slot, got := l.Admit(ip(addr), limits)
	if got != want {
		t.Fatalf("%s: verdict %d, want %d", addr, got, want)
	}
	return slot
}

func TestConnectionsPerAddress(t *testing.T) {
	l, one := NewLimiter(), Limits{Conns: 1}
	first := admit(t, l, "192.0.2.1", one, Admitted)
	admit(t, l, "::ffff:192.0.2.1", one, TooMany)
	admit(t, l, "::ffff:192.0.2.2", one, Admitted)
	admit(t, l, "2001:db8::1", one, Admitted)
	admit(t, l, "2001:db8::ffff:2", one, TooMany)
	admit(t, l, "2001:db8:0:1::1", one, Admitted)

	// A reload raises the limit, and open connections still count.
	two := Limits{Conns: 2}
	admit(t, l, "192.0.2.1", two, Admitted)
	first.Release()
	first.Release()
	admit(t, l, "192.0.2.1", two, Admitted)
	admit(t, l, "192.0.2.1", two, TooMany)
}

func TestRatePerAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, five := NewLimiter(), Limits{Rate: 5}
		for range 5 {
			admit(t, l, "192.0.2.1", five, Admitted)
		}
		admit(t, l, "192.0.2.1", five, TooFast)
		admit(t, l, "192.0.2.2", five, Admitted)
		admitted := 0
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			if _, v := l.Admit(ip("192.0.2.1"), five); v == Admitted {
				admitted++
			}
		}
		if admitted != 50 {
			t.Errorf("%d admitted in 10 s, want 50", admitted)
		}
	})
}

func TestAFloodNeitherGrowsTheTableNorFreesAnOffender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, limits := NewLimiter(), Limits{Conns: 9, Rate: 1}
		offender := admit(t, l, "192.0.2.1", limits, Admitted)
		offender.Release()
		for i := range 2 * maxRated {
			slot, v := l.Admit(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), limits)
			if slot.Release(); v != Admitted {
				t.Fatalf("newcomer %d: verdict %d", i, v)
			}
			if i%1000 == 0 {
				admit(t, l, "192.0.2.1", limits, TooFast)
			}
		}
		held := 0
		for i := range l.shards {
			s := &l.shards[i]
			held += len(s.open) + len(s.recent) + len(s.older)
		}
		if held > maxRated {
			t.Errorf("%d entries, want at most %d", held, maxRated)
		}
	})
}

func TestLimitHoldsAcrossLoops(t *testing.T) {
	l := NewLimiter()
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 100 {
				if _, v := l.Admit(ip("192.0.2.1"), Limits{Conns: 123}); v == Admitted {
					admitted.Add(1)
				}
			}
		})
	}
	if wg.Wait(); admitted.Load() != 123 {
		t.Errorf("%d admitted, want 123", admitted.Load())
	}
}

func TestThrottleKeepsTheRate(t *testing.T) {
	for _, rate := range []int64{1, 1000, 10_000_000} {
		synctest.Test(t, func(t *testing.T) {
			var m relay.Meter = NewThrottle(0, rate)
			time.Sleep(time.Hour) // saves up no more than the burst
			var moved, waits int64
			for start := time.Now(); time.Since(start) < 20*time.Second; {
				n, wait := m.Allow(false, 1<<20)
				if m.Spend(false, n); n == 0 {
					waits++
					time.Sleep(wait)
				}
				moved += int64(n)
			}
			if moved < 20*rate || moved > 20*rate+rate/4+1 || waits > 1000 {
				t.Errorf("rate %d: %d bytes and %d waits in 20 s", rate, moved, waits)
			}
			if n, _ := m.Allow(true, 1<<30); n != 1<<30 {
				t.Errorf("the direction with no limit got %d bytes", n)
			}
		})
	}
}
