package relay

import (
	"time"

	"golang.org/x/sys/unix"
)

// flowState: open -(read 0, with nothing held)-> ended -(FIN sent)-> closed.
// A flow reads only while it holds nothing, so its end never overtakes its bytes.
type flowState uint8

const (
	open flowState = iota
	ended
	closed
)

const (
	// A flow's reads double while they come back full and are passed on whole, and shrink again
	// when the receiver falls behind. So a slow receiver makes us hold little, and never over maxRead until the flow is released.
	minReadLog = 14
	maxReadLog = 18
	maxRead    = 1 << maxReadLog
	scratchLen = maxRead + frameHeadersMax

	// A released flow, which may hold megabytes anyway, reads this much. Each read and each write makes
	// the kernel send packets and set a pacing timer on our core, so fewer calls cost less.
	releasedRead = largePipeSize - frameHeadersMax

	frameHeadersMax = 1024 // for any one read

	spliceFrom   = 1 << 15 // up to this, copying is cheaper than a pipe
	readsPerTurn = 4       // then other connections get theirs
)

// flow is one direction of a Pipe: it reads from fd and writes to the other flow's.
type flow struct {
	codec Codec
	held  *Buffer   // read, and not yet written
	out   SendQueue // of the socket that it writes to

	fd        int32
	seen      Events // on fd, and not yet used up by reads
	state     flowState
	window    windowState
	readLog   uint8
	up        bool
	spliced   bool // the held bytes are in one of the loop's kernel pipes instead
	failed    bool // fd was reset: what it has queued can be read, but nothing written
	blocked   bool // the receiver is full until its next edge
	outran    bool // the receiver has been full since the last small read
	throttled bool // the meter said to wait for the timer
}

func (f *flow) init(s *Side, up bool) {
	*f = flow{fd: int32(s.FD), codec: s.Codec, held: s.Backlog, readLog: minReadLog, up: up}
	f.notice(s.Seen)
	if !s.Resets {
		SetLingerZero(s.FD)
	}
}

func (f *flow) notice(ev Events) {
	f.seen |= ev
	f.failed = f.failed || ev.Failed()
}

func (f *flow) holding() bool { return f.held != nil || f.spliced }

func (p *Pipe) heldLen(f *flow) int {
	if f.spliced {
		return p.loop.pipes.inUse[f.fd].queued
	}
	return len(f.held.Bytes())
}

func (f *flow) discard(l *Loop) {
	f.held.Free()
	f.held = nil
	l.pipes.takeBack(f)
	if f.window == released {
		l.released--
	}
}

// pump moves what it can from f's socket to that of to. False: the codec refused the bytes.
func (p *Pipe) pump(f, to *flow) bool {
	for turn := 0; !f.blocked && !to.failed; turn++ {
		if f.holding() {
			p.flush(f, to)
			continue
		}
		if p.extra != nil && f.state == open && p.extra.isEnding(f) {
			f.state = ended
		}
		if !f.seen.Readable() || f.throttled || f.state != open {
			break
		}
		if turn >= readsPerTurn {
			p.loop.Again(int(f.fd))
			break
		}
		size := f.readSize(to)
		if size == 0 {
			f.blocked = true
			break
		}
		if size > maxRead { // one such read is a whole turn
			turn = readsPerTurn
		}
		want := p.ration(f, size)
		if want == 0 {
			break
		}
		if p.Encrypted() {
			if !p.copyEncrypted(f, to, want) {
				return false
			}
			continue
		}
		if p.maySplice(f, want) {
			if done := p.splice(f, to, want); done {
				continue
			}
		}
		if !p.copy(f, to, want) {
			return false
		}
	}
	if !f.seen.Readable() {
		p.loop.mute(int(f.fd), false)
	}
	return true
}

func (p *Pipe) maySplice(f *flow, want int) bool {
	return want > spliceFrom && f.codec == nil && p.framing(f) == nil && !f.seen.urgent()
}

// readSize is how much f should read for the socket of to. Zero: that is full, and owes us an edge.
func (f *flow) readSize(to *flow) int {
	size := 1 << f.readLog
	if f.window == released {
		if size == maxRead && f.codec == nil { // a cipher's passes over so much would miss the CPU's cache
			return releasedRead
		}
		return size
	}
	if !f.outran {
		return size
	}
	// Bytes that the receiver cannot take would keep one of the loop's few pipes, or be copied once more.
	queued := unsent(int(to.fd))
	if queued > maxUnsent/2 && isFull(int(to.fd)) {
		return 0
	}
	return min(size, max(maxUnsent-queued, maxUnsent/2))
}

// ration is how many of want bytes f may read now.
func (p *Pipe) ration(f *flow, want int) int {
	n, wait := p.meter.Allow(f.up, want)
	if n == 0 {
		f.throttled = true
		p.wake(max(wait, time.Millisecond))
	}
	return n
}

// copy moves one read's worth through the loop's buffer.
func (p *Pipe) copy(f, to *flow, want int) bool {
	framing := p.framing(f)
	b, n, errno := p.loop.read(f, framing, want)
	if f.up {
		p.moved(f, to, n)
	} else {
		p.moved(f, to, len(b))
	}
	f.seen = f.seen.AfterRead(int(f.fd), n, want, errno)
	if !f.got(n, want, errno) {
		return true
	}
	if f.codec != nil {
		var ok bool
		if b, ok = f.recode(b, framing); !ok {
			return false
		}
	}
	if len(b) > 0 {
		sent, errno := Send(int(to.fd), b)
		f.held = f.held.Append(b[sent:])
		f.sent(to, sent, len(b), errno)
	}
	return true
}

func (l *Loop) read(f *flow, framing *Framing, want int) (b []byte, n int, errno unix.Errno) {
	if framing != nil {
		return l.readFramed(int(f.fd), framing, want)
	}
	n, errno = Recv(int(f.fd), l.scratch[:want])
	return l.scratch[:n], n, errno
}

func (f *flow) recode(b []byte, framing *Framing) ([]byte, bool) {
	if framing != nil {
		return b, framing.recode(b, f.codec)
	}
	return f.codec.Recode(b)
}

// got takes a read's result, and reports whether it brought bytes.
func (f *flow) got(n, want int, errno unix.Errno) bool {
	switch {
	case errno == unix.EAGAIN:
	case n == 0:
		f.state, f.failed = ended, f.failed || errno != 0
	case n == want || n >= maxRead:
		f.readLog = min(f.readLog+1, maxReadLog)
	case n < spliceFrom/8:
		f.readLog, f.outran = max(f.readLog-1, minReadLog), false
	}
	return n > 0
}

// sent takes a write's result. After a short write the kernel owes us an edge.
func (f *flow) sent(to *flow, n, of int, errno unix.Errno) {
	switch {
	case errno != 0 && errno != unix.EAGAIN:
		to.notice(unix.EPOLLERR)
	case n < of:
		f.blocked, f.outran = true, true
		if f.window != released {
			f.readLog = max(f.readLog-1, minReadLog)
		}
	}
}

func (p *Pipe) moved(f, to *flow, n int) {
	if n > 0 {
		p.active = p.loop.now
		if p.gather && (p.up.out.isBulk() || p.down.out.isBulk()) {
			p.adjustGathering(f, to, n)
		}
	}
	f.out.Add(p.meter, n, p.loop.now)
	if f.out.isBulk() {
		p.fitWindow(f, to)
	}
}

func (p *Pipe) flush(f, to *flow) {
	if f.spliced {
		p.flushSpliced(f, to)
		return
	}
	b := f.held.Bytes()
	n, errno := Send(int(to.fd), b)
	f.held = f.held.Consume(n)
	f.sent(to, n, len(b), errno)
	if n > 0 {
		p.active = p.loop.now
	}
}
