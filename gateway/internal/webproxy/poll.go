package webproxy

import (
	"context"
	"errors"
	"time"
)

const (
	// pollTime is how long a poll waits for bytes. CDNs and web servers allow 30 s or more.
	pollTime = 25 * time.Second

	// Each batch costs the page a round trip, and the socket holds only a part of one. So once
	// gatherFrom has come since the app last spoke, a batch waits for more, until there is a pause or gatherTime has passed.
	// The pause is longer than the data path's own gathering.
	gatherFrom  = 16 << 10
	gatherPause = 6 * time.Millisecond
	gatherTime  = 30 * time.Millisecond
)

var (
	errLaneClosed = errors.New("the stream has closed")
	errCursor     = errors.New("a poll acknowledges what was never sent")
)

// poll acknowledges a lane's batches up to cursor, and returns the next one, which the caller releases.
// It returns nil if there is none in time, or if a newer poll has come.
func (n *session) poll(ctx context.Context, id uint32, cursor uint64, from Visitor) (*batch, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed() {
		return nil, errSessionClosed
	}
	s := n.streams[id]
	if s == nil && cursor == 0 {
		s = n.add(id, from)
	}
	switch {
	case s == nil && cursor == 0: // it may have been refused, which only CLOSE tells the app
		b := newBatch(n.user)
		b.add(frame{kind: frameClose, stream: id})
		return b, nil
	case s == nil:
		return nil, errLaneClosed
	}
	s.polledAt = time.Now()
	switch {
	case cursor > s.cursor:
		return nil, errCursor
	case cursor+1 == s.cursor && s.unacked != nil: // the answer was lost
		return s.unacked.hold(), nil
	case cursor < s.cursor: // a late copy of a request that has been answered
		return nil, nil
	case s.sentLast:
		n.remove(s)
		return nil, errLaneClosed
	}
	s.unacked.release()
	s.unacked = nil
	return s.await(ctx)
}

// await waits for the next batch. It is called with the session's lock, and releases it while it waits.
func (s *stream) await(ctx context.Context) (*batch, error) {
	wake := make(chan struct{}, 1)
	s.wakePoll() // an older poll, whose connection has probably died
	s.poller.Store(&wake)
	defer s.poller.CompareAndSwap(&wake, nil)
	timer := time.NewTimer(pollTime)
	defer timer.Stop()

	var gatherUntil time.Time
	for expired := false; ; {
		switch {
		case s.session.closed():
			return nil, errSessionClosed
		case s.removed:
			return nil, errLaneClosed
		case s.poller.Load() != &wake || ctx.Err() != nil:
			return nil, nil
		}
		full := s.fill()
		size, probed := s.filling.size, s.probed.Swap(false)
		switch {
		case size > 0 && s.answered+size >= gatherFrom && !full && !expired && !s.ended():
			if gatherUntil.IsZero() {
				gatherUntil = time.Now().Add(gatherTime)
			}
			timer.Reset(min(gatherPause, time.Until(gatherUntil)))
		case size > 0 || s.owed >= grantAt || s.ended():
			return s.seal().hold(), nil
		case expired || probed || s.session.carrier == WebSocket: // whose sender is woken instead
			return nil, nil
		}
		s.session.mu.Unlock()
		select {
		case <-wake:
		case <-timer.C:
			expired = true
		case <-ctx.Done():
		}
		s.session.mu.Lock()
	}
}

// wake has the waiting poll, or the sender, look again. It needs no lock.
func (s *stream) wake() {
	s.wakePoll()
	if d := s.sender.Load(); d != nil {
		d.wake()
	}
}

func (s *stream) wakePoll() {
	if poller := s.poller.Load(); poller != nil {
		select {
		case *poller <- struct{}{}:
		default:
		}
	}
}

// fill reads as far as the credit goes, and reports whether the batch can take no more.
func (s *stream) fill() (full bool) {
	if s.filling == nil {
		s.filling = newBatch(s.session.user)
	}
	if s.socket == nil {
		return false
	}
	n, full := s.filling.readData(s.id, s.credit, s.socket.read)
	s.credit -= int64(n)
	return full
}

// seal adds the control frames to the batch, and gives it the next cursor.
func (s *stream) seal() *batch {
	b := s.filling
	switch {
	case s.ended() && b.size == 0: // an app drops the DATA that it still holds at CLOSE, so CLOSE comes a round trip later
		b.add(frame{kind: frameClose, stream: s.id})
		s.sentLast = true
	case s.owed > 0:
		b.add(windowFrame(s.id, s.owed))
		s.sendCredit, s.owed = s.sendCredit+s.owed, 0
	}
	b.shrink()
	s.answered = min(s.answered+b.size, gatherFrom)
	s.filling, s.unacked = nil, b
	s.cursor++
	s.poller.Store(nil)
	return b
}
