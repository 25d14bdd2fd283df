// Package failover finds a way out through which a DC answers a new client, on the client's loop.
//
// The client's first bytes are kept until the DC answers. If it does not in time, they are sent
// through the next way. They are never on two connections at once: Telegram logs out a user whose
// key it sees in use on two (AUTH_KEY_DUPLICATED, https://core.telegram.org/api/errors). So the next
// way is connected first, the old connection is then reset, and only then are the bytes sent again.
// To the DC that is a client which reconnects and repeats itself.
package failover

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/egress"
	"mmgate/transparent"
)

const (
	dialTimeout = 10 * time.Second
	// keepFor is how long after a client's first packet began it stays where it is, answered or not.
	keepFor = 15 * time.Second
	// poll is how often a client that has nowhere to go looks at the ways again.
	poll = 100 * time.Millisecond
	// slowUpload is the rate, in bytes a second, for which a large first packet is given time.
	slowUpload = 512 << 10
)

// An Owner hears the outcome once, and never from within Start. It must then call Close.
type Owner interface {
	relay.Aborter
	// Connected says that Sides is ready.
	Connected(addr netip.AddrPort)
	// Unreachable says that no way gave a connection.
	Unreachable(error)
	// Lost says that the client must be closed.
	Lost(reason.Reason)
}

// A Plan is a client that has finished its handshake, and has been sent nothing under its key.
type Plan struct {
	FD      int // watched by the loop; the Owner keeps it, and passes its events to ClientReady
	Seen    relay.Events
	Session mtproto.Session // Up stands before Early
	TLS     bool
	Records mtproto.RecordReader
	Early   []byte // what followed the opening, without record headers; copied, and metered already

	Paths     []*egress.Path
	Meter     relay.BillingMeter
	KeepAlive time.Duration
	Idle      time.Duration // zero: for ever
	Owner     Owner
}

// A Search is one client's search for a way.
type Search struct {
	loop      *relay.Loop
	owner     Owner // nil once it has heard the outcome
	paths     []*egress.Path
	keepAlive time.Duration
	idle      time.Duration

	client  client
	server  *server // the one connection that may carry the client's bytes
	dials   []*dial
	tried   [egress.MaxWays]time.Time // when each path was last dialled
	keyUsed bool                      // a connection has been opened with the client's key
	errs    []error

	timer    relay.Timer
	due      time.Duration // when the latest step has had its time
	returned bool          // a path has been dialled for the second time, which happens once
	hurried  bool
}

// A dial runs in a goroutine, since SOCKS5 and its host name need one.
type dial struct {
	index  int
	last   bool // the client stays on this path, answered or not
	cancel context.CancelFunc
}

// Start begins with the best path. With a single path it only connects.
func Start(loop *relay.Loop, p *Plan) *Search {
	s := &Search{loop: loop, owner: p.Owner, paths: p.Paths, keepAlive: p.KeepAlive, idle: p.Idle}
	s.client.init(loop, p)
	if len(s.paths) == 1 {
		s.returned = true
		s.dial(0, true)
		return s
	}
	s.dial(egress.Best(s.paths), false)
	loop.Schedule(&s.timer, s.due-loop.Now(), s)
	return s
}

// ClientReady takes the events of the client's socket.
func (s *Search) ClientReady(ev relay.Events) {
	s.client.seen |= ev
	s.step()
}

// Ready implements relay.Handler for the DC's socket.
func (s *Search) Ready(_ int, ev relay.Events) {
	s.server.notice(ev)
	s.step()
}

// Expire implements relay.Expirer.
func (s *Search) Expire() { s.step() }

// Abort implements relay.Aborter.
func (s *Search) Abort() {
	if s.owner != nil {
		s.owner.Abort()
	}
}

// Hurry makes the search end as soon as there is no other way to try, so that an upgrade can move the
// client. One that has yet to send a whole packet stays on the connection that it has.
func (s *Search) Hurry() {
	s.hurried = true
	s.step()
}

// Sides gives up the DC's socket, and returns both sides for a relay.Pipe. It bills what was read.
func (s *Search) Sides() (client, server relay.Side) {
	s.client.bill()
	client, server = s.server.sides(&s.client)
	s.server = nil
	return client, server
}

// Close frees all that the search holds. It may be called at any time.
func (s *Search) Close() {
	s.owner = nil
	s.loop.Cancel(&s.timer)
	s.cancelDials()
	if s.server != nil {
		s.loop.Reset(s.server.fd)
		s.server = nil
	}
	s.client.free()
}

// step does all that can be done now, and sets the timer.
func (s *Search) step() {
	if s.owner == nil || len(s.paths) == 1 {
		return
	}
	c := &s.client
	wasWhole := c.whole
	if why, ok := c.read(); !ok {
		s.owner.Lost(why)
		return
	}
	if s.server != nil {
		if c.whole && !wasWhole {
			s.awaitAnswer()
			if s.server.path.State() == egress.Down && s.paths[egress.Best(s.paths)].State() == egress.Up {
				s.due = 0 // the way has died while the client was silent
			}
		}
		answered, err := s.server.exchange(s.loop, c)
		if answered {
			s.server.answered()
			s.settle()
			return
		}
		if err != nil {
			path := s.paths[s.server.index]
			s.fail(s.server.index, fmt.Errorf("%v: %v: %w", path.Way, s.server.addr, err))
			s.loop.Reset(s.server.fd)
			s.server = nil
		}
	}
	wait := s.decide()
	if s.owner == nil {
		return
	}
	if c.throttled > 0 && (wait == 0 || c.throttled < wait) {
		wait = c.throttled
	}
	if wait > 0 {
		s.loop.Schedule(&s.timer, wait, s)
	} else {
		s.loop.Cancel(&s.timer)
	}
}

// awaitAnswer starts the wait for an answer to the client's first packet.
func (s *Search) awaitAnswer() {
	sending := time.Second * time.Duration(len(s.client.kept.Bytes())) / slowUpload
	s.due = s.loop.Now() + s.paths[s.server.index].AnswerWait() + sending
	s.server.since = time.Now()
}

// decide tries another path or ends the search, if it is time to. It returns when to decide again,
// or 0 if only an event can change anything.
func (s *Search) decide() (wait time.Duration) {
	c, now := &s.client, s.loop.Now()
	waiting := s.server != nil && len(s.dials) == 0
	overdue := s.hurried || c.began != 0 && now-c.began > keepFor
	if waiting && !c.whole && s.paths[s.server.index].State() != egress.Down {
		// No answer is owed yet, so the silence says nothing about the way.
		return s.awaitPacket(overdue)
	}
	if now < s.due {
		return s.due - now
	}
	s.doubtLive()
	if i := s.untried(); i >= 0 {
		s.dial(i, false)
		return s.due - now
	}
	if i := s.worthReturningTo(); i >= 0 {
		s.returned = true
		s.dial(i, true)
		return s.due - now
	}
	switch {
	case s.server == nil && len(s.dials) == 0:
		s.owner.Unreachable(egress.OneLine(errors.Join(s.errs...)))
	case waiting && (overdue || !c.whole || s.paths[s.server.index].AnsweredSince(s.server.since)):
		s.settle()
	}
	return poll
}

// awaitPacket is decide for a client that is connected, and whose first packet is not whole.
func (s *Search) awaitPacket(overdue bool) (wait time.Duration) {
	c := &s.client
	switch quiet := s.loop.Now() - c.active; {
	case overdue || c.stopped:
		s.settle()
	case s.idle > 0 && quiet >= s.idle:
		s.owner.Lost(reason.Idle)
	case c.began != 0:
		return poll
	case s.idle > 0:
		return s.idle - quiet
	}
	return 0
}

// live reports whether path i has the client's connection, or is being dialled.
func (s *Search) live(i int) bool {
	return s.server != nil && s.server.index == i || slices.ContainsFunc(s.dials, func(d *dial) bool { return d.index == i })
}

func (s *Search) doubtLive() {
	for _, d := range s.dials {
		s.paths[d.index].Doubt(s.tried[d.index])
	}
	if s.server != nil && s.client.whole {
		s.paths[s.server.index].Doubt(s.server.since)
	}
}

// untried returns the next path, or -1. One that is down is not worth giving up one that is not.
func (s *Search) untried() int {
	lastResort, hopeful := -1, false
	for i, p := range s.paths {
		switch down := p.State() == egress.Down; {
		case !s.tried[i].IsZero():
			hopeful = hopeful || !down && s.live(i)
		case !down:
			return i
		case lastResort < 0:
			lastResort = i
		}
	}
	if hopeful {
		return -1
	}
	return lastResort
}

// worthReturningTo returns a path that was given up too soon, or -1. That is one through which the DC
// has answered others since, so that the silence was the client's own doing.
func (s *Search) worthReturningTo() int {
	if s.returned {
		return -1
	}
	if s.server == nil && len(s.dials) == 0 {
		return egress.Best(s.paths)
	}
	for i, p := range s.paths {
		switch {
		case s.tried[i].IsZero() || p.State() == egress.Down:
		case s.server != nil && s.server.index == i:
			if p.AnsweredSince(s.server.since) {
				return -1
			}
		case !s.live(i) && p.AnsweredSince(s.tried[i]):
			return i
		}
	}
	return -1
}

func (s *Search) dial(i int, last bool) {
	path, loop := s.paths[i], s.loop
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	d, route := &dial{index: i, last: last, cancel: cancel}, path.Addresses()
	s.dials, s.tried[i], s.due = append(s.dials, d), time.Now(), loop.Now()+path.AnswerWait()
	go func() {
		defer cancel()
		fd := -1
		conn, addr, err := path.Way.Connect(ctx, route.Addrs)
		if err == nil {
			fd, err = telegram.Detach(conn)
		}
		loop.PostFor(s, func() { s.dialled(d, route, fd, addr, err) })
	}()
}

func (s *Search) dialled(d *dial, route telegram.Route, fd int, addr netip.AddrPort, err error) {
	wanted := slices.Contains(s.dials, d)
	if err == nil && wanted {
		err = s.loop.Watch(fd, s)
	}
	if fd >= 0 && (err != nil || !wanted) {
		s.loop.Close(fd)
	}
	if !wanted {
		return
	}
	s.dials = slices.DeleteFunc(s.dials, func(other *dial) bool { return other == d })
	switch {
	case err == nil:
		s.use(d, route, fd, addr)
	case len(s.paths) == 1:
		s.fail(d.index, err)
		s.owner.Unreachable(err)
	default:
		s.fail(d.index, err)
	}
	s.step()
}

// use makes a new connection the client's only one.
func (s *Search) use(d *dial, route telegram.Route, fd int, addr netip.AddrPort) {
	for i, p := range s.paths {
		if s.live(i) {
			p.Missed()
		}
	}
	s.cancelDials()
	if s.server != nil {
		s.loop.Reset(s.server.fd) // which also drops the bytes that it has yet to deliver
	}
	path := s.paths[d.index]
	if !path.Way.IsProxied() {
		_ = transparent.SetKeepAlive(fd, s.keepAlive) // fails only for a dead socket, which the next read notices
	}
	s.server = &server{fd: fd, index: d.index, path: path, addr: addr, address: route.Connected(addr)}
	s.server.open(&s.client, route.DC, !s.keyUsed)
	s.keyUsed = true
	s.awaitAnswer()
	if d.last {
		s.settle()
	}
}

// fail notes that a path has refused the client or hung up, so the next need not wait.
func (s *Search) fail(i int, err error) {
	s.paths[i].Missed()
	s.paths[i].Doubt(s.tried[i])
	s.due = 0
	if !slices.ContainsFunc(s.errs, func(e error) bool { return e.Error() == err.Error() }) {
		s.errs = append(s.errs, err)
	}
}

func (s *Search) settle() {
	s.server.path.Took()
	s.owner.Connected(s.server.addr)
}

// Awaited returns the DC's address if it has yet to answer, for the caller to tell when it has. It may be nil.
func (s *Search) Awaited() *telegram.Address { return s.server.address }

func (s *Search) cancelDials() {
	for _, d := range s.dials {
		d.cancel()
	}
	s.dials = nil
}
