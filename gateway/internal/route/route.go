// Package route gives the order in which a client's destinations are tried, and reports each failure
// to the pool that it concerns. It serves TCP and UDP alike, and dials nothing itself.
package route

import (
	"errors"
	"net/netip"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/sniproxy"
	"mmgate/gateway/internal/upstream"
)

// What Walk.Err returns when no dial was tried.
var (
	ErrNoBackend = errors.New("every backend is drained, full, or of the other address family")
	ErrNoRoute   = errors.New("the listener has no pool for this client; set its key to")
)

// Route is a pool or Telegram, at the head of a chain of fallbacks.
type Route struct {
	Name     string
	Settings *config.Pool    // nil for Telegram
	Pool     *upstream.Pool  // nil for Telegram
	Hosts    *sniproxy.Hosts // for a pool that dials the host which each client names
	Fallback *Route
}

// Table returns the routes by name: one for each pool, and config.ToTelegram.
func Table(settings map[string]*config.Pool, pools *upstream.Plan) map[string]*Route {
	routes := map[string]*Route{config.ToTelegram: {Name: config.ToTelegram}}
	for name, p := range settings {
		routes[name] = &Route{Name: name, Settings: p, Pool: pools.Pool(name)}
		if p.SNIProxy != nil {
			routes[name].Hosts = sniproxy.New(p.SNIProxy, p.DNS.Lookup, p.ResolveInterval)
		}
	}
	for name, p := range settings {
		routes[name].Fallback = routes[p.Fallback]
	}
	return routes
}

// IsTelegram reports whether r leads to Telegram's own servers. r may be nil.
func (r *Route) IsTelegram() bool { return r != nil && r.Pool == nil }

// Client is what decides which backends suit a client.
type Client struct {
	Addr       netip.Addr
	User       string
	Anonymous  bool // a health check, whose address is not shown to backends
	OnlyFamily bool // never use a backend of the other address family, as go-mmproxy does not
}

// family says how a transparent pool treats backends of the other address family than the client's.
type family uint8

const (
	anyFamily family = iota
	preferOwnFamily
	onlyOwnFamily
)

// pass is one trip down the chain of fallbacks.
type pass struct {
	unhealthy bool // also offer the backends that look dead
	telegram  bool
	family    family
}

var (
	// Backends that look dead get their turn only when everything else has failed.
	tcpPasses = []pass{{telegram: true, family: preferOwnFamily}, {unhealthy: true, family: preferOwnFamily}}
	// Without a fallback there is nothing else to try first.
	tcpSinglePass = []pass{{unhealthy: true, telegram: true, family: preferOwnFamily}}
	// A pool's IPv6 backend is most often the same server as its IPv4 one, and in UDP it looks healthy
	// only because nothing has been sent to it. So the other family comes last.
	udpPasses = []pass{{family: onlyOwnFamily}, {unhealthy: true, family: onlyOwnFamily}, {unhealthy: true}}
	// An open flow moves only to a healthy backend, since its own may come back.
	udpMovePass        = []pass{{family: onlyOwnFamily}}
	udpMoveCrossedPass = []pass{{}}
)

// Walk is one client's progress through its destinations. Call Next, dial what it returns, and after
// a failure call Failed and then Next again.
type Walk struct {
	// OnlyRekey skips the pools that need the client's own hello. Set it once that has been answered.
	OnlyRekey bool
	// FellBack is set once Next has returned a destination of a fallback.
	FellBack bool

	client       Client
	udp          bool
	except       *balancer.Backend
	first, route *Route
	passes       []pass // the current one and those to come
	request      balancer.Request
	offered      bool // Next has returned the current route, which is Telegram
	retries      retries
	err          error
}

// TCP starts the walk of a connection. first may be nil.
func TCP(first *Route, client Client) Walk {
	if first != nil && first.Fallback == nil {
		return newWalk(first, client, tcpSinglePass, false)
	}
	return newWalk(first, client, tcpPasses, false)
}

// UDP starts the walk of a new flow. first may be nil.
func UDP(first *Route, client Client) Walk { return newWalk(first, client, udpPasses, true) }

// MoveUDP starts the walk of a flow whose backend has refused a datagram.
func MoveUDP(first *Route, client Client, from *balancer.Backend) Walk {
	passes := udpMovePass
	if from.Target().Addr.Addr().Is4() != client.Addr.Is4() {
		passes = udpMoveCrossedPass
	}
	w := newWalk(first, client, passes, true)
	w.except = from
	return w
}

func newWalk(first *Route, client Client, passes []pass, udp bool) Walk {
	if first == nil {
		return Walk{err: ErrNoRoute}
	}
	w := Walk{client: client, udp: udp, first: first, route: first, passes: passes, err: ErrNoBackend}
	w.Rewind()
	return w
}

// Next returns the next backend to try, which the caller must release. The backend is nil if the
// destination is Telegram. When ok is false nothing is left, and Err says why.
func (w *Walk) Next() (backend *balancer.Backend, ok bool) {
	for len(w.passes) > 0 {
		if !w.route.IsTelegram() {
			backend = w.pick()
		} else if !w.offered && w.passes[0].telegram {
			w.offered = true
			w.FellBack = w.FellBack || w.route != w.first
			return nil, true
		}
		if backend != nil {
			w.FellBack = w.FellBack || w.route != w.first
			return backend, true
		}
		w.nextRoute()
	}
	return nil, false
}

func (w *Walk) pick() (b *balancer.Backend) {
	if w.OnlyRekey && !w.route.Settings.TerminatesFakeTLS() {
		return nil
	}
	allowed := w.retries.allow(w.route)
	if !allowed {
		return nil
	}
	for {
		if w.passes[0].unhealthy {
			b = w.route.Pool.PickAnyway(&w.request)
		} else {
			b = w.route.Pool.Pick(&w.request)
		}
		if b == nil || b != w.except {
			return b
		}
		b.Release()
	}
}

func (w *Walk) nextRoute() {
	pass, next := w.passes[0], w.route.Fallback
	if next != nil && (pass.telegram || !next.IsTelegram()) {
		w.route = next
	} else {
		w.passes = w.passes[1:]
		if len(w.passes) == 0 {
			return
		}
		w.route = w.first
	}
	w.Rewind()
}

// Rewind makes Next offer the current route from its start again.
func (w *Walk) Rewind() {
	w.offered = false
	w.request = balancer.Request{Client: w.client.Addr, User: w.client.User, OnlyFamily: w.client.OnlyFamily}
	if !w.route.IsTelegram() && w.route.Settings.Source == config.SourceTransparent && !w.client.Anonymous {
		family := w.passes[0].family
		w.request.PreferFamily = family == preferOwnFamily
		w.request.OnlyFamily = w.client.OnlyFamily || family == onlyOwnFamily
	}
}

// Failed reports that the destination which Next returned did not take the client. borrowed says
// that it was dialled from the client's address. The pool decides whether the backend is at fault.
// If this host is out of sockets or memory the walk ends, since any other dial would fail too.
func (w *Walk) Failed(backend *balancer.Backend, err error, borrowed bool) {
	w.err = err
	failure := upstream.Failure{Err: err, UDP: w.udp}
	if borrowed {
		failure.From = w.client.Addr
	}
	switch {
	case failure.OutOfResources():
		w.passes = nil
	case backend != nil:
		w.retries.failed(w.route)
		w.route.Pool.DialFailed(backend, failure)
	}
}

// Route returns the route that was tried last, or nil if there was none.
func (w *Walk) Route() *Route { return w.route }

// Err returns the latest failure, or else why there was nothing to try.
func (w *Walk) Err() error { return w.err }
