package webproxy

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/reason"
)

const (
	maxStreams = 128  // in one session
	closedIDs  = 1024 // so many are remembered, for late and repeated requests

	// A session or a lane ends when its page has been silent for so long.
	silenceLimit = 90 * time.Second
	checkEvery   = 15 * time.Second
)

var (
	errSessionClosed = errors.New("the session has closed")
	errBusy          = errors.New("memory is short")
	errSequence      = errors.New("a request's number skips one")
	errWrongLane     = errors.New("a frame is on another stream's lane")
)

// session is one bridge page, and its streams.
type session struct {
	user    *user
	token   credential
	carrier Carrier
	ctx     context.Context // ends when the session closes
	cancel  context.CancelFunc

	heard    atomic.Int64               // since epoch
	address  atomic.Pointer[netip.Addr] // of the latest request
	attached atomic.Bool                // its WebSocket has come
	socket   atomic.Pointer[webSocket]  // once that has been accepted

	mu      sync.Mutex
	streams map[uint32]*stream
	gone    []uint32 // the latest closedIDs, oldest first
	timer   *time.Timer
}

var epoch = time.Now()

func newSession(u *user, token credential, carrier Carrier, from Visitor) *session {
	n := &session{user: u, token: token, carrier: carrier, streams: map[uint32]*stream{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.hearFrom(from)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.timer = time.AfterFunc(checkEvery, func() { n.check(time.Now()) })
	return n
}

func (n *session) hear() { n.heard.Store(int64(time.Since(epoch))) }

func (n *session) hearFrom(from Visitor) {
	n.hear()
	if old := n.address.Load(); old == nil || *old != from.Addr.Addr() {
		n.address.Store(new(from.Addr.Addr()))
	}
}

func (n *session) heardAt() time.Time { return epoch.Add(time.Duration(n.heard.Load())) }

func (n *session) requestPing() {
	if ws := n.socket.Load(); ws != nil {
		ws.ping()
	}
}

func (n *session) closed() bool { return n.ctx.Err() != nil }

// check ends what has been silent for too long, and the session of a user who has lost access.
// The data path has cut that user's streams already.
func (n *session) check(now time.Time) {
	silence := now.Sub(n.heardAt())
	if silence > silenceLimit || n.user.server.Path.Refusal(n.user.secret) != reason.None {
		n.close()
		return
	}
	if silence > pollTime {
		n.requestPing()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.streams {
		if n.carrier == HTTPS && s.id != 0 && now.Sub(s.polledAt) > silenceLimit+s.unacked.slowestFetch() {
			n.remove(s)
		}
	}
	if !n.closed() {
		n.timer.Reset(checkEvery)
	}
}

// close ends every stream. It may be called again.
func (n *session) close() {
	n.user.server.forget(n)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cancel()
	n.timer.Stop()
	for _, s := range n.streams {
		s.discard()
	}
	clear(n.streams)
}

// fail closes the session of a page that has broken the protocol.
func (n *session) fail(err error, from Visitor) {
	n.user.server.Path.Refuse(n.user.secret, from, reason.BadProtocol, "WEB: "+err.Error())
	n.close()
}

// add makes a lane. It returns nil for an id that has closed, and when the session is full. The caller holds mu.
func (n *session) add(id uint32, from Visitor) *stream {
	if slices.Contains(n.gone, id) {
		return nil
	}
	open := len(n.streams)
	if n.streams[0] != nil {
		open--
	}
	if id != 0 && open >= maxStreams {
		n.user.server.Path.Refuse(n.user.secret, from, reason.WebStreams, "")
		n.noteGone(id)
		return nil
	}
	s := &stream{session: n, id: id, polledAt: time.Now()}
	n.streams[id] = s
	return s
}

// remove ends a stream. The caller holds mu.
func (n *session) remove(s *stream) {
	s.discard()
	delete(n.streams, s.id)
	n.noteGone(s.id)
}

func (n *session) noteGone(id uint32) {
	if len(n.gone) == closedIDs {
		n.gone = slices.Delete(n.gone, 0, 1)
	}
	n.gone = append(n.gone, id)
}

// receiveOnLane applies a numbered request once, however often it comes. After errBusy it may come again.
func (n *session) receiveOnLane(id uint32, seq uint64, frames []frame, from Visitor) error {
	if slices.ContainsFunc(frames, func(f frame) bool { return f.stream != id && f.kind != framePad }) {
		return errWrongLane
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed() {
		return errSessionClosed
	}
	s := n.streams[id]
	if s == nil && seq == 1 && slices.ContainsFunc(frames, func(f frame) bool { return f.kind == frameOpen }) {
		s = n.add(id, from)
	}
	switch {
	case s == nil || id == 0 || seq <= s.seq:
		return nil
	case seq > s.seq+1:
		return errSequence
	}
	err := n.apply(frames, from)
	if err == nil {
		s.seq = seq
	}
	return err
}

// receive applies frames of any streams. After errBusy none has been applied.
func (n *session) receive(frames []frame, from Visitor) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed() {
		return errSessionClosed
	}
	return n.apply(frames, from)
}

func (n *session) apply(frames []frame, from Visitor) error {
	if n.user.shortOfMemory() && slices.ContainsFunc(frames, n.mustQueue) {
		return errBusy
	}
	for _, f := range frames {
		s := n.streams[f.stream]
		if s == nil && f.kind == frameOpen {
			s = n.add(f.stream, from)
		}
		if s == nil { // a late frame, or one of stream 0, which carry nothing
			continue
		}
		if err := s.receive(f, from); err != nil {
			return err
		}
	}
	return nil
}

func (n *session) mustQueue(f frame) bool {
	s := n.streams[f.stream]
	return f.kind == frameData && s != nil && len(s.queue) > 0
}
