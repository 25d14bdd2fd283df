package rules

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mmgate/gateway/internal/sni"
)

func hello(name string) *Client { return &Client{Sends: TLS, Hello: sni.Hello{Name: name}} }

func TestForNamesHasThePrecedenceOfNginx(t *testing.T) {
	pools := map[string]string{}
	for _, pattern := range []string{
		"www.example.org", "*.example.org", "*.eu.example.org", "www.*", "www.example.*",
		".example.net", ".both.test", "*.both.test", ".bare.test", "bare.test", "*",
	} {
		pools[pattern] = pattern
	}
	table := NewTable(ForNames(pools))
	for name, want := range map[string]string{
		"www.example.org": "www.example.org",
		"a.b.example.org": "*.example.org", "eu.example.org": "*.example.org", "www.eu.example.org": "*.eu.example.org",
		"example.org": "*", "badexample.org": "*", ".example.org": "*", "www": "*", "": "*",
		"www.example.com": "www.example.*", "www.example.co.uk": "www.example.*", "www.example": "www.*",
		"example.net": ".example.net", "www.example.net": ".example.net",
		"both.test": ".both.test", "a.both.test": "*.both.test", "bare.test": "bare.test", "a.bare.test": ".bare.test",
	} {
		if got, _ := table.Match(hello(name)); got == nil || got.To != want {
			t.Errorf("%q goes by %+v, want %q", name, got, want)
		}
	}
}

// slowFits is the oracle: one rule against one client, with no index.
func slowFits(r *Rule, c *Client) bool {
	name, alpn := c.Hello.Name, strings.Join(c.Hello.ALPN, ",")
	fitsName := func(p string) bool {
		switch {
		case IsRegexp(p):
			return name != "" && regexp.MustCompile(p[1:]).MatchString(name)
		case strings.HasPrefix(p, "."):
			return name == p[1:] || strings.HasSuffix(name, p)
		case strings.HasPrefix(p, "*"):
			return strings.HasSuffix(name, p[1:])
		case strings.HasSuffix(p, "*"):
			return strings.HasPrefix(name, p[:len(p)-1])
		}
		return name == p
	}
	fitsALPN := func(p string) bool {
		return p == alpn || slices.Contains(c.Hello.ALPN, p) || IsRegexp(p) && regexp.MustCompile(p[1:]).MatchString(alpn)
	}
	return (r.Sends == 0 || r.Sends&c.Sends != 0) && (c.Sends == TLS || !r.NeedsHello()) &&
		meets(r.Clients, func(p netip.Prefix) bool { return p.Contains(c.Addr) }) &&
		meets(r.Ports, func(p Ports) bool { return p.Contains(c.Port) }) &&
		meets(r.Versions, func(v uint16) bool { return v == c.Hello.Version }) &&
		meets(r.ALPN, fitsALPN) && meets(r.Names, fitsName)
}

func meets[T any](entries []T, fits func(T) bool) bool {
	return len(entries) == 0 || slices.ContainsFunc(entries, fits)
}

// some returns up to two of the choices, and most often none.
func some[T any](random *rand.Rand, choices ...T) (picked []T) {
	for range random.IntN(5) - 2 {
		picked = append(picked, choices[random.IntN(len(choices))])
	}
	return picked
}

func TestTableAgreesWithTryingEachRule(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	subnet, shadows := netip.MustParsePrefix, 0
	for range 400 {
		list := make([]Rule, 6)
		for i := range list {
			list[i] = Rule{
				Clients: some(random, subnet("10.0.0.0/8"), subnet("10.1.0.0/16"), subnet("::/0")), Ports: some(random, Ports{1, 1}, Ports{1, 2}),
				Names: some(random, "a.b", "*.b", "*.a.b", ".a.b", "a.*", "a.a.*", "*", "", `~^a\.`), ALPN: some(random, "h2", "", "~^x,"),
				Versions: some[uint16](random, 0x303, 0x304), Sends: Sends(random.IntN(2) * random.IntN(8)),
			}
		}
		table := NewTable(list)
		for range 60 {
			c := Client{
				Addr: netip.MustParseAddr([]string{"10.0.0.1", "10.1.0.1", "::2"}[random.IntN(3)]), Port: uint16(1 + random.IntN(3)),
			}
			early, needsBytes := table.Match(&c)
			c.Sends = []Sends{TLS, TLS, Other, Nothing}[random.IntN(4)]
			c.Hello = sni.Hello{
				Name: []string{"", "b", "a.b", "c.b", "a.a.b", "c.a.b", "a.c"}[random.IntN(7)], ALPN: some(random, "x", "h2"), Version: uint16(0x303 + random.IntN(2)),
			}
			var want *Rule
			if i := slices.IndexFunc(list, func(r Rule) bool { return slowFits(&r, &c) }); i >= 0 {
				want = &list[i]
				if earlier, shadowed := table.ShadowedBy(i); shadowed {
					t.Fatalf("%+v takes %+v, though said to be shadowed by %+v", want, c, list[earlier])
				}
			}
			if got, _ := table.Match(&c); got != want || !needsBytes && early != want {
				t.Fatalf("%+v goes by %+v, and unread by %+v; want %+v", c, got, early, want)
			}
		}
		if _, shadowed := table.ShadowedBy(len(list) - 1); shadowed {
			shadows++
		}
	}
	if shadows == 0 {
		t.Error("no rule was found shadowed")
	}
}

func TestShadowedBy(t *testing.T) {
	names := func(names ...string) Rule { return Rule{Names: names} }
	for _, list := range [][]Rule{
		{{}, {Sends: Nothing}},
		{{Sends: TLS}, {ALPN: []string{"h2"}}},
		{names("*"), names("~a")},
		{names("*"), {Sends: TLS}},
		{names("*.b"), names("*.a.b", "c.b")},
		{names("a.b"), names("*.b"), names(".a.b")},
		{names("a.*"), names("a.b.*")},
		{names(`~^a\.`), names("a.b")},
		{{Ports: []Ports{{1, 9}}}, {Ports: []Ports{{2, 3}}, Names: []string{"a"}}},
	} {
		if _, shadowed := NewTable(list).ShadowedBy(len(list) - 1); !shadowed {
			t.Errorf("the last of %+v is not found shadowed", list)
		}
	}
}

func manyNames(n int) *Table {
	pools := map[string]string{}
	for i := range n {
		pools[fmt.Sprintf(".site%d.example", i)] = fmt.Sprint(i)
	}
	return NewTable(ForNames(pools))
}

func TestNamesAreNotTriedInTurn(t *testing.T) {
	table, c := manyNames(5000), hello("www.site4999.example")
	allocs := testing.AllocsPerRun(10, func() {
		if rule, _ := table.Match(c); rule.To != "4999" {
			t.Errorf("went to %q", rule.To)
		}
	})
	if allocs != 0 || len(table.unindexed) != 0 {
		t.Errorf("%v allocations, and %d rules outside the index", allocs, len(table.unindexed))
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, n := range []int{10, 10000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			table, c := manyNames(n), hello("www.site9.example")
			for b.Loop() {
				table.Match(c)
			}
		})
	}
}
