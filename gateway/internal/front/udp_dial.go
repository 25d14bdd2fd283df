package front

import (
	"hash/maphash"
	"net/netip"
	"sync"

	"mmgate/balancer"
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/proxyhdr"
	"mmgate/gateway/internal/relay/datagram"
	"mmgate/gateway/internal/route"
	"mmgate/gateway/internal/routing"
	"mmgate/gateway/internal/rules"
	"mmgate/gateway/internal/upstream"
	"mmgate/transparent"
)

// udpChoice is what the listener's rules make of a flow.
type udpChoice struct {
	first *route.Route // the pool, before any fallback
	port  uint16       // of this host, to which the client wrote
}

// choose applies the listener's rules. It returns false if one refuses the client.
func (p *udpPolicy) choose(o datagram.Origin, path datagram.Path) (udpChoice, bool) {
	l, port := p.listener, path.Local.Port()
	rule, _ := l.rules.Match(&rules.Client{Addr: o.Client.Addr(), Port: port}) // no rule of a UDP listener needs bytes
	if rule == nil {
		return udpChoice{l.to, port}, true
	}
	return udpChoice{l.snapshot.routes[rule.To], port}, !rule.Refuse
}

// udpTarget is where a flow goes, and what it holds there. The zero udpTarget leads to the header's destination.
type udpTarget struct {
	udpChoice
	route    *route.Route
	backend  *balancer.Backend
	claim    uint64 // in sourceSet, or 0
	fellBack bool   // the flow has been counted as sent to a fallback
}

func (t udpTarget) addr(o datagram.Origin) netip.AddrPort {
	if t.backend == nil {
		return o.Dest
	}
	return t.route.AddrOf(t.backend, t.port)
}

func (t udpTarget) poolName() string {
	if t.route == nil {
		return ""
	}
	return t.route.Name
}

func (t udpTarget) source() config.Source {
	if t.route == nil {
		return config.SourceTransparent
	}
	return t.route.Settings.Source
}

// transparent reports whether the backend is meant to see o's client as its peer.
func (t udpTarget) transparent(o datagram.Origin) bool {
	return t.source() == config.SourceTransparent && !isAnonymous(o)
}

// borrows reports whether the flow's socket really has the client's address.
func (t udpTarget) borrows(o datagram.Origin) bool {
	return t.transparent(o) && !upstream.IsLocalClient(o.Client.Addr(), t.addr(o).Addr())
}

// release gives back what t holds.
func (u *udpServer) release(t udpTarget) {
	u.sources.release(t.claim)
	if t.backend != nil {
		t.backend.Release()
	}
}

// dial opens a new flow's socket.
func (p *udpPolicy) dial(choice udpChoice, o datagram.Origin) (udpTarget, int, error) {
	if p.followsHeader(o) {
		return p.connect(udpTarget{}, o, netip.AddrPort{})
	}
	walk := route.UDP(choice.first, p.listener.routeClient(o.Client.Addr(), "", isAnonymous(o)))
	return p.dialPools(&walk, choice, o)
}

func (p *udpPolicy) dialPools(walk *route.Walk, choice udpChoice, o datagram.Origin) (udpTarget, int, error) {
	for {
		backend, ok := p.srv.nextBackend(walk)
		if !ok {
			return udpTarget{}, -1, walk.Err()
		}
		next := udpTarget{udpChoice: choice, route: walk.Route(), backend: backend, fellBack: walk.FellBack}
		target, fd, err := p.connect(next, o, netip.AddrPort{})
		if err != nil {
			walk.Failed(backend, err, next.borrows(o))
			continue
		}
		return target, fd, nil
	}
}

// connect opens a socket to target, from the given address if that is valid. If it fails, it releases target.
func (p *udpPolicy) connect(target udpTarget, o datagram.Origin, from netip.AddrPort) (udpTarget, int, error) {
	to, dialer, displaced := target.addr(o), transparent.Dialer{From: from}, false
	if target.borrows(o) {
		if !from.IsValid() {
			dialer.From = o.Client
		}
		dialer.Mark = routing.SocketMark(p.listener.snapshot.Config, to.Addr(), true)
		target.claim = p.sources.claim(dialer.From, to)
		if target.claim == 0 {
			dialer.From, displaced = netip.AddrPortFrom(dialer.From.Addr(), 0), true
		}
	} else if target.transparent(o) {
		p.srv.Metrics.OwnAddress.Add(1)
	}
	if target.route != nil {
		dialer.Bind = &target.route.Settings.Bind
	}
	fd, moved, err := dialer.UDP(to)
	if err != nil {
		p.release(target)
		return udpTarget{}, -1, err
	}
	if moved || displaced {
		p.srv.Metrics.MovedPorts.Add(1)
	}
	return target, fd, nil
}

// withHeaders returns the route over fd, with the headers that the backend and the sender expect.
func (p *udpPolicy) withHeaders(target udpTarget, fd int, o datagram.Origin) datagram.Route {
	r, client := datagram.Route{FD: fd, Idle: p.listener.IdleTimeout}, o.Client
	r.Bounds.Requests = uint32(p.listener.UDPRequests) //nolint:gosec // the config bounds it
	if responses := p.listener.UDPResponses; responses != nil {
		r.Bounds.Responses, r.Bounds.EndsAnswered = uint32(*responses), true //nolint:gosec // likewise
	}
	if isAnonymous(o) {
		client = netip.AddrPort{}
	}
	switch target.source() {
	case config.SourceProxyV1:
		r.Up, r.UpOnce = proxyhdr.AppendV1(nil, client, o.Dest), true
	case config.SourceProxyV2:
		r.Up = proxyhdr.AppendV2Datagram(nil, client, o.Dest)
	default:
	}
	if formOf(o) == proxyhdr.Spectrum {
		r.Down = proxyhdr.AppendSpectrum(make([]byte, 0, proxyhdr.SpectrumLen), o.Client, o.Dest)
	}
	return r
}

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
	delete(s.claims, claim)
	if len(s.claims) == 0 {
		s.claims = nil // a map never shrinks
	}
}
