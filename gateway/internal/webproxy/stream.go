package webproxy

import (
	"errors"
	"net/netip"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/reason"
)

// grantAt is how much credit for the page is worth an answer of its own. Less waits for the next DATA.
const grantAt = 256 << 10

// stream is one of the app's MTProto connections, and its lane: the numbered requests that carry it.
// A poll may make the lane before OPEN has come. Lane 0 is never opened.
// The session's lock guards the fields that are not atomic.
type stream struct {
	session *session
	id      uint32
	socket  *socket    // nil before OPEN, and if that failed
	from    netip.Addr // of the OPEN
	opened  bool
	removed bool

	// From the page.
	seq        uint64    // of the last request that was applied
	sendCredit int       // how much more the page may send
	owed       int       // written to the socket, and not yet granted again
	queue      []*buffer // what the socket has not taken
	queueAt    int       // how much of queue[0] it has

	// To the page. See poll.go.
	credit   int64
	cursor   uint64 // of the latest batch
	answered int    // bytes sent since the page's last DATA, up to gatherFrom
	filling  *batch
	unacked  *batch
	sentLast bool // the latest batch ends with CLOSE
	polledAt time.Time
	poller   atomic.Pointer[chan struct{}] // wakes the poll that waits, if there is one
	sender   atomic.Pointer[sender]        // over a WebSocket
	probed   atomic.Bool
}

var (
	errReopened = errors.New("a stream was opened twice")
	errNoCredit = errors.New("more was sent than the window allows")
)

// receive acts on a frame from the page.
func (s *stream) receive(f frame, from Visitor) error {
	switch {
	case s.removed:
	case f.kind == frameOpen && s.opened:
		return errReopened
	case f.kind == frameOpen:
		s.open(from)
	case f.kind == frameClose:
		s.session.remove(s)
	case s.socket == nil:
	case f.kind == frameData && len(f.payload) > s.sendCredit:
		return errNoCredit
	case f.kind == frameData:
		s.sendCredit -= len(f.payload)
		s.answered = 0
		s.write(f.payload)
	case f.kind == frameWindow:
		starved := s.credit == 0
		s.credit += f.credit()
		if starved {
			s.wake()
		}
	}
	return nil
}

// open gives the data path a new connection.
func (s *stream) open(from Visitor) {
	server, secret := s.session.user.server, s.session.user.secret
	s.opened, s.from, s.sendCredit, s.credit = true, from.Addr.Addr(), initialWindow, initialWindow
	k, theirs, err := newSocket()
	if err != nil {
		server.Path.Refuse(secret, from, reason.TooManyConns, err.Error())
		s.wake()
		return
	}
	s.socket = k
	server.streams.Add(1)
	server.streamsTotal.Add(1)
	server.Path.CountSockets(1)
	abort := server.Path.Admit(theirs, secret, from, s)
	go func() {
		k.run(s.wake, abort)
		server.Path.CountSockets(-1)
		server.streams.Add(-1)
	}()
}

// ended reports whether the stream has nothing more to deliver.
func (s *stream) ended() bool { return s.opened && (s.socket == nil || s.socket.stopped.Load()) }

// write passes the page's bytes on, and queues those that the socket does not take.
func (s *stream) write(b []byte) {
	if len(s.queue) == 0 {
		n := s.socket.write(b)
		s.written(n)
		if b = b[n:]; len(b) == 0 {
			return
		}
		go s.socket.whenWritable(s.flush)
	}
	for len(b) > 0 {
		if len(s.queue) == 0 || len(s.queue[len(s.queue)-1].room()) == 0 {
			s.queue = append(s.queue, s.session.user.alloc(min(max(len(b), smallBuffer), chunkSize)))
		}
		last := s.queue[len(s.queue)-1]
		n := copy(last.room(), b)
		last.grow(n)
		b = b[n:]
	}
}

// flush takes the session's lock, and reports whether it has emptied the queue.
func (s *stream) flush() bool {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for len(s.queue) > 0 {
		first := s.queue[0]
		n := s.socket.write(first.b[s.queueAt:])
		s.written(n)
		if s.queueAt += n; s.queueAt < len(first.b) {
			return false
		}
		s.session.user.free(first)
		s.queue, s.queueAt = s.queue[1:], 0
	}
	s.queue = nil
	return true
}

func (s *stream) written(n int) {
	if s.owed += n; s.owed >= grantAt {
		s.wake()
	}
}

// discard ends the connection, and frees all that the stream holds.
func (s *stream) discard() {
	s.removed = true
	if s.socket != nil {
		s.socket.stop()
	}
	for _, b := range s.queue {
		s.session.user.free(b)
	}
	s.filling.release()
	s.unacked.release()
	s.queue, s.filling, s.unacked = nil, nil, nil
	s.wake()
}

// Closed implements Stream. Like the two methods below, it takes no lock, since an event loop calls it.
func (s *stream) Closed(cut bool) { s.socket.peerClosed(cut) }

// Heard implements liveness.Remote. A session outlives a change of network, but its older streams
// would keep the place of the old address under the user's limits.
func (s *stream) Heard() (last time.Time, gone bool) {
	return s.session.heardAt(), *s.session.address.Load() != s.from
}

// Probe implements liveness.Remote. It answers the waiting poll, upon which a live page sends the next.
func (s *stream) Probe() {
	s.probed.Store(true)
	s.wake()
	s.session.requestPing()
}
