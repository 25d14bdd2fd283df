package front

import (
	"fmt"
	"slices"

	"mmgate/gateway/internal/recrypt"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/transfer"
)

// canDetach reports whether detach can take c now. A connection that is being looked up, answered or
// dialled finishes that first. Tagged clients leave through the carrier.
func (c *conn) canDetach() bool {
	if c.usesTLS() {
		return false
	}
	if c.pipe.Running() {
		return true
	}
	u := c.setup
	if u == nil || c.tagged != nil || !u.reader.active || u.reader.final || c.refused() {
		return false
	}
	return u.stage == stageHeader || u.stage == stageChallenge || u.stage == stageHandshake || u.stage == stageName || u.stage == stageTLS
}

// detach gives c's sockets to files, and returns the rest of it. Nothing is left of it here.
func (c *conn) detach(files *transfer.Files) savedConn {
	if c.pipe.Running() {
		relayed := c.detachRelay(files) // first, since it bills what has left
		saved := c.leave()
		saved.Relay = relayed
		return saved
	}
	u, r := c.setup, &c.setup.reader
	c.loop.Unwatch(r.fd)
	waiting := &savedWaiting{
		Client: files.Add(r.fd), Input: slices.Clone(r.input.Bytes()), Unbilled: u.unbilledUp,
		AwaitsHeader: u.stage == stageHeader, Anonymous: u.anonymous, Local: u.local, TimeLeft: c.loop.Remaining(&r.timer),
	}
	saved := c.leave()
	saved.Waiting = waiting
	return saved
}

func (c *conn) detachRelay(files *transfer.Files) *savedRelay {
	pipe, plan := c.pipe.Detach()
	if reply, ok := plan.Server.Codec.(*serverReply); ok && reply.small != nil && reply.small.Started() {
		// The rest of a reply that has begun, if there is any, leaves in full segments.
		pipe.Down.Held, plan.Server.Codec = append(pipe.Down.Held, reply.small.Held()...), nil
	}
	saved := &savedRelay{
		Client: files.Add(plan.Client.FD), Server: files.Add(plan.Server.FD), Pipe: pipe,
		Up: saveCodec(plan.Client.Codec), Down: saveCodec(plan.Server.Codec), Masked: c.masked.has(c),
	}
	if m, ok := plan.Meter.(*maskMeter); ok {
		saved.MaskPerHour, saved.MaskOwed = m.allowance.Save(c.loop.Now())
	}
	return saved
}

func saveCodec(codec relay.Codec) (saved savedCodec) {
	switch codec := codec.(type) {
	case nil:
	case *recrypt.Codec:
		saved.Recrypt = codec
	case *serverReply:
		saved.Reply = &savedReply{Held: codec.held}
	case *openingWatcher:
		saved.Watcher = &savedWatcher{Secret: codec.secret, Records: codec.records, Opening: codec.opening[:codec.have]}
	default:
		panic(fmt.Sprintf("front: a %T cannot be saved", codec))
	}
	return saved
}

// leave saves what every kind of connection has, and releases c without a line in the access log.
func (c *conn) leave() savedConn {
	saved := savedConn{Client: c.client, Reason: c.why.String(), Lease: c.lease.Save()}
	if c.backend != nil {
		saved.Pool, saved.Backend = c.pool.Name, c.backend.Target()
	}
	if r := c.record; r != nil {
		saved.Record = &savedRecord{Entry: r.entry, Age: c.loop.Now() - r.began, Sender: r.sender, Local: r.local}
	}
	c.record = nil
	c.release()
	return saved
}

// size is about how many bytes s adds to a batch beyond its fixed fields.
func (s *savedConn) size() int {
	if s.Relay != nil {
		return len(s.Relay.Pipe.Up.Held) + len(s.Relay.Pipe.Down.Held)
	}
	return len(s.Waiting.Input)
}

func (l *Listener) save() savedListener {
	return savedListener{
		Addr: l.Addr, Protocol: l.Protocol, RateUp: l.RateUp, RateDown: l.RateDown, MaxConnsPerIP: l.MaxConnsPerIP,
		AccessLog: l.AccessLog, Outside: l.Metrics.Outside.Load(), Routing: l.snapshot.routing.Save(),
	}
}
