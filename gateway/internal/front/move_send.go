package front

import (
	"context"
	"iter"
	"slices"
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/transfer"
)

const (
	// These bound a batch, and so the pause of its connections.
	batchConns = 120
	batchBytes = 1 << 20

	// handshakeGrace is how long connections that cannot move yet are waited for. closeGrace is how
	// long a user's client then has to answer our FIN. Together they stay under 5 s.
	handshakeGrace = 2500 * time.Millisecond
	closeGrace     = 1500 * time.Millisecond
	// dialGrace replaces handshakeGrace while a connection waits for us or for a server, which a
	// client cannot prolong. It is under moveTimeout.
	dialGrace = 20 * time.Second
	movePoll  = 10 * time.Millisecond
)

// Moved says what an upgrade did with the open connections.
type Moved struct {
	Moved  int
	Closed int // users' connections that could not move; Telegram opens them again
	Kept   int // others that could not move

	LongestPause time.Duration // from detaching a batch until its ack
}

// Sender moves a server's connections to its successor. One goroutine uses it.
type Sender struct {
	srv          *Server
	stream       *transfer.Conn
	numbers      map[*Listener]int // as the successor knows them
	unsent       []*Listener
	moved        int
	longestPause time.Duration
	closeAt      map[*conn]time.Duration // when each user that was sent a FIN is cut
	canTagged    bool
}

// NewSender follows HandOver. The caller closes stream.
func (srv *Server) NewSender(stream *transfer.Conn) *Sender {
	return &Sender{srv: srv, stream: stream, numbers: map[*Listener]int{}, closeAt: map[*conn]time.Duration{}}
}

// Run moves every connection that can move, closes the other users', and calls flush once no user is left.
// After an error the connections that were not sent are served as before, and Moved counts the others.
func (s *Sender) Run(ctx context.Context, flush func()) (Moved, error) {
	defer context.AfterFunc(ctx, s.stream.Close)()
	greeted := s.stream.Pending() // a release that takes no connections writes nothing
	readable := false
	if greeted {
		var err error
		if readable, err = s.readGreeting(); err != nil {
			return Moved{}, err
		}
	}
	if readable {
		if err := s.moveAll(); err != nil {
			return Moved{Moved: s.moved}, err
		}
	}
	users, others := s.CloseUsers()
	for ; users > 0 && ctx.Err() == nil; users, others = s.CloseUsers() {
		time.Sleep(movePoll)
	}
	flush()
	moved := Moved{Moved: s.moved, Closed: len(s.closeAt), Kept: others, LongestPause: s.longestPause}
	if !greeted {
		return moved, nil
	}
	_, err := s.send(&batch{Last: true}, nil)
	return moved, err
}

func (s *Sender) readGreeting() (readable bool, err error) {
	var g greeting
	s.stream.SetTimeout(moveTimeout)
	if _, err := s.stream.Receive(&g); err != nil {
		return false, err
	}
	s.canTagged = slices.Contains(g.TaggedVersions, tagged.StateVersion)
	return slices.Contains(g.Versions, stateVersion), nil
}

func (s *Sender) moveAll() error {
	// Installing routing is slow, so the listeners go ahead, while nobody is paused.
	s.eachConn(func(c *conn) { s.number(c.listener) })
	open := &s.srv.Metrics.Open
	if _, err := s.send(&batch{Expected: int(open.Load())}, nil); err != nil {
		return err
	}
	for began := time.Now(); open.Load() > 0; {
		before := s.moved
		for _, sh := range s.srv.shards {
			if err := s.moveShard(sh); err != nil {
				return err
			}
		}
		if err := s.moveTagged(); err != nil {
			return err
		}
		if s.moved > before {
			continue
		}
		if s.stream.Pending() { // the successor sends nothing unasked, so it has ended
			return transfer.ErrEnded
		}
		if s.onlyTLSLeft() {
			break
		}
		if waited := time.Since(began); waited > dialGrace || waited > handshakeGrace && !s.anyDialing() {
			break
		}
		time.Sleep(movePoll)
	}
	return nil
}

// onlyTLSLeft reports whether waiting is of no use, since no connection that is left can ever move.
func (s *Sender) onlyTLSLeft() bool {
	var count int64
	s.eachConn(func(c *conn) {
		if c.usesTLS() {
			count++
		}
	})
	return count > 0 && count >= s.srv.Metrics.Open.Load()
}

// anyDialing reports whether a connection is being looked up or dialled.
func (s *Sender) anyDialing() (found bool) {
	s.eachConn(func(c *conn) {
		if u := c.setup; u != nil && (u.scan != nil || u.stage == stageDC || u.stage == stageDial) {
			found = true
		}
	})
	return found
}

// moveShard goes once through a loop's connections.
func (s *Sender) moveShard(sh *shard) error {
	for next := 0; ; {
		var b batch
		var files transfer.Files
		var paused time.Time
		sh.loop.Do(func() {
			paused = time.Now()
			next = s.fill(&b, &files, sh, next)
		})
		if len(b.Conns) == 0 {
			return nil
		}
		if _, err := s.send(&b, &files); err != nil {
			return err
		}
		s.longestPause = max(s.longestPause, time.Since(paused))
	}
}

// fill detaches connections from descriptor first on, and returns where to go on.
func (s *Sender) fill(b *batch, files *transfer.Files, sh *shard, first int) (next int) {
	size := 0
	for fd, c := range sh.conns(first) {
		next = fd + 1
		if c.shard != sh {
			continue
		}
		c.hurry()
		if !c.canDetach() {
			continue
		}
		saved := c.detach(files)
		saved.Listener = s.number(c.listener)
		b.Conns = append(b.Conns, saved)
		size += saved.size()
		if len(b.Conns) == batchConns || size >= batchBytes {
			break
		}
	}
	return next
}

func (s *Sender) number(l *Listener) int {
	n, ok := s.numbers[l]
	if !ok {
		n = len(s.numbers)
		s.numbers[l], s.unsent = n, append(s.unsent, l)
	}
	return n
}

// send returns when the successor has resumed the batch.
func (s *Sender) send(b *batch, files *transfer.Files) (a ack, err error) {
	for _, l := range s.unsent {
		b.Listeners = append(b.Listeners, l.save())
	}
	s.unsent = nil
	s.moved += len(b.Conns)
	s.stream.SetTimeout(moveTimeout)
	if err := s.stream.Send(b, files); err != nil {
		return a, err
	}
	_, err = s.stream.Receive(&a)
	return a, err
}

// CloseUsers ends users' connections with a FIN, and cuts those that have outstayed closeGrace.
// It counts the connections that are still open. A process that keeps others calls it now and
// then, since one of those may turn out to be a user.
func (s *Sender) CloseUsers() (users, others int) {
	s.eachConn(func(c *conn) {
		if c.lease.Account() == nil && c.hop != hopTunnel && (c.setup == nil || c.setup.account == nil || c.setup.notUser != reason.None) {
			others++
			return
		}
		users++
		at, told := s.closeAt[c]
		if !told {
			s.closeAt[c] = c.loop.Now() + closeGrace
			c.finish()
		} else if c.loop.Now() >= at {
			c.close(reason.Shutdown)
		}
	})
	return users, others
}

// finish sends the client what is queued for it, and then a FIN.
func (c *conn) finish() {
	switch {
	case c.pipe.Running():
		c.pipe.EndDownload()
	case c.setup == nil:
		c.tagged.Finish()
	default:
		c.close(reason.None)
	}
}

// eachConn calls f for each connection, on its loop.
func (s *Sender) eachConn(f func(*conn)) {
	byShard := map[*shard][]*conn{}
	for _, sh := range s.srv.shards {
		sh.loop.Do(func() {
			for _, c := range sh.conns(0) {
				byShard[c.shard] = append(byShard[c.shard], c)
			}
		})
	}
	for sh, conns := range byShard {
		sh.loop.Do(func() {
			for _, c := range conns {
				if !c.closed {
					f(c)
				}
			}
		})
	}
}

// conns yields connections by their clients' descriptors on this loop, from first on. A tagged
// client's socket is on the loop of its link, so its conn may belong to another.
func (sh *shard) conns(first int) iter.Seq2[int, *conn] {
	return func(yield func(int, *conn) bool) {
		for fd, handler := range sh.loop.Handlers(first) {
			if c := connOfClient(fd, handler); c != nil && !yield(fd, c) {
				return
			}
		}
	}
}

// connOfClient returns nil unless fd is a client's socket.
func connOfClient(fd int, handler relay.Handler) *conn {
	switch h := handler.(type) {
	case *conn:
		if h.setup != nil && h.setup.reader.fd == fd {
			return h
		}
	case *relay.Pipe:
		if c, ok := h.Owner().(*conn); ok && h.ClientFD() == fd {
			return c
		}
	case *tagged.Client:
		return h.Owner().(taggedConn).conn
	}
	return nil
}
