package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

// Meter rations and counts the bytes that cross the client's socket. Up is from the client.
type Meter interface {
	// Allow says how many of want bytes may move now. If none, the caller asks again after wait.
	// It reserves them: Spend follows at once with what really moved, even if that is nothing.
	Allow(up bool, want int) (n int, wait time.Duration)
	Spend(up bool, n int)
}

// Codec rewrites one direction of a stream.
type Codec interface {
	// Recode changes b in place and returns what to pass on, a part of b. False ends the connection.
	Recode(b []byte) ([]byte, bool)
}

// Outcome is how a pipe ended.
type Outcome uint8

// The outcomes.
const (
	Finished Outcome = iota // both sides closed
	Broken                  // one side was reset, and so was the other
	TimedOut                // nothing moved in either direction
	Garbled                 // a codec refused its input
	Aborted                 // by Abort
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
}

// Plan is what a pipe does.
type Plan struct {
	Client, Server Side
	Meter          Meter         // nil: no limit
	Idle           time.Duration // zero: for ever
	Owner          Owner
}

const (
	// Bytes that came before a reset get this long to reach the other side, which is then reset too.
	lingerLimit = 10 * time.Second
	lingerPoll  = 20 * time.Millisecond
)

// Pipe relays between two sockets. While both peers keep reading, it holds no buffer.
type Pipe struct {
	loop     *Loop
	owner    Owner // nil before Start and after the end
	meter    Meter
	up, down flow
	timer    Timer
	idle     time.Duration
	active   time.Duration // when bytes last moved
	giveUp   time.Duration // once a socket has failed: when lingering ends
}

// Start takes both descriptors and backlogs. The owner may hear of the end before Start returns.
func (p *Pipe) Start(l *Loop, plan *Plan) {
	*p = Pipe{loop: l, owner: plan.Owner, meter: plan.Meter, idle: plan.Idle, active: l.now}
	p.up.init(&plan.Client, true)
	p.down.init(&plan.Server, false)
	l.Rebind(plan.Client.FD, p)
	l.Rebind(plan.Server.FD, p)
	if p.idle > 0 {
		l.Schedule(&p.timer, p.idle, p)
	}
	p.step()
}

// Running reports whether the pipe has started and not ended.
func (p *Pipe) Running() bool { return p.owner != nil }

// Active is the loop time at which bytes last moved.
func (p *Pipe) Active() time.Duration { return p.active }

// DropClientCodec passes the client's bytes on untouched from the next read. The codec itself may call it.
func (p *Pipe) DropClientCodec() { p.up.codec = nil }

// Ready implements Handler.
func (p *Pipe) Ready(fd int, ev Events) {
	from, to := &p.up, &p.down
	if fd != int(from.fd) {
		from, to = to, from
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
	case p.up.state != open && p.down.state != open:
		p.end(Finished) // closing sends the FIN that is still owed
	case p.up.state == ended:
		p.up.state = closed
		sendFIN(int(p.down.fd))
	case p.down.state == ended:
		p.down.state = closed
		sendFIN(int(p.up.fd))
	}
}

// linger passes a reset on, after the bytes that came before it: closing with SO_LINGER 0 drops what is unsent.
func (p *Pipe) linger() {
	dead, alive := &p.up, &p.down
	if !dead.failed {
		dead, alive = alive, dead
	}
	if p.giveUp == 0 {
		p.giveUp = p.loop.now + lingerLimit
	}
	if alive.failed || p.loop.now >= p.giveUp || dead.state != open && unsent(int(alive.fd)) == 0 {
		p.end(Broken)
		return
	}
	p.loop.Schedule(&p.timer, lingerPoll, p)
}

func unsent(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD) // zero for a unix socket, which queues at the reader
	return int(n)
}

// wake makes sure that Expire runs within the given time.
func (p *Pipe) wake(within time.Duration) {
	if !p.timer.Scheduled() || p.timer.when > p.loop.now+within {
		p.loop.Schedule(&p.timer, within, p)
	}
}

// Expire implements Expirer. One timer serves the idle limit, the meter's waits and lingering.
func (p *Pipe) Expire() {
	if p.up.throttled || p.down.throttled {
		p.up.throttled, p.down.throttled, p.active = false, false, p.loop.now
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

func (p *Pipe) end(how Outcome) {
	owner := p.owner
	if owner == nil {
		return
	}
	p.owner = nil
	p.loop.Cancel(&p.timer)
	clean := how == Finished || how == TimedOut && !p.up.holding() && !p.down.holding()
	for _, f := range [...]*flow{&p.up, &p.down} {
		f.discard(p.loop)
		if clean {
			p.loop.Close(int(f.fd))
		} else {
			p.loop.Reset(int(f.fd))
		}
	}
	owner.Ended(how)
}
