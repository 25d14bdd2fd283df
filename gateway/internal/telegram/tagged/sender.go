package tagged

import (
	"fmt"

	"mmgate/gateway/internal/telegram/rpc"
)

// An upgrade moves one link at a time. A link may have more clients than can move without a
// noticeable pause, so they go first, in batches, and the link goes with the last of them.
// Meanwhile the clients that have moved are served through the batches and their acks:
//
//	old process, with the link                          new process
//	  batch: clients                               ─►
//	                                               ◄─   ack: their uploads
//	  batch: their downloads, more clients         ─►
//	                                               ◄─   ack: uploads
//	  batch: downloads, the last clients, the link ─►   later uploads go straight onto the link
//
// One batch is in flight at a time, which keeps each client's bytes in order.
const (
	batchClients = 128
	// batchBytes ends a batch sooner, and bounds the downloads that wait for the next one.
	batchBytes = 1 << 20
)

// A Batch is one step of the move.
type Batch struct {
	// State is for Receiver.Receive. It holds keys.
	State []byte
	// Owners are those of the clients in the batch. They hear nothing more, and their meters are not called again.
	Owners []Owner
	// FDs has a socket for each owner, and then perhaps the link's. They now belong to the caller.
	FDs []int
}

// A Sender takes the links and their clients off the loops, for another process. One goroutine
// uses it, which must not be a loop's.
type Sender struct {
	carrier *Carrier
	link    *link // the one that has sent some of its clients ahead
	limit   int   // clients in a batch; tests lower it
}

// NewSender returns a Sender. The Carrier goes on serving whatever has not been sent.
func (c *Carrier) NewSender() *Sender { return &Sender{carrier: c, limit: batchClients} }

// Next returns the next batch, or nil if there is nothing to move at present. A client that still waits
// for a link is left alone. Call Done or Fail before the next call, and make that call at once.
func (s *Sender) Next() *Batch {
	b := draft{limit: s.limit}
	if l := s.link; l != nil {
		l.shard.loop.Do(func() { s.takeFrom(l, &b) })
	}
	for _, sh := range s.carrier.shards {
		if !b.started {
			sh.loop.Do(func() { s.takeAny(sh, &b) })
		}
	}
	if !b.started {
		return nil
	}
	b.State = encode(&b.saved)
	return &b.Batch
}

// Done takes the ack of the last batch. After an error, call Fail.
func (s *Sender) Done(ack []byte) error {
	var saved savedAck
	if err := decode(ack, &saved); err != nil {
		return fmt.Errorf("read the answer to a batch of tagged clients: %w", err)
	}
	if l := s.link; l != nil {
		l.shard.loop.Do(func() { l.acknowledged(&saved) })
	}
	return nil
}

// Fail gives up the move. A link that is still here keeps its remaining clients, and tells the server
// that the others have gone.
func (s *Sender) Fail() {
	if l := s.link; l != nil {
		l.shard.loop.Do(l.abandonMove)
	}
	s.link = nil
}

// A draft is a Batch that is being filled.
type draft struct {
	Batch
	saved   savedBatch
	limit   int
	size    int
	started bool
}

func (b *draft) full() bool { return len(b.Owners) == b.limit || b.size >= batchBytes }

func (b *draft) add(c *Client) {
	b.started = true
	b.size += int(c.packet.len + c.out.len)
	b.Owners, b.FDs = append(b.Owners, c.owner), append(b.FDs, c.fd)
	b.saved.Clients = append(b.saved.Clients, c.save())
}

// takeAny starts on a link that is in use, or else takes clients that have left their links.
func (s *Sender) takeAny(sh *shard, b *draft) {
	for _, l := range sh.links {
		if len(l.clients) > 0 || l.out.len > 0 {
			s.link, l.outgoing = l, &outgoing{moved: map[uint64]bool{}}
			s.takeFrom(l, b)
			return
		}
	}
	b.saved.Slot = sh.loop.Index()
	for _, handler := range sh.loop.Handlers(0) {
		if c, ok := handler.(*Client); ok && c.state == draining && !b.full() {
			b.add(c)
		}
	}
}

func (s *Sender) takeFrom(l *link, b *draft) {
	o := l.outgoing
	b.started = true
	b.saved = savedBatch{Slot: l.Slot, Downloads: o.downloads, LinkLost: l.closed, Congested: l.congested()}
	o.downloads, o.size = nil, 0
	if l.closed {
		s.link = nil
		return
	}
	l.shard.batcher.flush() // a client's pending frames must be numbered before its later ones
	for id, c := range l.clients {
		if b.full() {
			l.shard.loop.Again(l.fd) // it may have been paused for the downloads
			return
		}
		o.moved[id] = c.known
		b.add(c)
	}
	b.saved.Link, b.FDs = l.save(), append(b.FDs, l.fd)
	s.link = nil
}

// outgoing is the state of a link some of whose clients are in the new process.
type outgoing struct {
	moved     map[uint64]bool // by conn: whether the server has had a request from the client
	downloads []download
	size      int  // of downloads, in bytes
	paused    bool // by the last ack
}

func (o *outgoing) full() bool { return o.paused || o.size >= batchBytes }

func (o *outgoing) has(conn uint64) bool {
	_, ok := o.moved[conn]
	return ok
}

// forward keeps a message for the next batch.
func (o *outgoing) forward(m rpc.Message) {
	frame := make([]byte, downloadMargin+len(m.Data)+downloadMargin)
	copy(frame[downloadMargin:], m.Data)
	m.Data = nil
	o.downloads, o.size = append(o.downloads, download{m, frame}), o.size+len(frame)
	if m.Type == rpc.CloseExt {
		delete(o.moved, m.ID)
	}
}

func (l *link) acknowledged(ack *savedAck) {
	if l.closed {
		return
	}
	o := l.outgoing
	for _, u := range ack.Uploads {
		if !o.has(u.Conn) { // the server has closed it
			continue
		}
		o.moved[u.Conn] = true
		if len(u.Frame) == 0 {
			delete(o.moved, u.Conn)
		}
		l.queueUpload(u)
	}
	o.paused = ack.Paused
	l.shard.loop.Again(l.fd)
}

func (l *link) queueUpload(u upload) {
	if len(u.Frame) == 0 {
		l.control(rpc.CloseConn, u.Conn)
		return
	}
	var frame queue
	frame.write(u.Frame)
	l.request(&frame)
}

func (l *link) abandonMove() {
	moved := l.outgoing.moved
	l.outgoing = nil
	if l.closed {
		return
	}
	for conn, known := range moved {
		if known {
			l.control(rpc.CloseConn, conn)
		}
	}
	l.becameIdle()
	l.shard.loop.Again(l.fd)
}
