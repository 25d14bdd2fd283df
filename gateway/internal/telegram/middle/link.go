package middle

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/telegram"
)

const (
	// A link that ends sooner than this counts as a failure of its server, and delays the next dial.
	minLinkAge = 5 * time.Second
	// failurePenalty is how long a server that failed is tried after the others.
	failurePenalty = 10 * time.Minute
)

// A Link is an open connection to a middle proxy, ready for frame 0.
type Link struct {
	Crypto
	FD     int
	DC     int
	Slot   int // below MaxLinks, and unique among the DC's links that take new clients
	Server netip.AddrPort
	Public netip.Addr // our address as the server sees it
	NAT    bool       // Public is not the socket's own address

	// Ended tells the pool that FD is closed: the error if the link failed, and how
	// many clients were cut with it.
	Ended func(err error, clients int)

	// Idle asks for a replacement. The Carrier calls it once the link has had no clients for
	// MaxIdle, and goes on using the link until it is retired. A MaxIdle of zero means never.
	Idle    func()
	MaxIdle time.Duration

	born  time.Time
	stale bool // Idle was called
}

func (k *keeper) ended(l *Link, err error, clients int) {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	if k.links[l.Slot] == l {
		k.links[l.Slot] = nil
	}
	if err != nil && clients > 0 {
		k.pool.log.Warn("a middle proxy link died, and its clients will reconnect",
			"dc", l.DC, "server", l.Server.String(), "clients", clients, "error", err)
	}
	if closed, ok := errors.AsType[IdleCloseError](err); ok && closed.Idle >= minIdleClose {
		k.idleLimits.learn(l.Server, closed.Idle)
	} else if err != nil && time.Since(l.born) < minLinkAge {
		k.suspects[l.Server], k.diedYoung = time.Now(), true
	}
	k.publish()
	signal(k.wake)
}

func (k *keeper) replace(l *Link) {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	l.stale = true
	signal(k.wake)
}

// order spreads the slots over the servers, and puts those that failed lately last.
func (k *keeper) order(slot int) []netip.AddrPort {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	var groups [4][]netip.AddrPort // IPv4, IPv6, then the servers of each family that failed lately
	for _, s := range k.servers {
		g := 0
		if s.Addr().Is6() {
			g++
		}
		if time.Since(k.suspects[s]) < failurePenalty {
			g += 2
		}
		groups[g] = append(groups[g], s)
	}
	for i, g := range groups {
		turn := slot % max(len(g), 1)
		groups[i] = slices.Concat(g[turn:], g[:turn])
	}
	prefer := k.pool.opts.Prefer
	return slices.Concat(prefer.Order(slices.Concat(groups[:2]...)), prefer.Order(slices.Concat(groups[2:]...)))
}

func (k *keeper) open(d *dialer, slot int) error {
	pool, order := k.pool, k.order(slot)
	conn, server, err := telegram.Race(pool.ctx, order, d.dial)
	if err != nil {
		return err
	}
	l := &Link{Crypto: conn.Crypto, DC: k.dc, Slot: slot, Server: server, Public: conn.public, NAT: conn.nat, born: time.Now()}
	l.Ended = func(err error, clients int) { k.ended(l, err, clients) }
	l.Idle = func() { k.replace(l) }
	if l.FD, err = telegram.Detach(conn.TCPConn); err != nil {
		return fmt.Errorf("take over the link to %v: %w", server, err)
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, loser := range order[:slices.Index(order, server)] {
		k.suspects[loser] = time.Now()
	}
	l.MaxIdle = k.idleLimits.maxIdle(server)
	pool.carrier.Adopt(l)
	if old := k.links[slot]; old != nil {
		pool.carrier.Retire(old) // after Adopt, so that the slot is never without a link
	}
	k.links[slot], k.fault = l, errStarting
	k.publish()
	pool.report()
	return nil
}
