package tagged

import (
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/relay"
)

const (
	// One turn's worth of reading, which is also the most that the kernel is
	// asked to gather before it wakes us.
	clientRead = 256 << 10
	linkRead   = 1 << 20
	// minAwait is the smallest low-water mark that saves more in wake-ups than setting it costs.
	minAwait = 8 << 10
)

// A socket is an edge-triggered descriptor and what is known about it.
type socket struct {
	fd       int
	lowWater int32        // SO_RCVLOWAT less one
	seen     relay.Events // since the last read that left nothing behind
	full     bool         // until the next edge
}

func (s *socket) notice(ev relay.Events) {
	s.seen |= ev
	s.full = s.full && !ev.Writable()
}

func (s *socket) readable() bool { return s.seen.Readable() }

// recv reads once. ended means that the stream is over, by errno if that is not 0.
func (s *socket) recv(b []byte) (n int, ended bool, errno unix.Errno) {
	n, errno = relay.Recv(s.fd, b)
	s.seen = s.seen.AfterRead(s.fd, n, len(b), errno)
	if errno == unix.EAGAIN {
		return 0, false, 0
	}
	return n, n == 0, errno
}

// await asks not to be woken until n bytes are there. Unless the peer is certain
// to send them, the caller sets a timer. Nobody can use part of a packet, so
// waiting for its end delays nothing, and saves a wake-up for each segment.
func (s *socket) await(n int) {
	want := int32(n - 1)
	if n < minAwait {
		want = 0
	}
	if want == s.lowWater {
		return
	}
	if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, int(want)+1); err != nil {
		return // the old mark stays, and the next read tries again
	}
	s.lowWater = want // since Linux 4.18, bytes that already meet a lower mark raise an edge
}
