package resolver

import (
	"net/netip"
	"testing"
)

func TestAReturningClientCostsOneTry(t *testing.T) {
	r := newResolver(t, Options{}, 2500)
	s := r.NewSearcher()
	for i, addrs := range [][2]string{
		{"192.0.2.7", "::ffff:192.0.2.7"},
		{"2001:db8:1:2::1", "2001:db8:1:2:aaaa::9"},
	} {
		first, again := netip.MustParseAddr(addrs[0]), netip.MustParseAddr(addrs[1])
		wantVerdict(t, s.Try(handshake(Hello, secret(i), first)), NeedsScan)
		r.Remember(first, secret(i))
		r.Remember(elsewhere, secret(99))
		for _, kind := range kinds {
			res := s.Try(handshake(kind, secret(i), again))
			wantFound(t, res, secret(i))
			wantTried(t, res, 1)
		}
	}
}

func TestAClientThatMovesNeedsNoScan(t *testing.T) {
	r := newResolver(t, Options{}, 2500)
	s := r.NewSearcher()
	r.Remember(home, secret(2000))
	wantFound(t, s.Try(handshake(Hello, secret(2000), elsewhere)), secret(2000)) // as a recent user
	for i := range 10 {
		r.Remember(inPrefix(i), secret(i))
	}
	wantVerdict(t, s.Try(handshake(Hello, secret(2000), elsewhere)), NeedsScan)
	wantFound(t, s.Try(handshake(Hello, secret(2000), nextDoor)), secret(2000))
}

func TestAHintExcludesNobodyAndAdmitsNobody(t *testing.T) {
	r := newResolver(t, Options{}, 2500)
	for i := range 20 {
		r.Remember(home, secret(i))
	}
	r.Remove(secret(19))
	for _, kind := range kinds {
		wantFound(t, r.Find(t.Context(), handshake(kind, secret(2400), home)), secret(2400))
		wantVerdict(t, r.Find(t.Context(), handshake(kind, secret(19), home)), Stranger)
	}
}

func TestManyUsersBehindOnePrefixAreFoundWithoutAWholeScan(t *testing.T) {
	const users, behindNAT = 2 * largeTable, 40
	r := newResolver(t, Options{}, users)
	for i := range behindNAT {
		r.Remember(home, secret(users-1-i))
	}
	scanned := 0
	for i := range behindNAT {
		res := r.Find(t.Context(), handshake(Opening, secret(users-1-i), nextDoor))
		if wantFound(t, res, secret(users-1-i)); res.Tried > 2*behindNAT {
			scanned++
		}
	}
	if scanned > behindNAT/4 { // an overflow place fills up now and then
		t.Errorf("%d of %d took a scan", scanned, behindNAT)
	}
}

func TestHintsStayWithinTheirBound(t *testing.T) {
	r := newResolver(t, Options{Hints: 256}, 1000)
	for i := range 5000 {
		r.Remember(inPrefix(i), secret(i%1000))
	}
	if held := r.Stats().Hints; held != 256 {
		t.Errorf("%d hints in a table of 256", held)
	}
}

func TestOneUserCannotPushOutTheHintsOfOthers(t *testing.T) {
	const others = 100
	r := newResolver(t, Options{Hints: 4096}, 2500)
	for i := range others {
		r.Remember(inPrefix(i), secret(i))
	}
	for i := range 20_000 {
		r.Remember(inPrefix(others+i), secret(2000))
	}
	s, lost := r.NewSearcher(), 0
	for i := range others {
		if s.Try(handshake(Opening, secret(i), inPrefix(i))).Verdict != Found {
			lost++
		}
	}
	if lost > 0 {
		t.Errorf("%d of %d users lost their hints", lost, others)
	}
}

func TestAHintedSearchAllocatesNothing(t *testing.T) {
	r := newResolver(t, Options{}, 2500)
	s, h := r.NewSearcher(), handshake(Hello, secret(7), home)
	allocations := testing.AllocsPerRun(20, func() {
		r.Remember(home, secret(7))
		if s.Try(h).Verdict != Found {
			t.Error("not found")
		}
	})
	if allocations != 0 && !race {
		t.Errorf("%v allocations a search", allocations)
	}
}
