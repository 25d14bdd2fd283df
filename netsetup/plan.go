// Package netsetup routes a backend's replies back to a gateway that dialled it
// from a client's address. It can also lower the MSS that a listener offers.
//
// A Plan lists the rules, routes and nftables tables that some backends need.
// It can be printed, installed for good with Up, or held by a Keeper for as long
// as a process needs it. Every entry carries a tag, and nothing without the tag
// is ever changed. Any number of processes may share entries.
package netsetup

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// The marks stay within the low byte: Kubernetes, Calico, Cilium and Tailscale
// each test bits above it.
const (
	defaultSocketMark = 0x71
	localReplyMark    = 0x72 // on our connections, and on replies from this host
	remoteReplyMark   = 0x73 // on replies from another host
)

var (
	loopback4 = netip.MustParsePrefix("127.0.0.0/8")
	loopback6 = netip.MustParsePrefix("::1/128")
)

// A Backend is a destination that is dialled from clients' addresses.
type Backend struct {
	// Prefix holds one address, or all those that a PROXY header may name.
	Prefix netip.Prefix
	// Port is the backend's port, or with LastPort the first of a range.
	Port, LastPort uint16
	// UDP is false for TCP.
	UDP bool
	// Idle is how long a UDP flow may be silent.
	Idle time.Duration
	// Specific says that a UDP backend cannot be bound to the wildcard address,
	// for instance because the gateway itself listens on that port.
	Specific bool
}

// SocketMark returns the SO_MARK for a socket that dials backend from a client's
// address, or 0 if it needs none. The first argument is the operator's own
// choice, as given to NewPlan.
func SocketMark(mark uint32, backend netip.Addr, udp bool) uint32 {
	onLoopback := backend.IsLoopback() || backend.IsUnspecified()
	if mark == 0 && (udp || !onLoopback) {
		return defaultSocketMark
	}
	return mark
}

// An entry is one thing to install: a route, a rule or a table.
type entry interface {
	// String names the entry. Equal names mean equal entries.
	fmt.Stringer
	// commands are the shell lines that do the same as add(true).
	commands() []string
	// add installs the entry. One that is kept stays when no process needs it.
	add(kept bool) error
	remove(kept bool) error
}

// A Plan is the least routing that some backends need. The zero Plan is empty.
type Plan struct {
	entries []entry // each after those that it relies on
}

// NewPlan plans for backends whose sockets carry SocketMark(mark, …). It needs no
// capability.
func NewPlan(backends []Backend, mark uint32) (Plan, error) {
	if mark == localReplyMark || mark == remoteReplyMark {
		return Plan{}, fmt.Errorf("mark %d is one that mmgate puts on replies (%d and %d): choose another", mark, localReplyMark, remoteReplyMark)
	}
	var p Plan
	for _, b := range backends {
		if !b.Prefix.IsValid() {
			return Plan{}, fmt.Errorf("the backend on port %d has no valid address", b.Port)
		}
		p.entries = append(p.entries, needs(b, cmp.Or(mark, defaultSocketMark))...)
	}
	return Plan{setOf(p.entries).ordered()}, nil
}

func needs(b Backend, mark uint32) []entry {
	prefix := canonical(b.Prefix)
	v6, loopback := prefix.Addr().Is6(), loopback4
	if v6 {
		loopback = loopback6
	}
	entries := []entry{route{v6}}
	if !prefix.Overlaps(loopback) {
		entries = append(entries, markEntries(v6, mark)...)
		if b.UDP && prefix.IsSingleIP() && b.LastPort <= b.Port {
			entries = append(entries, timeoutEntries(netip.AddrPortFrom(prefix.Addr(), b.Port), mark, b.Idle)...)
		}
		return entries
	}
	if prefix.Bits() < loopback.Bits() {
		entries, prefix = append(entries, markEntries(v6, mark)...), loopback
	}

	// Marks cannot do this job: a reply from loopback is refused a route before
	// any chain sees it.
	ports := portRange{b.Port, max(b.Port, b.LastPort)}
	if !b.UDP {
		return append(entries, sourceRule(prefix, unix.IPPROTO_TCP, ports))
	}
	entries = append(entries, sourceRule(prefix, unix.IPPROTO_UDP, ports), icmpRule(prefix))
	if !b.Specific && prefix.IsSingleIP() && ports.first == ports.last {
		entries = append(entries, wildcardEntries(netip.AddrPortFrom(prefix.Addr(), b.Port), mark, b.Idle)...)
	}
	return entries
}

// canonical returns the prefix that the kernel sees when p is dialled.
func canonical(p netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if p.Addr().Is4In6() && p.Bits() >= mappedBits {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	switch {
	case !p.IsSingleIP() || !p.Addr().IsUnspecified():
		return p.Masked()
	case p.Addr().Is4():
		return netip.PrefixFrom(loopback4.Addr().Next(), p.Bits())
	}
	return loopback6
}

// markEntries serve backends on other addresses, of this host or of another.
func markEntries(v6 bool, mark uint32) []entry {
	return []entry{
		localReplyRule(v6),
		// With src_valid_mark=1, IPv4 checks a reply's source with the mark applied.
		// That lookup must not find our local route, or every reply is a martian.
		rule{v6: v6, priority: markPriority + 1, mark: remoteReplyMark, fromHost: true, table: unix.RT_TABLE_MAIN},
		rule{v6: v6, priority: markPriority + 2, mark: remoteReplyMark, table: routeTable},
		markTable(mark),
	}
}

func localReplyRule(v6 bool) rule {
	return rule{v6: v6, priority: markPriority, mark: localReplyMark, fromHost: true, table: routeTable}
}

// Commands returns shell lines that do what Up does, with ip and nft.
func (p Plan) Commands() []string {
	lines := []string{}
	for _, e := range p.entries {
		lines = append(lines, e.commands()...)
	}
	return lines
}
