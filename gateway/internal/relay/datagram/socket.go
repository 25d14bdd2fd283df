package datagram

import (
	"net/netip"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/transparent"
)

// Socket is one of a listener's sockets, and the flows that began on it. Its
// methods run on its loop.
type Socket struct {
	listener *Listener
	loop     *relay.Loop
	batch    *batch
	fd       int
	local    netip.AddrPort // as bound
	flows    *flow          // a doubly linked list
	reading  bool
	limit    segmentLimit // that a new flow starts with
}

// NewSocket puts fd on loop. It must report each datagram's destination, as a
// UDP socket from package transparent does. The caller closes fd, after Close.
func (l *Listener) NewSocket(loop *relay.Loop, fd int) *Socket {
	local, _ := transparent.LocalAddr(fd) // fails only for a descriptor that is no socket
	growSendBuffer(fd)
	return &Socket{listener: l, loop: loop, batch: l.table.batchOf(loop), fd: fd, local: local, limit: initialLimit(fd)}
}

// StartReading serves new datagrams, if the socket does not already.
func (s *Socket) StartReading() error {
	if s.reading {
		return nil
	}
	err := s.loop.WatchLevel(s.fd, s)
	s.reading = err == nil
	return err
}

// StopReading leaves new datagrams to another process that has the same socket.
// Replies still go out, until each flow falls idle.
func (s *Socket) StopReading() {
	s.batch.flushReplies()
	if s.reading {
		s.reading = false
		s.loop.Unwatch(s.fd)
	}
}

// Close stops reading, and ends the socket's flows.
func (s *Socket) Close() {
	s.StopReading()
	for s.flows != nil {
		s.flows.end(reason.Shutdown)
	}
}

// Abort implements relay.Handler. A panic costs the rest of the batch, and the
// listener goes on.
func (s *Socket) Abort() {
	if s.loop.Stopping() {
		s.Close()
	}
}

// Ready implements relay.Handler.
func (s *Socket) Ready(_ int, ev relay.Events) {
	b := s.batch
	b.flushReplies()
	if ev == 0 { // only that flush was asked for
		return
	}
	policy := s.policy()
	n := b.receiveRequests(s.fd)

	// Neighbours of one flow go to its backend in one call.
	var run *flow
	start := 0
	for i := range n {
		if run != nil && run.isFull() { // it may end now, and leave its client's port to the next flow
			s.forward(run, b.slots[start:i])
			run = nil
		}
		if f := s.classify(policy, &b.slots[i]); f != run {
			s.forward(run, b.slots[start:i])
			run, start = f, i
		}
	}
	s.forward(run, b.slots[start:n])
}

func (s *Socket) policy() Policy { return *s.listener.policy.Load() }

func (s *Socket) forward(f *flow, requests []slot) {
	if f == nil {
		return
	}
	if lost := f.forward(s, requests); lost > 0 {
		s.policy().Lost(s.loop.Index(), lost)
	}
	f.endIfAnswered(s)
}

// classify returns the flow of a request and strips its header, or returns nil.
func (s *Socket) classify(policy Policy, request *slot) *flow {
	path := request.from.path(s.local.Port())
	f, why := s.find(policy, request, path)
	if f == nil {
		policy.Refused(s.loop.Index(), path, why)
	}
	return f
}

func (s *Socket) find(policy Policy, request *slot, path Path) (*flow, reason.Reason) {
	if !policy.Proxied(path.Sender.Addr()) {
		return s.flowOf(policy, Origin{Client: path.Sender, Dest: path.Local}, path)
	}
	var last Origin
	named := s.listener.named(path)
	if named != nil {
		last = named.origin
	} else {
		last = s.listener.takeIdle(path)
	}
	origin, n, why := policy.Parse(request.payload, path, last)
	request.payload = request.payload[n:]
	var f *flow
	if why == reason.None {
		if named != nil && origin == last {
			if taken := named.takeRequest(); taken {
				return named, reason.None
			}
		}
		f, why = s.flowOf(policy, origin, path)
	}
	if f != nil {
		s.listener.name(f, path)
	} else if named != nil {
		// What follows without a header is the refused client's, and must not pass for the last one's.
		s.listener.unname(named, s.listener.senderKey(path))
	}
	return f, why
}

// flowOf finds or opens the flow that takes a request. The shard stays locked meanwhile, so that two
// loops cannot both dial for one client.
func (s *Socket) flowOf(opener Opener, origin Origin, path Path) (f *flow, why reason.Reason) {
	k := s.listener.originKey(origin)
	shard := s.listener.table.byOrigin.shard(k)
	shard.Lock()
	defer shard.Unlock()
	if f = shard.flows[k]; f != nil {
		if taken := f.takeRequest(); taken {
			return f, reason.None
		}
	}
	f, why = s.open(opener, origin, path)
	if f != nil {
		f.takeRequest()
		shard.put(k, f) // a full flow that it replaces goes on waiting for its replies
	}
	return f, why
}

// open begins a flow, which is in no index yet.
func (s *Socket) open(opener Opener, origin Origin, path Path) (f *flow, why reason.Reason) {
	table := s.listener.table
	if !table.reserve() {
		return nil, reason.TooManyFlows
	}
	defer func() {
		if f == nil { // refused, or the opener panicked
			table.flows.Add(-1)
		}
	}()
	session, route, why := opener.Open(s.loop.Index(), origin, path)
	if why != reason.None {
		return nil, why
	}
	opened := &flow{owner: s, origin: origin, session: session, route: route, active: s.loop.Now(), upLimit: s.limit, downLimit: s.limit}
	opened.counter = newCounter(route.Bounds)
	if err := s.loop.WatchLevel(route.FD, opened); err != nil {
		s.loop.Close(route.FD)
		session.End(s.loop.Index(), origin, reason.TooManyFlows)
		return nil, reason.TooManyFlows
	}
	s.loop.Schedule(&opened.timer, route.Idle, opened)
	s.link(opened)
	return opened, reason.None
}

func (s *Socket) link(f *flow) {
	if f.next = s.flows; f.next != nil {
		f.next.previous = f
	}
	s.flows = f
}

func (s *Socket) unlink(f *flow) {
	if f.next != nil {
		f.next.previous = f.previous
	}
	if f.previous != nil {
		f.previous.next = f.next
	} else {
		s.flows = f.next
	}
	f.next, f.previous = nil, nil
}
