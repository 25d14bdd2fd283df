package relay

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The Saved types go to another process, which may be of another release. Add fields, and rename
// none. Their times are relative to the moment of saving, since each process has its own clock.

// SavedPipe is a pipe apart from its sockets, codecs, meter and owner.
type SavedPipe struct {
	Up, Down    SavedFlow
	IdleTimeout time.Duration
	IdleFor     time.Duration
	LingerLeft  time.Duration // zero unless a socket has failed
	Gather      bool
	NoHalfClose bool
}

// SavedFlow is one direction of a SavedPipe.
type SavedFlow struct {
	Held    []byte // read and recoded, and not yet written
	Framing *Framing
	Queue   SavedQueue
	State   uint8 // a flowState
	Window  uint8 // a windowState
	ReadLog uint8
	Failed  bool
}

// SavedQueue is a SendQueue apart from its socket, which keeps the options that were set on it.
type SavedQueue struct {
	Unbilled         int32
	BilledAhead      uint16
	Interval, Retry  uint8
	Up               bool
	Bulk, Probing    bool
	Batches          uint8
	DueIn, SilentFor time.Duration // zero: not due, and not silent
}

// Save bills what has left the socket, and returns the rest. held is as for Bill.
func (q *SendQueue) Save(m BillingMeter, held int, now time.Duration) SavedQueue {
	q.Bill(m, held)
	s := SavedQueue{
		Unbilled: q.unbilled, BilledAhead: q.billedAhead, Interval: q.interval, Retry: q.retry,
		Up: q.isUp(), Bulk: q.isBulk(), Batches: q.batches, Probing: q.flags&queueProbing != 0,
	}
	if q.due != 0 {
		s.DueIn = max(q.due-now, 1)
	}
	if q.silentSince != 0 {
		s.SilentFor = max(q.silentSince.age(now), 1)
	}
	return s
}

// Restore takes the place of Init. It has m, which may be nil, hold the bytes that are still to be billed.
func (q *SendQueue) Restore(fd int, s SavedQueue, m BillingMeter, now time.Duration) {
	*q = SendQueue{
		fd: int32(fd), unbilled: s.Unbilled, billedAhead: s.BilledAhead, interval: s.Interval, retry: s.Retry, batches: s.Batches,
	}
	q.flags.set(queueUp, s.Up)
	q.flags.set(queueBulk, s.Bulk)
	q.flags.set(queueProbing, s.Probing)
	if s.DueIn != 0 {
		q.due = now + s.DueIn
	}
	if s.SilentFor != 0 {
		q.silentSince = tickAt(now - s.SilentFor)
	}
	if m != nil && s.Unbilled > 0 {
		m.Hold(s.Up, int(s.Unbilled))
	}
}

// Owner is the pipe's owner while it runs.
func (p *Pipe) Owner() Owner { return p.owner }

// Detach stops a running pipe and gives its sockets back, open and unwatched. The plan has only
// them, the codecs and the meter. The owner is not told.
func (p *Pipe) Detach() (SavedPipe, Plan) {
	l := p.loop
	saved := SavedPipe{Up: p.save(&p.up), Down: p.save(&p.down), IdleTimeout: p.idle, IdleFor: l.now - p.active, Gather: p.gather}
	saved.NoHalfClose = p.noHalfClose
	if p.up.throttled || p.down.throttled { // waiting for the meter is not idling
		saved.IdleFor = 0
	}
	if p.extra != nil && p.extra.giveUp != 0 {
		saved.LingerLeft = max(p.extra.giveUp-l.now, 1)
	}
	p.owner = nil
	l.Cancel(&p.timer)
	for _, f := range [...]*flow{&p.up, &p.down} {
		f.discard(l)
		l.Unwatch(int(f.fd))
	}
	return saved, Plan{Client: Side{FD: int(p.up.fd), Codec: p.up.codec}, Server: Side{FD: int(p.down.fd), Codec: p.down.codec}, Meter: p.meter}
}

func (p *Pipe) save(f *flow) SavedFlow {
	s := SavedFlow{
		Framing: p.framing(f), Queue: f.out.Save(p.meter, p.heldLen(f), p.loop.now),
		State: uint8(f.state), Window: uint8(f.window), ReadLog: f.readLog, Failed: f.failed,
	}
	if f.spliced {
		s.Held = p.loop.pipes.inUse[f.fd].drain()
	} else {
		s.Held = slices.Clone(f.held.Bytes())
	}
	return s
}

// drain reads the pipe empty. A read of a pipe that holds bytes neither waits nor stops short.
func (k *kernelPipe) drain() []byte {
	b := make([]byte, k.queued)
	n, err := unix.Read(k.read, b)
	if n != len(b) {
		panic(fmt.Sprintf("relay: read %d of a kernel pipe's %d bytes: %v", n, len(b), err))
	}
	k.queued = 0
	return b
}

// Resume is Start for a pipe that was detached. Of plan it uses the sockets, the codecs, the meter
// and the owner. The sockets must have SO_LINGER 0 and be unwatched. Nothing moves until the loop's
// next turn, when epoll reports all that they are ready for. After an error the pipe has ended.
func (p *Pipe) Resume(l *Loop, saved *SavedPipe, plan *Plan) error {
	shared := l.settingsFor(settings{idle: saved.IdleTimeout, gather: saved.Gather, noHalfClose: saved.NoHalfClose}, saved.Up.Framing, saved.Down.Framing)
	*p = Pipe{settings: shared, owner: plan.Owner, meter: plan.Meter, active: l.now - saved.IdleFor}
	if p.meter == nil {
		p.meter = unmetered{}
	}
	if saved.LingerLeft != 0 {
		p.needExtra().giveUp = l.now + saved.LingerLeft
	}
	p.restore(&p.up, &saved.Up, &plan.Client, plan.Server.FD)
	p.restore(&p.down, &saved.Down, &plan.Server, plan.Client.FD)
	for _, fd := range [...]int{plan.Client.FD, plan.Server.FD} {
		if err := l.Watch(fd, p); err != nil {
			p.end(Broken)
			return err
		}
	}
	if p.idle > 0 {
		p.wake(p.idle - saved.IdleFor)
	}
	l.Again(plan.Client.FD) // for the timers, since two full sockets report nothing
	return nil
}

func (p *Pipe) restore(f *flow, s *SavedFlow, from *Side, to int) {
	*f = flow{
		fd: int32(from.FD), codec: from.Codec, held: (*Buffer)(nil).Append(s.Held), up: s.Queue.Up,
		state: flowState(s.State), window: windowState(s.Window), readLog: min(max(s.ReadLog, minReadLog), maxReadLog), failed: s.Failed,
	}
	f.out.Restore(to, s.Queue, p.meter, p.loop.now)
	if f.window == released {
		p.loop.released++
	}
}

// EndDownload gives the client a clean end, as if the server had closed. What the pipe holds for
// it is sent first. The pipe ends when the client closes in turn.
func (p *Pipe) EndDownload() {
	p.needExtra().endDownload = true
	if p.Encrypted() {
		p.endEncrypted(&p.down, &p.up)
	}
	p.step()
}

// Handlers yields each watched descriptor from first on, with its handler. The caller may close them as it goes.
func (l *Loop) Handlers(first int) iter.Seq2[int, Handler] {
	return func(yield func(int, Handler) bool) {
		for fd := first; fd < len(l.slots); fd++ {
			if h := l.slots[fd].handler; h != nil && !yield(fd, h) {
				return
			}
		}
	}
}

// Remaining is how long a scheduled timer still runs.
func (l *Loop) Remaining(t *Timer) time.Duration { return t.when - l.now }
