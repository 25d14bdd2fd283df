// Package sniproxy finds the addresses of the host that a client names in its TLS hello, for a pool
// that has no backends of its own. Strangers choose the names, so all that it holds is bounded.
package sniproxy

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"mmgate/gateway/internal/hostaddr"
	"mmgate/gateway/internal/mtproto"
)

// The bounds of one pool.
const (
	maxLookups    = 32   // under way at once; each holds up to two sockets
	maxWaiting    = 4096 // clients that wait for an answer
	maxNames      = 4096 // whose answers are kept
	maxAddrs      = 8    // kept for a name
	lookupTimeout = 5 * time.Second
	failureTTL    = 2 * time.Second
)

// The causes for which a client is refused.
var (
	ErrNoName     = errors.New("the client sent no usable server name")
	ErrNotAllowed = errors.New("the server name has no address in allowed_addresses")
	ErrBusy       = errors.New("too many clients wait for DNS")
)

// Options are a pool's settings.
type Options struct {
	Port    uint16
	Allowed []netip.Prefix // none: public addresses that are not this host's
}

func (o *Options) allows(ip netip.Addr) bool {
	switch {
	case ip.IsUnspecified() || ip.IsMulticast(): // a dial to 0.0.0.0 reaches localhost
		return false
	case len(o.Allowed) == 0:
		return hostaddr.IsPublic(ip) && !hostaddr.IsOwn(ip)
	}
	return slices.ContainsFunc(o.Allowed, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// Lookup returns the addresses of a host name.
type Lookup func(ctx context.Context, name string) ([]netip.Addr, error)

// Answer is the addresses that may be dialled, or why there is none. The slice must not be changed.
type Answer struct {
	Addrs []netip.Addr
	Err   error
}

type cached struct {
	Answer
	expires time.Time
}

// Hosts looks up names and keeps the answers. It is safe for concurrent use.
type Hosts struct {
	Loops LoopDetector

	options *Options
	lookup  Lookup
	ttl     time.Duration
	turns   chan struct{} // one for each lookup under way

	mu      sync.Mutex
	answers map[string]cached
	waiters map[string][]func(Answer)
	waiting int
}

// New returns a Hosts that keeps a good answer for ttl.
func New(o *Options, lookup Lookup, ttl time.Duration) *Hosts {
	return &Hosts{
		options: o, lookup: lookup, ttl: ttl, turns: make(chan struct{}, maxLookups),
		answers: map[string]cached{}, waiters: map[string][]func(Answer){},
	}
}

// Find returns the answer if it is at hand. Otherwise another goroutine gives it to later, within lookupTimeout.
func (h *Hosts) Find(serverName string, later func(Answer)) (answer Answer, ready bool) {
	if ip, err := netip.ParseAddr(serverName); err == nil && ip.Zone() == "" {
		return h.filter([]netip.Addr{ip}), true
	}
	name, ok := mtproto.HostName(serverName)
	if !ok {
		return Answer{Err: ErrNoName}, true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if known, ok := h.answers[name]; ok && time.Now().Before(known.expires) {
		return known.Answer, true
	}
	if h.waiting >= maxWaiting {
		return Answer{Err: ErrBusy}, true
	}
	if h.waiters[name] == nil {
		go h.resolve(name)
	}
	h.waiters[name] = append(h.waiters[name], later)
	h.waiting++
	return Answer{}, false
}

func (h *Hosts) resolve(name string) {
	answer := h.ask(name)
	for _, later := range h.record(name, answer) {
		later(answer)
	}
}

func (h *Hosts) ask(name string) Answer {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	select {
	case h.turns <- struct{}{}:
		defer func() { <-h.turns }()
	case <-ctx.Done():
		return Answer{Err: ErrBusy}
	}
	addrs, err := h.lookup(ctx, name)
	if err != nil {
		return Answer{Err: err}
	}
	return h.filter(addrs)
}

func (h *Hosts) filter(found []netip.Addr) (answer Answer) {
	for _, ip := range found {
		if ip = ip.Unmap(); len(answer.Addrs) < maxAddrs && h.options.allows(ip) {
			answer.Addrs = append(answer.Addrs, ip)
		}
	}
	if len(answer.Addrs) == 0 {
		answer.Err = ErrNotAllowed
	}
	return answer
}

// record keeps an answer, and returns those who wait for it.
func (h *Hosts) record(name string, answer Answer) (waiters []func(Answer)) {
	ttl := h.ttl
	if answer.Err != nil {
		ttl = min(ttl, failureTTL)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for other := range h.answers { // the order is random, so a flood of names cannot pick its victim
		if len(h.answers) < maxNames {
			break
		}
		delete(h.answers, other)
	}
	h.answers[name] = cached{answer, time.Now().Add(ttl)}
	waiters = h.waiters[name]
	delete(h.waiters, name)
	h.waiting -= len(waiters)
	return waiters
}
