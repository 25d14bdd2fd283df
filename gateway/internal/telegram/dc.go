// Package telegram knows where Telegram's data centres (DCs) are, and reaches
// them through a SOCKS5 proxy when the gateway cannot do so itself.
//
// The packages below it carry clients through middle proxies, which is what
// shows an ad tag: rpc is the wire format, middle keeps the links up, and
// tagged moves the bytes.
package telegram

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// CDN is the DC whose address changes, and is learnt from the server list.
	CDN = 203
	// DefaultDC takes clients that ask for a DC that nobody knows.
	DefaultDC = 2

	testOffset = 10000 // added to a DC's number to name its test twin

	// memory is how long an address that won a race is tried ahead of the
	// preferred one.
	memory = 10 * time.Minute
)

var builtin = map[int][]netip.AddrPort{
	1:              port443("149.154.175.50", "2001:b28:f23d:f001::a"),
	2:              port443("149.154.167.51", "2001:67c:4e8:f002::a", "95.161.76.100"),
	3:              port443("149.154.175.100", "2001:b28:f23d:f003::a"),
	4:              port443("149.154.167.91", "2001:67c:4e8:f004::a"),
	5:              port443("149.154.171.5", "2001:b28:f23f:f005::a"),
	CDN:            port443("91.105.192.100", "2a0a:f280:203:a:5000::100"),
	testOffset + 1: port443("149.154.175.10", "2001:b28:f23d:f001::e"),
	testOffset + 2: port443("149.154.167.40", "2001:67c:4e8:f002::e"),
	testOffset + 3: port443("149.154.175.117", "2001:b28:f23d:f003::e"),
}

func port443(hosts ...string) (addrs []netip.AddrPort) {
	for _, h := range hosts {
		addrs = append(addrs, netip.AddrPortFrom(netip.MustParseAddr(h), 443))
	}
	return addrs
}

// Known reports whether a signed DC is in the built-in table.
func Known(dc int) bool { return builtin[abs(dc)] != nil }

// IsTest reports whether a signed DC belongs to Telegram's test network.
func IsTest(dc int) bool { return abs(dc) > testOffset && Known(dc) }

func abs(dc int) int { return max(dc, -dc) }

// Options are the operator's settings for a Table.
type Options struct {
	// Overrides replace the built-in addresses, DC by DC. A negative key serves
	// that DC's media connections alone; a positive one serves both kinds.
	Overrides map[int][]netip.AddrPort
	Prefer    Family
}

// A Table maps DCs to addresses. It is safe for concurrent use.
type Table struct {
	entries atomic.Pointer[map[int]*entry]

	mu   sync.Mutex // guards the two sources of entries
	opts Options
	cdn  []netip.AddrPort
}

// An entry is one DC. orders[i] is the order to try when the i-th address of
// orders[0] is the one that last worked.
type entry struct {
	orders [][]netip.AddrPort
	winner atomic.Int32
	until  atomic.Int64 // when winner is forgotten, as a duration since epoch
}

var epoch = time.Now()

// NewTable returns the built-in table with opts applied.
func NewTable(opts Options) *Table {
	t := new(Table)
	t.Configure(opts)
	return t
}

// Configure replaces the options.
func (t *Table) Configure(opts Options) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.opts = opts
	t.rebuild()
}

// SetCDN puts addresses from Telegram's server list ahead of the built-in ones
// for DC 203. An override still wins.
func (t *Table) SetCDN(addrs []netip.AddrPort) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cdn = addrs
	t.rebuild()
}

func (t *Table) rebuild() {
	all := maps.Clone(builtin)
	all[CDN] = slices.Concat(t.cdn, builtin[CDN])
	for dc, addrs := range t.opts.Overrides {
		if len(addrs) > 0 {
			all[dc] = addrs
		}
	}
	var old map[int]*entry
	if p := t.entries.Load(); p != nil {
		old = *p
	}
	entries := make(map[int]*entry, len(all))
	for dc, addrs := range all {
		order := t.opts.Prefer.Order(addrs)
		if e := old[dc]; e != nil && slices.Equal(e.orders[0], order) {
			entries[dc] = e // keeps what it has learnt
			continue
		}
		e := new(entry)
		for i, first := range order {
			e.orders = append(e.orders, Auto.Order(slices.Concat([]netip.AddrPort{first}, order[:i], order[i+1:])))
		}
		entries[dc] = e
	}
	t.entries.Store(&entries)
}

// Known reports whether a signed DC is built in or configured.
func (t *Table) Known(dc int) bool { return t.find(dc) != nil }

func (t *Table) find(dc int) *entry {
	entries := *t.entries.Load()
	if e := entries[dc]; e != nil {
		return e
	}
	return entries[abs(dc)]
}

// A Route is the way to one DC.
type Route struct {
	// Addrs is never empty, and alternates between families. It is shared: do
	// not change it.
	Addrs []netip.AddrPort
	// DC is the positive number to put in the header that opens the connection.
	DC int16
	// Unknown says that the client's DC was unknown, and this is DefaultDC.
	Unknown bool

	entry *entry
}

// Route returns the addresses to try for a signed DC. It does not allocate.
func (t *Table) Route(dc int) Route {
	r := Route{DC: int16(abs(dc)), entry: t.find(dc)}
	if r.entry == nil {
		r = Route{DC: DefaultDC, Unknown: true, entry: t.find(DefaultDC)}
	}
	e := r.entry
	winner := e.winner.Load()
	if winner != 0 && int64(time.Since(epoch)) > e.until.Load() {
		winner = 0
		e.winner.Store(0)
	}
	r.Addrs = e.orders[winner]
	return r
}

// Worked records that addr, one of r.Addrs, answered first. Later routes to the
// DC start with it.
func (r Route) Worked(addr netip.AddrPort) {
	if addr == r.Addrs[0] {
		return
	}
	if i := slices.Index(r.entry.orders[0], addr); i >= 0 {
		r.entry.until.Store(int64(time.Since(epoch) + memory))
		r.entry.winner.Store(int32(i))
	}
}
