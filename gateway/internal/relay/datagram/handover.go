package datagram

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
)

// State is what another process must know of a flow to carry it on.
type State struct {
	Origin  Origin
	Path    Path // of the latest request
	Named   bool // that sender's datagrams without a header belong to this flow
	Greeted bool // the backend has had Route.Up
	Counts  Counts
}

// Each visits the flows that began on s. Meanwhile, nothing else calls the
// flow's session or closes fd, its socket to the backend.
func (s *Socket) Each(visit func(state State, session Session, fd int)) {
	for f := s.flows; f != nil; f = f.next {
		path := f.latestPath()
		named := s.listener.named(path) == f
		f.mu.Lock()
		state := State{Origin: f.origin, Path: path, Named: named, Greeted: f.greeted}
		if f.counter != nil {
			state.Counts = f.counter.seen
		}
		visit(state, f.session, f.route.FD)
		f.mu.Unlock()
	}
}

func (f *flow) latestPath() Path {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.replyTo.path(f.owner.local.Port())
}

// Resume opens a flow that another process had. No socket of the listener may be reading yet.
func (s *Socket) Resume(state State, opener Opener) reason.Reason {
	f, why := s.open(opener, state.Origin, state.Path)
	if f == nil {
		return why
	}
	f.mu.Lock()
	f.replyTo, f.greeted = hopOf(state.Path, s.local.Addr().Is4()), state.Greeted
	if f.counter != nil {
		f.counter.seen = state.Counts
	}
	f.mu.Unlock()
	if !state.Counts.Full {
		k := s.listener.originKey(state.Origin)
		shard := s.listener.table.byOrigin.shard(k)
		shard.Lock()
		shard.put(k, f)
		shard.Unlock()
	}
	if state.Named && s.listener.named(state.Path) == nil {
		s.listener.name(f, state.Path)
	}
	return reason.None
}

// hopOf undoes hop.path, for an IPv4 socket or an IPv6 one.
func hopOf(p Path, ipv4 bool) hop {
	h := hop{local: p.Local.Addr().As16()}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&h.sender.Port))[:], p.Sender.Port())
	if sender := p.Sender.Addr().As16(); ipv4 {
		h.sender.Family = unix.AF_INET
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&h.sender)).Addr = [4]byte(sender[12:])
	} else {
		h.sender.Family, h.sender.Addr = unix.AF_INET6, sender
	}
	return h
}
