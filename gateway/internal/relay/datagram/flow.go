package datagram

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
)

// recvmmsg pays for one more read, which fails, when a reply comes alone. So a flow without bursts
// takes its replies one at a time, and looks for a burst only this often.
const tryManyEvery = 16

type flow struct {
	owner   *Socket
	origin  Origin
	counter *counter // nil without Bounds

	// Only the owner's loop touches these.
	timer          relay.Timer
	next, previous *flow
	singles        uint8 // reads since the last that asked for many replies; it stays 0 while they come in bursts
	gro            bool  // route.FD has UDP_GRO
	downLimit      segmentLimit

	// mu is held across each write to route.FD, so that the owner cannot close it,
	// and the kernel reuse its number, under another loop.
	mu       sync.Mutex
	session  Session // nil once ended; only the owner changes it
	route    Route   // only the owner changes its FD
	replyTo  hop     // the latest sender, and the address that it wrote to
	name     key     // in Table.bySender, or zero
	active   time.Duration
	greeted  bool // route.Up has gone out, and has not been refused
	reported bool // a call of unreachable is on its way to the owner
	upLimit  segmentLimit
}

// forward sends requests to the backend from s's loop, and returns how many were lost.
func (f *flow) forward(s *Socket, requests []slot) (lost int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.session == nil {
		return len(requests)
	}
	if f.counter != nil {
		f.counter.unsent -= len(requests)
	}
	f.replyTo, f.active = requests[len(requests)-1].from, s.loop.Now()
	for i := range requests {
		f.session.Count(s.loop.Index(), true, len(requests[i].payload))
		header := f.route.Up
		if f.route.UpOnce && f.greeted {
			header = nil
		}
		s.batch.out.add(header, requests[i].payload, nil, &f.upLimit)
		f.greeted = true
	}
	result := s.batch.out.send(f.route.FD)
	if result.unreachable && !f.reported { // the write took the error that the owner would have read
		f.reported = true
		fd := f.route.FD
		f.owner.loop.PostFor(f, func() { f.unreachable(fd) })
	}
	return result.lost
}

// Ready implements relay.Handler: the backend has answered, or refused.
func (f *flow) Ready(fd int, _ relay.Events) {
	s := f.owner
	replies, errno := s.batch.receiveReplies(s, fd, f.singles == 0, f.gro)
	if len(replies) <= 1 {
		f.singles = (f.singles + 1) % tryManyEvery
	}
	if errno != 0 {
		if isUnreachable(errno) {
			f.unreachable(fd)
		}
		return
	}
	if len(replies) >= burstLen && !f.gro {
		enableGRO(fd)
		f.gro = true
	}
	f.queueReplies(replies)
	if s.reading {
		s.loop.Again(s.fd) // by then, other flows have added theirs
	} else {
		s.batch.flushReplies()
	}
	f.endIfAnswered(s)
}

func (f *flow) queueReplies(replies []slot) {
	s := f.owner
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active = s.loop.Now()
	count := uint64(len(replies))
	for i := range replies {
		rest, size := replies[i].payload, replies[i].segment
		f.session.Count(s.loop.Index(), false, len(rest))
		for ; size > 0 && len(rest) > size; rest = rest[size:] {
			s.batch.queueReply(f.route.Down, rest[:size], &f.replyTo, &f.downLimit)
			count++
		}
		s.batch.queueReply(f.route.Down, rest, &f.replyTo, &f.downLimit)
	}
	if f.counter != nil {
		f.counter.seen.Responses += count
	}
}

// isUnreachable reports whether errno came from an ICMP error about the backend.
func isUnreachable(errno unix.Errno) bool {
	return errno == unix.ECONNREFUSED || errno == unix.EHOSTUNREACH || errno == unix.ENETUNREACH
}

// unreachable lets the session move the flow away from the backend behind fd.
func (f *flow) unreachable(fd int) {
	goesOn := f.reroute(fd)
	if !goesOn || f.awaitsAnswers() {
		f.end(reason.NoBackend)
	}
}

// reroute reports whether the flow can go on.
func (f *flow) reroute(fd int) bool {
	loop := f.owner.loop
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reported = false
	if f.session == nil || f.route.FD != fd {
		return true
	}
	f.greeted = false
	route, ok := f.session.Unreachable(loop.Index(), f.origin)
	if !ok {
		return true
	}
	loop.Close(f.route.FD)
	f.route, f.gro, f.upLimit = route, false, f.owner.limit
	return loop.WatchLevel(route.FD, f) == nil
}

// Expire implements relay.Expirer. Traffic never moves the timer; it is set
// again here for the time that remains.
func (f *flow) Expire() {
	f.mu.Lock()
	left := f.active + f.route.Idle - f.owner.loop.Now()
	f.mu.Unlock()
	if left > 0 {
		f.owner.loop.Schedule(&f.timer, left, f)
	} else {
		f.end(reason.Idle)
	}
}

// Abort implements relay.Handler.
func (f *flow) Abort() {
	if f.owner.loop.Stopping() {
		f.end(reason.Shutdown)
	} else {
		f.end(reason.Panic)
	}
}

func (f *flow) end(why reason.Reason) {
	if f.session == nil {
		return
	}
	s := f.owner
	defer func() { // an ended flow keeps its name
		if why == reason.Idle || why == reason.None {
			s.listener.rememberIdle(f)
		} else {
			s.listener.unname(f, f.name)
		}
	}()
	s.unlink(f)
	s.loop.Cancel(&f.timer)

	// The shard stays locked until the session has let go of the client's port,
	// so that the same client's next flow can have it.
	table, k := s.listener.table, s.listener.originKey(f.origin)
	shard := table.byOrigin.shard(k)
	shard.Lock()
	defer shard.Unlock()
	shard.remove(k, f)
	defer table.flows.Add(-1)

	f.mu.Lock()
	session := f.session
	f.session = nil
	f.mu.Unlock()
	s.loop.Close(f.route.FD)
	session.End(s.loop.Index(), f.origin, why)
}

// rename enters f in the senders' index under k, and returns the key that it had.
func (f *flow) rename(k key) (old key) {
	table := f.owner.listener.table
	shard := table.bySender.shard(k)
	shard.Lock()
	defer shard.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.session == nil {
		return k
	}
	shard.put(k, f)
	old, f.name = f.name, k
	return old
}
