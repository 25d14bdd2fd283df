package telegram

import (
	"net/netip"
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
