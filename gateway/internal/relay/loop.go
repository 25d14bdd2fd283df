// Package relay runs the event loops and moves bytes between sockets. It knows no protocol.
//
// A descriptor belongs to one loop from Watch to Close, and only that loop's goroutine touches it
// or its Handler. Other goroutines reach a loop through Post.
package relay

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"
)

// Aborter can be ended at any point, and more than once.
type Aborter interface {
	// Abort closes everything that the receiver holds: after a panic in it, or when the loop stops.
	Abort()
}

// Handler serves one or more descriptors.
type Handler interface {
	Aborter
	Ready(fd int, ev Events)
}

// Options configures a loop.
type Options struct {
	Index   int
	OwnP    bool                          // GOMAXPROCS is above the number of loops
	OnPanic func(value any, stack []byte) // nil: a panic ends the process
}

const (
	eventsPerWait = 256
	streamEvents  = unix.EPOLLIN | unix.EPOLLPRI | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET
	// The kernel announces ordinary bytes as EPOLLIN and EPOLLPRI at once, so both must go.
	mutedEvents = streamEvents &^ (unix.EPOLLIN | unix.EPOLLPRI)

	// A goroutine that stays off the scheduler for 10 ms is preempted by a signal or loses its P,
	// and the runtime's monitor then polls every 20 µs for a while. Yielding first is cheaper.
	yieldEvery = 8 * time.Millisecond

	// The monitor does the same after any sleep of 10 ms that the scheduler knows of.
	warmFor = 100 * time.Millisecond
)

type slot struct {
	handler Handler
	serial  int32 // tells this descriptor from an earlier one of the same number, in events already fetched
	again   bool
	muted   bool // see mute

	gatherRounds uint8 // left until gathering stops; see Gather
	listed       bool  // in gatherer.fds
}

// Loop is one epoll instance and everything that it owns.
type Loop struct {
	opts      Options
	epoll     int
	slots     []slot // by descriptor
	again     []int32
	spare     []int32
	timers    timerHeap
	inbox     inbox
	gatherer  gatherer
	now       time.Duration
	lastEvent time.Duration
	turn      uint64
	stopped   bool
	done      chan struct{}

	scratch  []byte
	scatter  []unix.Iovec
	pipes    pipePool
	settings map[settings]*settings

	opened, sealed []byte // what a Session has decrypted, and encrypted

	released int // flows whose window is released
}

var epoch = time.Now()

// NewLoop returns a loop that does nothing until Run.
func NewLoop(opts Options) (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll instance: %w", err)
	}
	l := &Loop{opts: opts, epoll: epoll, now: time.Since(epoch), done: make(chan struct{}), scratch: make([]byte, releasedRead+frameHeadersMax)}
	l.gatherer.loop, l.settings, l.pipes.inUse = l, map[settings]*settings{}, map[int32]*kernelPipe{}
	if err := l.inbox.open(l); err != nil {
		closeFD(epoll)
		return nil, err
	}
	return l, nil
}

// Index is the loop's number, from zero.
func (l *Loop) Index() int { return l.opts.Index }

// Now is a monotonic time, the same on all loops, read once for each batch of events.
func (l *Loop) Now() time.Duration { return l.now }

// Turn counts the batches of events so far.
func (l *Loop) Turn() uint64 { return l.turn }

// Scratch is the loop's buffer, of at least 256 KiB. Its content is lost at the next call into this package.
func (l *Loop) Scratch() []byte { return l.scratch[:scratchLen] }

// Watch gives fd to the loop, edge-triggered for reading and writing. On failure the caller still closes it.
func (l *Loop) Watch(fd int, h Handler) error { return l.watch(fd, h, streamEvents) }

// WatchLevel is Watch for listeners and datagram sockets: h is called for as long as there is something to read.
func (l *Loop) WatchLevel(fd int, h Handler) error { return l.watch(fd, h, unix.EPOLLIN) }

func (l *Loop) watch(fd int, h Handler, events uint32) error {
	for fd >= len(l.slots) {
		l.slots = append(l.slots, slot{})
	}
	s := &l.slots[fd]
	s.serial++
	if errno := epollAdd(l.epoll, fd, events, s.serial); errno != 0 {
		return fmt.Errorf("watch a socket (see fs.epoll.max_user_watches): %w", errno)
	}
	s.handler = h
	return nil
}

// mute chooses whether new bytes on fd, which came from Watch, go unreported. An end, an error and
// room to write are always reported. So are the bytes that wait when muting ends.
func (l *Loop) mute(fd int, on bool) {
	if s := &l.slots[fd]; s.muted != on {
		s.muted = on
		l.updateEvents(fd)
	}
}

func (l *Loop) updateEvents(fd int) {
	s, events := &l.slots[fd], uint32(streamEvents)
	if s.muted || s.gatherRounds > 0 {
		events = mutedEvents
	}
	epollModify(l.epoll, fd, events, s.serial)
}

// Rebind sends a watched descriptor's events to h from now on. Edges already delivered are not repeated.
func (l *Loop) Rebind(fd int, h Handler) { l.slots[fd].handler = h }

// Unwatch takes fd back, still open. A descriptor that is shared with another process needs this before it is closed.
func (l *Loop) Unwatch(fd int) {
	if fd < len(l.slots) {
		l.StopGathering(fd) // the socket would keep its low-water mark
	}
	_ = unix.EpollCtl(l.epoll, unix.EPOLL_CTL_DEL, fd, nil) // fails only if it was not watched
	l.forget(fd)
}

// Close closes fd, watched or not.
func (l *Loop) Close(fd int) {
	l.forget(fd)
	closeFD(fd)
}

// Reset closes fd so that its peer sees a reset. Unsent bytes are dropped.
func (l *Loop) Reset(fd int) {
	SetLingerZero(fd)
	l.Close(fd)
}

func (l *Loop) forget(fd int) {
	if fd < len(l.slots) {
		s := &l.slots[fd]
		s.handler, s.again, s.muted, s.gatherRounds = nil, false, false, 0
	}
}

// Again calls fd's handler once more after the current batch of events, however often it is asked.
func (l *Loop) Again(fd int) {
	if s := &l.slots[fd]; !s.again {
		s.again = true
		l.again = append(l.again, int32(fd))
	}
}

// Run serves until Stop, then aborts every handler.
func (l *Loop) Run() {
	defer close(l.done)
	events := make([]unix.EpollEvent, eventsPerWait)
	yielded := l.now
	for !l.stopped {
		n := l.wait(events)
		l.turn++
		for _, e := range events[:n] {
			if s := &l.slots[e.Fd]; s.handler != nil && s.serial == e.Pad {
				l.ready(s.handler, int(e.Fd), Events(e.Events))
			}
		}
		l.expire()
		l.runAgain()
		if l.now-yielded > yieldEvery {
			yielded = l.now
			runtime.Gosched()
		}
	}
	l.release()
}

// Stop ends a running loop and waits for it. Any goroutine but the loop's may call it.
func (l *Loop) Stop() {
	l.Post(func() { l.stopped = true })
	<-l.done
}

// wait fetches events. Within warmFor of the last one it sleeps without telling the scheduler, and so
// keeps its P. A signal still interrupts it, which is how the collector stops it.
func (l *Loop) wait(events []unix.EpollEvent) (n int) {
	millis := l.patience()
	if !l.opts.OwnP || l.now-l.lastEvent > warmFor {
		n = epollWait(l.epoll, events, millis)
	} else {
		n = epollWaitRaw(l.epoll, events, int(min(uint(millis), uint(warmFor/time.Millisecond))))
	}
	if l.now = time.Since(epoch); n > 0 {
		l.lastEvent = l.now
	}
	return n
}

// patience is how many milliseconds the next wait may take; -1 is for ever.
func (l *Loop) patience() int {
	switch {
	case len(l.again) > 0:
		return 0
	case len(l.timers) == 0:
		return -1
	}
	return int(min(max(l.timers[0].when-l.now+time.Millisecond-1, 0), time.Hour) / time.Millisecond)
}

func (l *Loop) runAgain() {
	batch := l.again
	l.again = l.spare[:0]
	for _, fd := range batch {
		if s := &l.slots[fd]; s.again {
			s.again = false
			if s.handler != nil {
				l.ready(s.handler, int(fd), 0)
			}
		}
	}
	l.spare = batch
}

func (l *Loop) ready(h Handler, fd int, ev Events) {
	defer l.contain(h)
	h.Ready(fd, ev)
}

// contain, when deferred, stops a panic and aborts the culprit if it is an Aborter.
func (l *Loop) contain(culprit any) {
	if l.opts.OnPanic == nil {
		return
	}
	value := recover()
	if value == nil {
		return
	}
	l.opts.OnPanic(value, debug.Stack())
	if a, ok := culprit.(Aborter); ok {
		defer l.contain(nil)
		a.Abort()
	}
}

// Stopping tells an Abort that comes from Stop from one that follows a panic.
func (l *Loop) Stopping() bool { return l.stopped }

func (l *Loop) release() {
	for fd := range l.slots {
		if h := l.slots[fd].handler; h != nil {
			l.call(nil, h.Abort)
		}
	}
	l.pipes.drop()
	closeFD(l.epoll)
}
