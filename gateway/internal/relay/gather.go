package relay

import (
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// A paced stream arrives a few packets at a time, and waking for each costs far more than moving its
// bytes. So the loop can stop waking for a socket's bytes, and read all such sockets on one timer.

const (
	// The timer is jittered, so that it leaves no fixed period in the traffic for a censor to see.
	minGatherWait = 3500 * time.Microsecond
	maxGatherWait = 5500 * time.Microsecond

	// gatherRounds is how many rounds of the timer one call of Gather lasts.
	gatherRounds = 4

	// TCP delays its acknowledgements while unread bytes narrow its window, unless they are under the
	// low-water mark. The sender would take our wait for a longer path, and stall on its congestion window.
	gatherLowWater = 64 << 10
)

// gatherer reads a loop's gathering sockets.
type gatherer struct {
	loop  *Loop
	timer Timer
	fds   []int32 // each has slot.listed set, and may have stopped gathering since
}

// Gather lets the bytes of fd, which came from Watch, wait in the kernel. Its handler is told that it
// is readable about every 5 ms, whether it is or not. An end, an error and room to write are still
// reported at once. Gathering stops by itself some 20 ms after the last call, and when fd is closed or unwatched.
func (l *Loop) Gather(fd int) {
	s, g := &l.slots[fd], &l.gatherer
	starting := s.gatherRounds == 0
	s.gatherRounds = gatherRounds
	if starting {
		l.updateEvents(fd)
		setLowWater(fd, gatherLowWater)
	}
	if !s.listed {
		s.listed = true
		g.fds = append(g.fds, int32(fd))
		g.schedule()
	}
}

// StopGathering undoes Gather, if that is in force. Bytes that wait are reported at the loop's next turn.
func (l *Loop) StopGathering(fd int) {
	if s := &l.slots[fd]; s.gatherRounds > 0 {
		s.gatherRounds = 0
		setLowWater(fd, 1)
		l.updateEvents(fd)
	}
}

// Gathering reports whether Gather is in force for fd.
func (l *Loop) Gathering(fd int) bool { return l.slots[fd].gatherRounds > 0 }

func (g *gatherer) schedule() {
	if len(g.fds) > 0 && !g.timer.Scheduled() {
		g.loop.Schedule(&g.timer, minGatherWait+rand.N(maxGatherWait-minGatherWait), g) //nolint:gosec // jitter
	}
}

// Expire implements Expirer: it is one round. Handlers may add to g.fds and move l.slots meanwhile.
func (g *gatherer) Expire() {
	l := g.loop
	l.lastEvent = l.now
	for _, fd := range g.fds {
		switch s := &l.slots[fd]; s.gatherRounds {
		case 0:
		case 1:
			l.StopGathering(int(fd))
		default:
			s.gatherRounds--
			l.ready(s.handler, int(fd), unix.EPOLLIN)
		}
	}
	kept := g.fds[:0]
	for _, fd := range g.fds {
		s := &l.slots[fd]
		s.listed = s.gatherRounds > 0
		if s.listed {
			kept = append(kept, fd)
		}
	}
	g.fds = kept
	g.schedule()
}
