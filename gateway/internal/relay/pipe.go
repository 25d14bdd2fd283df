package relay

import "time"

// Codec rewrites one direction of a stream.
type Codec interface {
	// Recode returns what to pass on in place of b, which it may change. False ends the connection.
	Recode(b []byte) ([]byte, bool)
}

// Outcome is how a pipe ended.
type Outcome uint8

// The outcomes.
const (
	Finished      Outcome = iota // both sides closed, or one with Plan.NoHalfClose
	Broken                       // one side was reset, and so was the other
	TimedOut                     // nothing moved in either direction
	Garbled                      // a codec refused its input
	Aborted                      // by Abort
	PeerLost                     // one side stopped acknowledging
	Truncated                    // a Session's socket closed without the mark of the end; the other side was reset
	SessionFailed                // a Session refused its input; likewise
)

// Owner is told once that its pipe has closed both descriptors.
type Owner interface{ Ended(Outcome) }

// Side is one socket of a pipe, and what happens to the bytes that are read from it.
type Side struct {
	FD      int      // already watched by the loop
	Seen    Events   // every event since its last read that left nothing behind
	Backlog *Buffer  // sent to the other side first, as it is
	Codec   Codec    // nil: untouched
	Framing *Framing // nil: no headers are added
	Session Session  // nil: the socket is plain. Only a plain socket's bytes can have a Codec.
	Resets  bool     // it has SO_LINGER 0 already, which saves setting it
}

// Plan is what a pipe does.
type Plan struct {
	Client, Server Side
	Meter          BillingMeter  // nil: no limit
	Idle           time.Duration // zero: for ever
	KeepAlive      time.Duration // see SendQueue.Init
	Gather         bool          // a direction that streams may wait about 5 ms; see Loop.Gather
	NoHalfClose    bool          // the pipe ends as soon as either side's stream has been passed on whole
	Owner          Owner
}

const (
	// Bytes that came before a reset get this long to reach the other side, which is then reset too.
	// A client's get little time, since it holds a place under its limits until then.
	serverLinger = 10 * time.Second
	clientLinger = 250 * time.Millisecond
	lingerPoll   = 20 * time.Millisecond
)

// Pipe relays between two sockets. While both peers keep reading, it holds no buffer.
//
// Its sockets have SO_LINGER 0 until a clean end, so that the kernel resets both peers if this process is killed.
type Pipe struct {
	*settings       // gives loop
	owner     Owner // nil before Start and after the end
	meter     BillingMeter
	up, down  flow
	timer     Timer
	active    time.Duration // when bytes last moved
	extra     *pipeExtra    // nil until needExtra
}

// pipeExtra is the state that most pipes never need.
type pipeExtra struct {
	upStream, downStream StreamDetector
	giveUp               time.Duration // once a socket has failed: when lingering ends
	sessions             *sessions     // nil unless a side is encrypted
	endDownload          bool          // see Pipe.EndDownload
}

func (p *Pipe) needExtra() *pipeExtra {
	if p.extra == nil {
		p.extra = new(pipeExtra)
	}
	return p.extra
}

// Start takes both descriptors and backlogs. The owner may hear of the end before Start returns.
func (p *Pipe) Start(l *Loop, plan *Plan) {
	shared := l.settingsFor(settings{idle: plan.Idle, gather: plan.Gather, noHalfClose: plan.NoHalfClose}, plan.Client.Framing, plan.Server.Framing)
	*p = Pipe{settings: shared, owner: plan.Owner, meter: plan.Meter, active: l.now}
	if p.meter == nil {
		p.meter = unmetered{}
	}
	p.up.init(&plan.Client, true)
	p.down.init(&plan.Server, false)
	p.up.out.Init(plan.Server.FD, true, plan.KeepAlive)
	p.down.out.Init(plan.Client.FD, false, plan.KeepAlive)
	p.up.out.expectAck(l.now)   // of the backlog
	p.down.out.expectAck(l.now) // of what was sent before the pipe
	l.Rebind(plan.Client.FD, p)
	l.Rebind(plan.Server.FD, p)
	if p.idle > 0 {
		l.Schedule(&p.timer, p.idle, p)
	}
	if plan.Client.Session != nil || plan.Server.Session != nil {
		p.startSessions(plan)
	}
	p.step()
}

// Running reports whether the pipe has started and not ended.
func (p *Pipe) Running() bool { return p.owner != nil }

// Active is the loop time at which bytes last moved.
func (p *Pipe) Active() time.Duration { return p.active }

// ClientFD is the client's socket, for reading its state while the pipe runs.
func (p *Pipe) ClientFD() int { return int(p.up.fd) }

// DropClientCodec passes the client's bytes on untouched from the next read. The codec itself may call it.
func (p *Pipe) DropClientCodec() { p.up.codec = nil }

// DropServerCodec is DropClientCodec for the server's bytes.
func (p *Pipe) DropServerCodec() { p.down.codec = nil }

// Ready implements Handler.
func (p *Pipe) Ready(fd int, ev Events) {
	from, to := &p.up, &p.down
	if fd != int(from.fd) {
		from, to = to, from
	}
	// News of bytes that must wait anyway is a wasted wake-up, and each further packet would bring one.
	if ev.Readable() && from.seen.Readable() && (from.blocked || from.throttled) {
		p.loop.mute(fd, true)
	}
	from.notice(ev)
	if ev.Writable() {
		to.blocked = false
	}
	p.step()
}

// Abort resets both sockets, so that neither peer takes a cut stream for a whole one.
func (p *Pipe) Abort() { p.end(Aborted) }

func (p *Pipe) step() {
	if !p.pump(&p.up, &p.down) || !p.pump(&p.down, &p.up) {
		p.end(Garbled)
		return
	}
	switch {
	case p.up.failed || p.down.failed:
		p.linger()
	case p.up.state != open && p.down.state != open && p.bill():
		p.end(Finished) // closing sends the FIN that is still owed
	case p.noHalfClose && (p.passedOn(&p.up) || p.passedOn(&p.down)):
		p.answerEnd()
		p.end(Finished)
	default:
		p.passEnd(&p.up, &p.down)
		p.passEnd(&p.down, &p.up)
		p.awaitCheck(&p.up)
		p.awaitCheck(&p.down)
	}
}

// bill bills what has left both sockets, and reports whether that was everything.
func (p *Pipe) bill() (all bool) {
	up := p.up.out.Bill(p.meter, p.heldLen(&p.up))
	down := p.down.out.Bill(p.meter, p.heldLen(&p.down))
	return up && down
}

// passedOn reports whether f has ended and its bytes have left. Closing sooner could lose them, since
// the kernel resets a closed socket that receives more.
func (p *Pipe) passedOn(f *flow) bool { return f.state != open && f.out.Bill(p.meter, p.heldLen(f)) }

func (p *Pipe) passEnd(f, to *flow) {
	if f.state == ended {
		f.state = closed
		sendFIN(int(to.fd))
		f.out.expectAck(p.loop.now)
	}
}

func (p *Pipe) awaitCheck(f *flow) {
	if due := f.out.Due(); due != 0 {
		p.wake(due - p.loop.now)
	}
	if retry := f.out.Retry(); retry != 0 && f.blocked {
		p.wake(retry)
	}
}

// linger passes a reset on, after the bytes that came before it: closing with SO_LINGER 0 drops what is unsent.
func (p *Pipe) linger() {
	dead, alive, giveUp := &p.up, &p.down, p.active+clientLinger
	if !dead.failed {
		dead, alive, giveUp = alive, dead, p.loop.now+serverLinger
	} else if p.Encrypted() { // many TLS clients end an upload without close_notify
		giveUp = p.loop.now + serverLinger
	}
	if p.extra != nil && p.extra.giveUp != 0 {
		giveUp = p.extra.giveUp
	}
	delivered := !alive.failed && dead.state != open && unsent(int(alive.fd)) == 0
	if delivered || alive.failed || p.loop.now >= giveUp {
		p.end(p.failure(dead, delivered))
		return
	}
	p.needExtra().giveUp = giveUp
	p.loop.Schedule(&p.timer, lingerPoll, p)
}

// wake makes sure that Expire runs within the given time.
func (p *Pipe) wake(within time.Duration) {
	if !p.timer.Scheduled() || p.timer.when > p.loop.now+within {
		p.loop.Schedule(&p.timer, within, p)
	}
}

// Expire implements Expirer. One timer serves the idle limit, the meter's waits, the send queues and lingering.
func (p *Pipe) Expire() {
	if p.up.throttled || p.down.throttled {
		p.up.throttled, p.down.throttled, p.active = false, false, p.loop.now
		p.bill() // the meter may be waiting for the held bytes, at the end of a quota
	}
	p.up.blocked = p.up.blocked && p.up.out.Retry() == 0
	p.down.blocked = p.down.blocked && p.down.out.Retry() == 0
	serverLost := p.up.out.Check(p.meter, p.heldLen(&p.up), p.loop.now)
	clientLost := p.down.out.Check(p.meter, p.heldLen(&p.down), p.loop.now)
	if serverLost || clientLost {
		p.end(PeerLost)
		return
	}
	if p.idle > 0 {
		left := p.active + p.idle - p.loop.now
		if left <= 0 {
			p.end(TimedOut)
			return
		}
		p.wake(left)
	}
	p.step()
}

// end closes both sockets. Only a stream that its sender has ended gets a clean end.
func (p *Pipe) end(how Outcome) {
	owner := p.owner
	if owner == nil {
		return
	}
	p.owner = nil
	p.loop.Cancel(&p.timer)
	p.bill()
	for _, f := range [...]*flow{&p.up, &p.down} {
		f.discard(p.loop)
		if how == Finished {
			ClearLinger(int(f.fd))
		}
		p.loop.Close(int(f.fd))
	}
	owner.Ended(how)
}
