package nginx

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"mmgate/gateway/internal/config"
)

// geoEntry gives a value to some addresses.
type geoEntry struct {
	addrs netipx.IPRange
	*directive
}

// geo returns the values of the variable that a geo block sets.
func (s *session) geo(table *directive) []branch {
	key := "$remote_addr"
	if len(table.args) > 1 {
		key = table.arg()
	}
	list := s.readGeo(table)
	return s.expand(table, s.evaluate(table, key), func(key branch) []branch {
		if key.value == addrOfPeer {
			return list
		}
		if strings.Contains(key.value, "${") {
			s.fail(table, "mmgate can look up only the client's address, not %s", table.arg())
		}
		ip, err := netip.ParseAddr(key.value)
		if err != nil { // nginx looks this up in place of what is no address
			ip = netip.AddrFrom4([4]byte{255, 255, 255, 255})
		}
		b := list[slices.IndexFunc(list, func(b branch) bool { return b.when.clients == nil || b.when.clients.Contains(ip.Unmap()) })]
		return []branch{{value: b.value, from: b.from}}
	})
}

// readGeo returns a branch for each run of entries with one value, and the default.
func (c *converter) readGeo(table *directive) []branch {
	c.spend(10 * len(table.block))
	entries, otherwise := c.geoEntries(table)
	var list []branch
	var run netipx.IPSetBuilder
	for i, e := range entries {
		run.AddRange(e.addrs)
		if i+1 == len(entries) || entries[i+1].arg() != e.arg() {
			list = append(list, branch{condition{clients: built(&run)}, e.arg(), e.directive})
			run = netipx.IPSetBuilder{}
		}
	}
	return append(list, branch{value: otherwise.arg(), from: otherwise})
}

// geoEntries puts the entry that wins first: the longest prefix or, with "ranges", the latest line.
func (c *converter) geoEntries(table *directive) (entries []geoEntry, otherwise *directive) {
	ranges := len(named(table.block, "ranges")) > 0
	prefixes := map[netip.Prefix]*directive{}
	for _, d := range table.block {
		switch {
		case len(d.args) == 0 && (d.name == "ranges" || d.name == "volatile"):
		case len(d.args) != 1:
			c.fail(d, `an entry of geo has addresses and one value; is a ";" missing?`)
		case d.name == "default":
			otherwise = d
		case ranges:
			addrs, err := netipx.ParseIPRange(d.name)
			if err != nil {
				c.fail(d, "the import reads only ranges such as 192.0.2.1-192.0.2.9 here; write what is left of them")
			}
			entries = append(entries, geoEntry{addrs, d})
		case d.name == "delete":
			delete(prefixes, c.prefix(d, d.arg()))
		default:
			prefixes[c.prefix(d, d.name)] = d
		}
	}
	slices.Reverse(entries)
	for _, p := range slices.SortedFunc(maps.Keys(prefixes), func(a, b netip.Prefix) int {
		return cmp.Or(cmp.Compare(b.Bits(), a.Bits()), cmp.Compare(prefixes[a].arg(), prefixes[b].arg()), a.Addr().Compare(b.Addr()))
	}) {
		entries = append(entries, geoEntry{netipx.RangeOfPrefix(p), prefixes[p]})
	}
	return entries, otherwise
}

func (c *converter) prefix(d *directive, word string) netip.Prefix {
	prefix, err := config.ParsePrefix(word)
	if err != nil {
		c.fail(d, "%v", err)
	} else if prefix.Addr().Is4() && strings.Contains(word, ":") {
		c.fail(d, "nginx seldom applies an IPv4-mapped rule, and mmgate always would; write %v or remove the line", prefix)
	}
	return prefix
}
