package presence

import (
	"net/netip"
	"testing"
	"time"
)

var ip = netip.MustParseAddr

func TestAddressesAndNetworks(t *testing.T) {
	for client, want := range map[string][2]string{
		"192.0.2.7":            {"192.0.2.7", "192.0.2.0"},
		"::ffff:192.0.2.7":     {"192.0.2.7", "192.0.2.0"},
		"64:ff9b::192.0.2.7":   {"192.0.2.7", "192.0.2.0"},
		"2001:db8:1:2:3:4:5:6": {"2001:db8:1:2::", "2001:db8:1::"},
		"fe80::1%eth0":         {"fe80::", "fe80::"},
	} {
		if got := [2]string{AddressOf(ip(client)).String(), NetworkOf(ip(client)).String()}; got != want {
			t.Errorf("%s: got %v, want %v", client, got, want)
		}
	}
}

func TestWhoYields(t *testing.T) {
	a, b, newcomer := ip("192.0.2.1"), ip("192.0.2.2"), ip("192.0.2.3")
	address, conn := Need{newcomer, true, 1}, Need{newcomer, false, 2}
	for name, c := range map[string]struct {
		holders []Holder
		need    Need
		want    Yield
	}{
		"all in use":                   {[]Holder{{Address: a, Kept: true}}, address, Yield{}},
		"the longest silent":           {[]Holder{{Address: a, Silence: 3}, {Address: b, Silence: 9}}, address, Yield{Address: b}},
		"by its latest word":           {[]Holder{{Address: a, Silence: 3}, {Address: b, Silence: 9}, {Address: b, Silence: 2}}, address, Yield{Address: a}},
		"in use at another edge":       {[]Holder{{Address: a, Kept: true}, {Address: a, Silence: 9}}, address, Yield{}},
		"half closed before silent":    {[]Holder{{Address: a, Silence: 9}, {Address: b, HalfClosed: 1}}, address, Yield{Address: b}},
		"half closed frees no address": {[]Holder{{Address: a, Kept: true}, {Address: a, HalfClosed: 1}}, address, Yield{}},
		"but frees a connection":       {[]Holder{{Address: a, Kept: true}, {Address: a, HalfClosed: 5}}, conn, Yield{a, 2}},
		"the newcomer's own, silent":   {[]Holder{{Address: newcomer, Silence: 9}}, conn, Yield{}},
		"its own, half closed":         {[]Holder{{Address: newcomer, HalfClosed: 1}}, conn, Yield{newcomer, 2}},
	} {
		all := Holders{}
		for _, h := range c.holders {
			all.Add(h)
		}
		if got, ok := all.Choose(c.need); got != c.want || ok != (c.want != Yield{}) {
			t.Errorf("%s: got %v, %v", name, got, ok)
		}
	}
}

func TestSeenIsBoundedAndForgets(t *testing.T) {
	now := HourOf(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	seen := Seen{1: now, 2: now - Day + 1, 3: now - Day, 4: now - Week, 5: now + 365*Day}
	if seen = DecodeSeen(seen.Encode(), now); len(seen) != 3 || seen.Count(now) != (Networks{2, 3}) {
		t.Errorf("kept %v", seen)
	}
	for hash := range Hash(1000) {
		seen.Add(hash+10, now-2*Day)
	}
	if seen = DecodeSeen(seen.Encode(), now); len(seen) != MaxNetworks || seen.Count(now) != (Networks{2, MaxNetworks}) {
		t.Errorf("kept %d, and counts %v", len(seen), seen.Count(now))
	}
}
