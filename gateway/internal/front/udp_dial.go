package front

import (
	"hash/maphash"
	"net/netip"
	"sync"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/relay/datagram"
	"mmgate/gateway/internal/upstream"
	"mmgate/netsetup"
	"mmgate/transparent"
)

// udpWay is where a flow goes, and what it holds on the way. The zero udpWay leads to the header's destination.
type udpWay struct {
	route   *route
	backend *balancer.Backend
	claim   uint64 // in sourceSet, or 0
}

func (w udpWay) target(o datagram.Origin) netip.AddrPort {
	if w.backend == nil {
		return o.Dest
	}
	return w.backend.Target().Addr
}

func (w udpWay) poolName() string {
	if w.route == nil {
		return ""
	}
	return w.route.name
}

func (w udpWay) source() config.Source {
	if w.route == nil {
		return config.SourceTransparent
	}
	return w.route.settings.Source
}

// transparent reports whether the backend is meant to see o's client as its peer.
func (w udpWay) transparent(o datagram.Origin) bool {
	return w.source() == config.SourceTransparent && !isAnonymous(o)
}

// borrows reports whether it can.
func (w udpWay) borrows(o datagram.Origin) bool {
	return w.transparent(o) && !upstream.IsLocalClient(o.Client.Addr(), w.target(o).Addr())
}

// failed tells the pool that o's client did not get through to w's backend.
func (w udpWay) failed(o datagram.Origin, err error) {
	failure := upstream.Failure{Err: err, UDP: true}
	if w.borrows(o) {
		failure.From = o.Client.Addr()
	}
	w.route.pool.DialFailed(w.backend, failure)
}

// leave gives back what w holds.
func (u *udpSide) leave(w udpWay) {
	u.sources.release(w.claim)
	if w.backend != nil {
		w.backend.Release()
	}
}

// udpSearch says which backends may take a flow.
type udpSearch struct {
	dead        bool // also those that look dead
	otherFamily bool // also those that would see an IPv4 client inside 64:ff9b::/96
	except      *balancer.Backend
}

func (s udpSearch) pick(r *route, request *balancer.Request) *balancer.Backend {
	if s.dead {
		return r.pool.PickAnyway(request)
	}
	return r.pool.Pick(request)
}

// udpSearches are tried in turn for a new flow. A pool's IPv6 backend is most often its IPv4 one over
// again, and looks healthy only because nobody has asked, so it comes last.
var udpSearches = [...]udpSearch{{}, {dead: true}, {dead: true, otherFamily: true}}

// dial finds a new flow its way.
func (p *udpPolicy) dial(o datagram.Origin) (way udpWay, fd int, err error) {
	switch {
	case p.steered(o):
		return p.connect(udpWay{}, o, netip.AddrPort{})
	case p.in.to == nil:
		return way, -1, errNoRoute
	}
	for _, search := range udpSearches {
		if way, fd, err = p.dialPools(o, search); err == nil || outOfSockets(err) {
			break
		}
	}
	return way, fd, err
}

// dialPools walks the listener's pool and its fallbacks.
func (p *udpPolicy) dialPools(o datagram.Origin, search udpSearch) (way udpWay, fd int, err error) {
	err = errNoBackend
	for r := p.in.to; r != nil; r = r.fallback {
		ownFamily := p.in.era.Config.MMProxy != nil || udpWay{route: r}.transparent(o) && !search.otherFamily
		request := balancer.Request{Client: o.Client.Addr(), OnlyFamily: ownFamily}
		for b := search.pick(r, &request); b != nil; b = search.pick(r, &request) {
			if b == search.except {
				b.Release()
				continue
			}
			way, fd, err = p.connect(udpWay{route: r, backend: b}, o, netip.AddrPort{})
			if err == nil && r != p.in.to {
				p.g.Metrics.Fallbacks.Add(1)
			}
			if err == nil || outOfSockets(err) {
				return way, fd, err
			}
			udpWay{route: r, backend: b}.failed(o, err)
		}
	}
	return udpWay{}, -1, err
}

// connect opens way's socket, from the given address if it is valid. If it fails, it leaves the way.
func (p *udpPolicy) connect(way udpWay, o datagram.Origin, from netip.AddrPort) (udpWay, int, error) {
	to, dialer, displaced := way.target(o), transparent.Dialer{From: from}, false
	if way.borrows(o) {
		if !from.IsValid() {
			dialer.From = o.Client
		}
		dialer.Mark = netsetup.SocketMark(p.in.era.Config.Mark, to.Addr(), true)
		if way.claim = p.sources.claim(dialer.From, to); way.claim == 0 {
			dialer.From, displaced = netip.AddrPortFrom(dialer.From.Addr(), 0), true
		}
	} else if way.transparent(o) {
		p.g.Metrics.OwnAddress.Add(1)
	}
	fd, moved, err := dialer.UDP(to)
	if err != nil {
		p.leave(way)
		return udpWay{}, -1, err
	}
	if moved || displaced {
		p.g.Metrics.MovedPorts.Add(1)
	}
	return way, fd, nil
}

// routeOver adds the headers that the backend and the sender expect.
func (p *udpPolicy) routeOver(way udpWay, fd int, o datagram.Origin) datagram.Route {
	route, client := datagram.Route{FD: fd, Idle: p.in.IdleTimeout}, o.Client
	if isAnonymous(o) {
		client = netip.AddrPort{}
	}
	switch way.source() {
	case config.SourceProxyV1:
		route.Up, route.UpOnce = proxyhdr.AppendV1(nil, client, o.Dest), true
	case config.SourceProxyV2:
		route.Up = proxyhdr.AppendV2Datagram(nil, client, o.Dest)
	default:
	}
	if formOf(o) == proxyhdr.Spectrum {
		route.Down = proxyhdr.AppendSpectrum(make([]byte, 0, proxyhdr.SpectrumLen), o.Client, o.Dest)
	}
	return route
}

func outOfSockets(err error) bool { return upstream.Failure{Err: err, UDP: true}.OutOfResources() }

// sourceSet knows which clients' ports are in use towards which backends. The kernel would let a
// second socket have the same two addresses, and give it the first one's replies.
//
// It holds hashes. The worst that a collision does is move a flow to another port.
type sourceSet struct {
	mu     sync.Mutex
	claims map[uint64]struct{}
}

var sourceSeed = maphash.MakeSeed()

// claim returns what to release, or 0 if the pair is in use.
func (s *sourceSet) claim(from, to netip.AddrPort) uint64 {
	claim := maphash.Comparable(sourceSeed, [2]netip.AddrPort{from, to}) | 1
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.claims[claim]; taken {
		return 0
	}
	if s.claims == nil {
		s.claims = map[uint64]struct{}{}
	}
	s.claims[claim] = struct{}{}
	return claim
}

func (s *sourceSet) release(claim uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.claims, claim); len(s.claims) == 0 {
		s.claims = nil // a map never shrinks
	}
}
