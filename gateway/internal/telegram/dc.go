// Package telegram knows where Telegram's data centres (DCs) are, and which of their addresses answer.
//
// Below it, egress knows the ways out of this host, and failover finds one that works for a client.
// The other packages carry clients through middle proxies, which is what
// shows an ad tag: rpc is the wire format, middle keeps the links up, and
// tagged moves the bytes.
package telegram

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// CDN is the DC that serves popular public media.
	CDN = 203
	// DefaultDC takes clients that ask for a DC that nobody knows.
	DefaultDC = 2

	testOffset = 10000 // added to a DC's number in the test network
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
	Dial      DialFunc     `json:"-"` // carries the probes, by the way that the clients take; nil is direct
	Log       *slog.Logger // may be nil
}

// A Table maps DCs to addresses, and learns which of them answer. It is safe for concurrent use.
type Table struct {
	entries atomic.Pointer[map[int]*entry]
	opts    atomic.Pointer[Options]

	// Tests replace these two.
	probe      func(ctx context.Context, dial DialFunc, dc int16, addr netip.AddrPort) health
	answerWait time.Duration
}

// NewTable returns the built-in table with opts applied.
func NewTable(opts Options) *Table {
	t := &Table{probe: probeHealth, answerWait: answerWait}
	t.entries.Store(new(map[int]*entry))
	t.Configure(opts)
	return t
}

// Configure replaces the options. Calls must not overlap.
func (t *Table) Configure(opts Options) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Dial == nil {
		opts.Dial = dialDirect
	}
	t.opts.Store(&opts)
	all := maps.Clone(builtin)
	for dc, addrs := range opts.Overrides {
		if len(addrs) > 0 {
			all[dc] = addrs
		}
	}
	old, entries := *t.entries.Load(), make(map[int]*entry, len(all))
	for dc, addrs := range all {
		preferred := opts.Prefer.Order(addrs)
		if e := old[dc]; e != nil && slices.Equal(e.preferred, preferred) {
			entries[dc] = e // keeps what it has learnt
		} else {
			entries[dc] = newEntry(t, dc, preferred)
		}
	}
	t.entries.Store(&entries)
}

// Known reports whether a signed DC is built in or configured.
func (t *Table) Known(dc int) bool { return t.find(dc) != nil }

// DCs returns the DCs that have addresses of their own.
func (t *Table) DCs() []int { return slices.Sorted(maps.Keys(*t.entries.Load())) }

func (t *Table) find(dc int) *entry {
	entries := *t.entries.Load()
	if e := entries[dc]; e != nil {
		return e
	}
	return entries[abs(dc)]
}

// A Route is the addresses of one DC.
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
	r.Addrs = r.entry.current()
	return r
}

// Connected records that addr, one of r.Addrs, has accepted a client's connection. The caller tells
// the result when the first byte comes. It is nil for a DC with one address, where there is no choice.
func (r Route) Connected(addr netip.AddrPort) *Address {
	a := r.entry.find(addr)
	if a == nil || len(r.entry.addrs) == 1 {
		return nil
	}
	a.expectAnswer()
	return a
}
