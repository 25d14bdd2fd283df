package middle

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/telegram"
)

const (
	firstRedial = 100 * time.Millisecond
	lastRedial  = 10 * time.Second

	// A link that dies younger than this makes the next dial wait, and its server suspect.
	youth = 5 * time.Second
	// suspicion is how long a server that failed is tried after the others.
	suspicion = 10 * time.Minute
)

// A Link is an open connection to a middle proxy, ready for frame 0.
type Link struct {
	Crypto
	FD     int
	DC     int
	Slot   int // below MaxLinks, and unique among the DC's links
	Server netip.AddrPort
	Public netip.Addr // our address as the server sees it
	NAT    bool       // Public is not the socket's own address

	// Ended tells the pool that FD is closed: why if the link failed, and how
	// many clients that cut.
	Ended func(err error, clients int)

	born    time.Time
	retired bool
}

func (k *keeper) ended(l *Link, err error, clients int) {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	k.links[l.Slot] = nil
	if err != nil && clients > 0 {
		k.pool.log.Warn("a middle proxy link died, and its clients will reconnect",
			"dc", l.DC, "server", l.Server.String(), "clients", clients, "error", err)
	}
	if err != nil && time.Since(l.born) < youth {
		k.suspects[l.Server], k.diedYoung = time.Now(), true
	}
	k.publish()
	signal(k.wake)
}

// A keeper holds one DC's links up.
type keeper struct {
	pool      *Pool
	dc        int
	wake      chan struct{}
	slots     atomic.Uint32
	waitUntil atomic.Int64 // since started

	// guarded by pool.mu
	servers   []netip.AddrPort // none: the DC is not wanted
	suspects  map[netip.AddrPort]time.Time
	links     [MaxLinks]*Link
	fault     *Fault // why there is no link, if there is none
	diedYoung bool
}

func (p *Pool) startKeeper(dc int) *keeper {
	k := &keeper{pool: p, dc: dc, wake: make(chan struct{}, 1), suspects: map[netip.AddrPort]time.Time{}}
	p.running.Go(k.run)
	return k
}

func (k *keeper) setServers(servers []netip.AddrPort) {
	if slices.Equal(servers, k.servers) {
		return
	}
	if k.servers == nil {
		k.expectLink()
	}
	k.servers = servers
	maps.DeleteFunc(k.suspects, func(s netip.AddrPort, _ time.Time) bool { return !slices.Contains(servers, s) })
	signal(k.wake)
}

func (k *keeper) expectLink() {
	k.fault = errStarting
	k.waitUntil.Store(int64(time.Since(started) + Patience))
}

// publish shows Find which slots take clients.
func (k *keeper) publish() {
	var slots uint32
	for i, l := range k.links {
		if l != nil && !l.retired {
			slots |= 1 << i
		}
	}
	if slots == 0 && k.slots.Load() != 0 {
		k.expectLink()
	}
	k.slots.Store(slots)
}

func (k *keeper) run() {
	ctx := k.pool.ctx
	var pause time.Duration // before the next dial; 0 while all is well
	for ctx.Err() == nil {
		plan, needed := k.plan()
		if !needed {
			return
		}
		if plan.diedYoung {
			pause = longer(pause)
			sleep(ctx, pause, nil)
			continue
		}
		if len(plan.slots) == 0 {
			quiet := time.Now()
			if sleep(ctx, time.Hour, k.wake); time.Since(quiet) > youth {
				pause = 0
			}
			continue
		}
		if plan.failing {
			plan.slots = plan.slots[:1]
		}
		if !k.fill(plan) {
			pause = longer(pause)
			sleep(ctx, pause, k.wake)
		}
	}
}

func longer(pause time.Duration) time.Duration {
	return min(max(pause*3/2+rand.N(pause/2+1), firstRedial), lastRedial) //nolint:gosec // jitter
}

// A plan is one round of dialling.
type plan struct {
	slots     []int
	dialer    *dialer
	failing   bool
	diedYoung bool
}

// plan retires links that are not wanted and says which slots to fill. False
// means that the keeper has left the pool.
func (k *keeper) plan() (p plan, needed bool) {
	pool := k.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if k.servers == nil && k.links == [MaxLinks]*Link{} {
		delete(pool.keepers, k.dc)
		return p, false
	}
	var free []int
	active := 0
	for i, l := range k.links {
		switch {
		case l == nil:
			free = append(free, i)
		case l.retired:
		case active < pool.opts.Links && slices.Contains(k.servers, l.Server):
			active++
		case k.servers != nil && active == 0 && free == nil && i == MaxLinks-1:
			active++ // with every slot taken, an unlisted server is better than none
		default:
			l.retired = true
			pool.carrier.Retire(l)
		}
	}
	k.publish()
	if k.servers != nil {
		p.slots = free[:min(len(free), pool.opts.Links-active)]
		p.dialer = pool.sources.dialer(pool.opts)
		p.failing = k.fault != errStarting
	}
	p.diedYoung, k.diedYoung = k.diedYoung, false
	return p, true
}

// fill dials the plan's slots side by side, and reports whether all came up.
func (k *keeper) fill(p plan) bool {
	var wg sync.WaitGroup
	errs := make([]error, len(p.slots))
	for i, slot := range p.slots {
		wg.Go(func() { errs[i] = k.open(p.dialer, slot) })
	}
	wg.Wait()
	i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if i < 0 || k.pool.ctx.Err() != nil {
		return true
	}
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	if k.fault = faultOf(errs[i]); k.slots.Load() == 0 {
		k.waitUntil.Store(0)
		k.pool.report()
		for _, f := range k.pool.feeds {
			if f != nil {
				signal(f.doubt)
			}
		}
	}
	return false
}

// order spreads the slots over the servers, and puts suspects last.
func (k *keeper) order(slot int) []netip.AddrPort {
	k.pool.mu.Lock()
	defer k.pool.mu.Unlock()
	var groups [4][]netip.AddrPort // sound IPv4, sound IPv6, then the suspects of each
	for _, s := range k.servers {
		g := 0
		if s.Addr().Is6() {
			g++
		}
		if time.Since(k.suspects[s]) < suspicion {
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
	if l.FD, err = telegram.Detach(conn.TCPConn); err != nil {
		return fmt.Errorf("take over the link to %v: %w", server, err)
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, loser := range order[:slices.Index(order, server)] {
		k.suspects[loser] = time.Now()
	}
	k.links[slot], k.fault = l, errStarting
	pool.carrier.Adopt(l)
	k.publish()
	pool.report()
	return nil
}
