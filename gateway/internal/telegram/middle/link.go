package middle

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
)

const (
	// A link that ends sooner than this counts as a failure of its server, and delays the next dial.
	minLinkAge = 5 * time.Second
	// failurePenalty is how long a server that failed is tried after the others.
	failurePenalty = 10 * time.Minute
)

// A Link is an open connection to a middle proxy. One that the pool has dialled is ready for frame 0.
type Link struct {
	Crypto
	FD     int
	DC     int
	Slot   int // below MaxLinks, and unique among the DC's links that take new clients
	Server netip.AddrPort
	Way    string     // the name of the way out that carries it
	Public netip.Addr // our address as the server sees it
	NAT    bool       // Public is not the socket's own address

	// Ended tells the pool that FD is closed: the error if the link failed, and how
	// many clients were cut with it.
	Ended func(err error, clients int)

	// Idle asks for a replacement. The Carrier calls it once the link has had no clients for
	// MaxIdle, and goes on using the link until it is retired. A MaxIdle of zero means never.
	Idle    func()
	MaxIdle time.Duration

	// guarded by Pool.mu
	dcPool    *dcPool // nil for an inherited link that has no slot
	born      time.Time
	stale     bool // Idle was called
	inherited bool
}

// track makes l report to the pool.
func (p *Pool) track(l *Link) {
	l.Ended = func(err error, clients int) { p.ended(l, err, clients) }
	l.Idle = func() { p.replace(l) }
}

func (p *Pool) ended(l *Link, err error, clients int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && clients > 0 {
		p.log.Warn("a middle proxy link died, and its clients will reconnect",
			"dc", l.DC, "server", l.Server.String(), "clients", clients, "error", err)
	}
	dp := l.dcPool
	if dp == nil {
		p.inherited = slices.DeleteFunc(p.inherited, func(other *Link) bool { return other == l })
		return
	}
	if dp.links[l.Slot] == l {
		dp.links[l.Slot] = nil
	}
	if closed, ok := errors.AsType[IdleCloseError](err); ok && closed.Idle >= minIdleClose {
		dp.idleLimits.learn(l.Server, closed.Idle)
	} else if err != nil && time.Since(l.born) < minLinkAge {
		dp.failedAt[l.Server], dp.diedEarly = time.Now(), true
	}
	dp.publish()
	signal(dp.wake)
}

func (p *Pool) replace(l *Link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.stale = true
	if l.dcPool != nil {
		signal(l.dcPool.wake)
	}
}

// order spreads the slots over the servers, and puts those that failed lately last.
func (dp *dcPool) order(slot int) []netip.AddrPort {
	dp.pool.mu.Lock()
	defer dp.pool.mu.Unlock()
	var groups [4][]netip.AddrPort // IPv4, IPv6, then the servers of each family that failed lately
	for _, s := range dp.servers {
		g := 0
		if s.Addr().Is6() {
			g++
		}
		if time.Since(dp.failedAt[s]) < failurePenalty {
			g += 2
		}
		groups[g] = append(groups[g], s)
	}
	for i, g := range groups {
		turn := slot % max(len(g), 1)
		groups[i] = slices.Concat(g[turn:], g[:turn])
	}
	prefer := dp.pool.opts.Prefer
	return slices.Concat(prefer.Order(slices.Concat(groups[:2]...)), prefer.Order(slices.Concat(groups[2:]...)))
}

// open fills a slot by the first of the plan's ways that can.
func (dp *dcPool) open(ctx context.Context, p plan, slot int) error {
	var errs []error
	for _, way := range p.ways {
		err := dp.openBy(ctx, p.dialer, way, slot)
		if err == nil || ctx.Err() != nil {
			return err
		}
		fault := faultOf(err)
		dp.pool.noteFault(way, fault)
		errs = append(errs, fault)
	}
	// What a middle proxy has said tells more than what kept a way from reaching one.
	for _, err := range errs {
		if cause := faultOf(err).Cause; cause != Unreachable && cause != SOCKS5 {
			return err
		}
	}
	return errs[0]
}

func (dp *dcPool) openBy(ctx context.Context, d *dialer, way egress.Way, slot int) error {
	pool, order := dp.pool, dp.order(slot)
	conn, server, err := d.race(ctx, way, order)
	if err != nil {
		return err
	}
	l := &Link{Crypto: conn.Crypto, DC: dp.dc, Slot: slot, Server: server, Way: way.String(), Public: conn.public, NAT: conn.nat, born: time.Now()}
	pool.track(l)
	if l.FD, err = telegram.Detach(conn.TCPConn); err != nil {
		return fmt.Errorf("take over the link to %v: %w", server, err)
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, failed := range order[:slices.Index(order, server)] {
		dp.failedAt[failed] = time.Now()
	}
	dp.lastWay = way
	delete(pool.wayFaults, l.Way)
	l.MaxIdle = dp.idleLimits.maxIdle(server)
	pool.carrier.Adopt(l)
	if old := dp.links[slot]; old != nil && !old.stale { // an inherited link took the slot during the dial
		pool.carrier.Retire(l)
		return nil
	}
	dp.install(l)
	pool.report()
	return nil
}

// install gives l its slot. The Carrier has l already, so the slot is never without a link.
func (dp *dcPool) install(l *Link) {
	if old := dp.links[l.Slot]; old != nil {
		dp.pool.carrier.Retire(old)
	}
	l.dcPool, dp.links[l.Slot], dp.fault = dp, l, errStarting
	dp.publish()
}
