package telegram

import (
	"net/netip"
	"slices"
	"testing"
)

func addrs(texts ...string) (all []netip.AddrPort) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddrPort(text))
	}
	return all
}

func TestRoute(t *testing.T) {
	table := NewTable(Options{Overrides: map[int][]netip.AddrPort{4: addrs("192.0.2.4:1"), -5: addrs("192.0.2.5:1"), 7: addrs("192.0.2.7:1")}})
	for _, c := range []struct {
		dc, header int
		first      string
	}{
		{1, 1, "149.154.175.50:443"}, {-2, 2, "149.154.167.51:443"},
		{203, 203, "91.105.192.100:443"}, {-203, 203, "91.105.192.100:443"},
		{10002, 10002, "149.154.167.40:443"}, {-10001, 10001, "149.154.175.10:443"},
		{-4, 4, "192.0.2.4:1"}, {-5, 5, "192.0.2.5:1"}, {5, 5, "149.154.171.5:443"}, {7, 7, "192.0.2.7:1"},
	} {
		r := table.Route(c.dc)
		if int(r.DC) != c.header || r.Addrs[0].String() != c.first || r.Unknown || !table.Known(c.dc) {
			t.Errorf("DC %d: got %+v, want DC %d at %s", c.dc, r, c.header, c.first)
		}
	}
	for _, dc := range []int{0, 6, 10004, -32768} {
		if r := table.Route(dc); !r.Unknown || r.DC != DefaultDC || table.Known(dc) || Known(dc) {
			t.Errorf("DC %d: got %+v, want the default", dc, r)
		}
	}
}

func TestTheWinnerGoesFirstForAWhile(t *testing.T) {
	opts := Options{Prefer: IPv6}
	table := NewTable(opts)
	preferred := table.Route(2)
	if want := addrs("[2001:67c:4e8:f002::a]:443", "149.154.167.51:443", "95.161.76.100:443"); !slices.Equal(preferred.Addrs, want) {
		t.Fatalf("order %v, want %v", preferred.Addrs, want)
	}
	preferred.Worked(preferred.Addrs[2])
	table.Configure(opts)
	if got, want := table.Route(-2).Addrs, addrs("95.161.76.100:443", "[2001:67c:4e8:f002::a]:443", "149.154.167.51:443"); !slices.Equal(got, want) {
		t.Errorf("after a win and a reload the order is %v, want %v", got, want)
	}
	preferred.entry.until.Store(0)
	if got := table.Route(2).Addrs; !slices.Equal(got, preferred.Addrs) {
		t.Errorf("once the win is old the order is %v, want %v", got, preferred.Addrs)
	}
}

func TestTheListUpdatesTheCDNUnlessOverridden(t *testing.T) {
	table, listed, own := NewTable(Options{}), addrs("192.0.2.1:443"), addrs("192.0.2.2:443")
	table.SetCDN(listed)
	if got := table.Route(-CDN).Addrs; got[0] != listed[0] || len(got) != 3 {
		t.Errorf("got %v, want %v and then the built-in two", got, listed)
	}
	table.Configure(Options{Overrides: map[int][]netip.AddrPort{CDN: own}})
	if got := table.Route(CDN).Addrs; !slices.Equal(got, own) {
		t.Errorf("got %v, want %v", got, own)
	}
}

func TestRouteDoesNotAllocate(t *testing.T) {
	table := NewTable(Options{})
	if n := testing.AllocsPerRun(100, func() { r := table.Route(-2); r.Worked(r.Addrs[1]) }); n != 0 {
		t.Errorf("a route allocates %v times", n)
	}
}
