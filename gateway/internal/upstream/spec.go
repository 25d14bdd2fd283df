// Package upstream runs the pools: it gives each a balancer, keeps the addresses
// of its host names fresh, and probes its backends. All of that happens in
// goroutines of its own; what a loop calls never waits for the network.
package upstream

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"time"

	"mmgate/balancer"
	"mmgate/gateway/internal/hop"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/tlsconfig"
	"mmgate/transparent"
)

// Options is what all pools share. Every field may be left out.
type Options struct {
	Log *slog.Logger

	// Secret returns a secret that a worker should have, to sign its probes when
	// the pool has no Rekey: best the first in the worker's own file, which costs
	// it one try. Without one, the probe is a plain connection.
	Secret func(pool string, worker balancer.Target) (secret mtproto.Secret, ok bool)

	// Resolved is told all of a pool's addresses when a host name's have changed,
	// before the first client goes to a new one. It runs with no lock held. Commit
	// does not call it or wait for it; Close waits.
	Resolved func(pool string, addrs []netip.AddrPort)

	// Lookup takes the place of the system's resolver.
	Lookup func(ctx context.Context, host string) ([]netip.Addr, error)
}

// Spec describes one pool.
type Spec struct {
	Name            string
	Policy          balancer.Policy
	Backends        []Entry
	Check           Check
	Bind            transparent.Bind  // for clients and probes alike
	TLS             *tlsconfig.Dialer // nil: the backends do not speak TLS
	DNS             DNS
	ResolveInterval time.Duration // 0: names are resolved only by Prepare
}

// Entry is one backend as the operator wrote it. A host name stands for all its
// addresses, each with these settings.
type Entry struct {
	Endpoint
	Written     string // the address as typed, where Endpoint spells it otherwise; the hash ring goes by it
	Weight      int
	Backup      bool
	MaxConns    int
	MaxFails    int
	FailTimeout time.Duration
}

// ringName is what nginx hashes to place the entry on the ring.
func (e Entry) ringName() string { return cmp.Or(e.Written, e.String()) }

// Endpoint is somewhere to dial. Exactly one of Addr, Host and Unix is set.
type Endpoint struct {
	Addr netip.AddrPort
	Host string
	Port uint16 // with Host
	Unix string
}

// IsZero reports whether e names nothing.
func (e Endpoint) IsZero() bool { return e == Endpoint{} }

// String gives "ip:port", "host:port" or "unix:/path", and "" for the zero value.
func (e Endpoint) String() string {
	if e.IsZero() {
		return ""
	}
	if e.Host != "" {
		return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
	}
	return balancer.Target{Addr: e.Addr, Path: e.Unix}.String()
}

// targets returns what e stands for, given the addresses of host names.
func (e Endpoint) targets(hosts hosts) []balancer.Target {
	if e.Host == "" {
		return []balancer.Target{{Addr: e.Addr, Path: e.Unix}}
	}
	var targets []balancer.Target
	for _, ip := range hosts[e.Host].addrs {
		targets = append(targets, balancer.Target{Addr: netip.AddrPortFrom(ip, e.Port)})
	}
	return targets
}

// addrs lists the pool's network addresses.
func (s *Spec) addrs(hosts hosts) []netip.AddrPort {
	var addrs []netip.AddrPort
	for _, e := range s.Backends {
		for _, t := range e.targets(hosts) {
			if t.Path == "" {
				addrs = append(addrs, t.Addr)
			}
		}
	}
	return addrs
}

// Kind is a kind of active check.
type Kind uint8

// The kinds of check.
const (
	Passive Kind = iota // no probe: only clients' dials count
	TCP                 // a connection is accepted
	UDP                 // a datagram is answered, or at least not refused
	Hello               // a signed FakeTLS hello is answered
)

// Check says how a pool's backends are probed. A backend that stops answering
// is out within Fall probes.
type Check struct {
	Kind              Kind
	Interval, Timeout time.Duration // 0: two seconds
	Rise, Fall        int           // probes in a row that change the verdict; 0: one
	Send, Expect      string        // bytes, for TCP and UDP; either may be empty
	Header            proxyhdr.Form // V1 or V2 if the backends want a PROXY header
	Domain            string        // the server name in a hello; may be empty
	Rekey             *mtproto.Secret
	Hop               hop.Secret // not zero: the backends are far ends, and every probe is an exchange of proofs

	// A Pool sets these itself.
	Bind transparent.Bind
	TLS  *tlsconfig.Dialer
	Host string // the backend's host name, if it has one
}

const defaultCheckTime = 2 * time.Second

func (c Check) timeout() time.Duration { return cmp.Or(c.Timeout, defaultCheckTime) }

func (c Check) equal(other Check) bool {
	if c.Rekey != nil && other.Rekey != nil && *c.Rekey == *other.Rekey {
		other.Rekey = c.Rekey
	}
	return c == other
}
