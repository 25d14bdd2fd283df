// Package publicip learns by STUN the address under which the internet sees this host.
//
// It asks only when it is called. The answers are a fact about the host, so the whole process shares
// them, and they outlast a reload.
package publicip

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"time"

	"mmgate/gateway/internal/hostaddr"
)

const (
	// An address is asked for again after maxAge. After a failure, the pause doubles from firstRetry up to that.
	maxAge     = 5 * time.Minute
	firstRetry = time.Second

	// refreshWait is how long a caller waits for a new result when there is an older one.
	refreshWait = 500 * time.Millisecond
)

var (
	errNoServers = errors.New("stun = [] allows no STUN server to be asked")
	errPending   = errors.New("STUN has not answered yet")
)

// Lookup returns the public address of what this host sends from local, which may be a family's
// wildcard. A public or loopback address stands for itself, and nobody is asked.
//
// With a ctx that has ended, it returns what is known and goes on asking in the background.
func Lookup(ctx context.Context, servers []string, local netip.Addr) (netip.Addr, error) {
	return LookupThrough(ctx, servers, local, "")
}

// LookupThrough is Lookup for what leaves by the named interface; "" leaves that to the routes.
func LookupThrough(ctx context.Context, servers []string, local netip.Addr, device string) (netip.Addr, error) {
	local = local.Unmap()
	if hostaddr.IsPublic(local) || local.IsLoopback() {
		return local, nil
	}
	if len(servers) == 0 {
		return netip.Addr{}, errNoServers
	}
	stored, _ := mappings.LoadOrStore(question{strings.Join(servers, " "), local, device}, &mapping{err: errPending})
	return stored.(*mapping).get(ctx, func() (netip.Addr, error) { return query(servers, local, device) })
}

// mappings holds a *mapping for each question. Only the config and the host's addresses add keys.
var mappings sync.Map

type question struct {
	servers string
	local   netip.Addr
	device  string
}

// A mapping is the latest result for one local address. An address stays until another replaces it,
// so that an outage of the servers takes away neither links nor the tag.
type mapping struct {
	mu      sync.Mutex
	ip      netip.Addr
	err     error // why there is no ip
	expires time.Time
	retry   time.Duration
	asking  chan struct{} // closed when the query under way ends; nil if there is none
	waitEnd time.Time     // callers wait for that query until then
}

func (m *mapping) get(ctx context.Context, ask func() (netip.Addr, error)) (netip.Addr, error) {
	if done, until := m.refresh(ask); done != nil {
		ctx, cancel := context.WithDeadline(ctx, until)
		defer cancel()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ip.IsValid() {
		return m.ip, nil
	}
	return netip.Addr{}, m.err
}

// refresh starts a query if the result has expired, and returns the one that is under way, if any.
func (m *mapping) refresh(ask func() (netip.Addr, error)) (done <-chan struct{}, until time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); m.asking == nil && !now.Before(m.expires) {
		m.asking, m.waitEnd = make(chan struct{}), now.Add(refreshWait)
		if m.expires.IsZero() {
			m.waitEnd = now.Add(2 * queryTimeout)
		}
		go func() { m.record(ask()) }()
	}
	return m.asking, m.waitEnd
}

func (m *mapping) record(ip netip.Addr, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.ip, m.retry, m.expires = ip, 0, time.Now().Add(maxAge)
	} else {
		m.retry = min(max(2*m.retry, firstRetry), maxAge)
		m.err, m.expires = err, time.Now().Add(m.retry)
	}
	close(m.asking)
	m.asking = nil
}
