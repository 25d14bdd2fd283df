package front

import (
	"mmgate/gateway/internal/config"
	"mmgate/gateway/internal/limit"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/transfer"
)

// restore makes a conn with all that leave saved. As after a reload it is not admitted again, though
// it counts towards the limits. If its user may no longer connect, the caller must close it for that reason.
func (sh *shard) restore(l *Listener, saved *savedConn) (*conn, reason.Reason) {
	c := &conn{shard: sh, listener: l, client: saved.Client, why: reason.ByLabel(saved.Reason)}
	c.traffic = l.Metrics.Loop(sh.loop.Index())
	c.traffic.Open.Add(1)
	l.snapshot.refs.Add(1)
	sh.srv.Metrics.Open.Add(1)
	if r := saved.Record; r != nil {
		c.record = &logRecord{conn: c, entry: r.Entry, began: sh.loop.Now() - r.Age, sender: r.Sender, local: r.Local}
	}
	if saved.Waiting != nil && saved.Waiting.AwaitsHeader { // its address is not known yet
		return c, reason.None
	}
	if l.MaxConnsPerIP > 0 {
		c.slot = l.limiter.Take(c.client.Addr())
	}
	if l.RateUp > 0 || l.RateDown > 0 {
		c.throttle = limit.NewThrottle(l.RateUp, l.RateDown)
	}
	if r := l.snapshot.routes[saved.Pool]; r != nil && !r.IsTelegram() {
		c.pool, c.backend = r, r.Pool.Take(saved.Backend)
	}
	if saved.Lease.Name == "" {
		return c, reason.None
	}
	return c, sh.srv.Users.Resume(&c.lease, saved.Lease, c.client.Addr(), userConn{c})
}

// resumeRelay goes on relaying. Sockets that it does not take are reset with their batch.
func (sh *shard) resumeRelay(l *Listener, saved *savedConn, files *transfer.Files) {
	r := saved.Relay
	client, server := files.Take(r.Client), files.Take(r.Server)
	c, why := sh.restore(l, saved)
	plan := relay.Plan{
		Client: relay.Side{FD: client, Codec: c.restoreCodec(r.Up, client)},
		Server: relay.Side{FD: server, Codec: c.restoreCodec(r.Down, client)},
		Meter:  &c.meter, Owner: c,
	}
	if r.Masked {
		sh.masked.add(c, l.snapshot.Config.Limits.Masked, reason.TooManyMasked)
	}
	var allowance *limit.Allowance
	if r.MaskPerHour > 0 {
		allowance = sh.srv.maskBudget.For(c.client.Addr(), r.MaskPerHour)
		plan.Meter = &maskMeter{BillingMeter: plan.Meter, allowance: allowance, loop: sh.loop}
		allowance.Restore(r.MaskOwed, sh.loop.Now())
	}
	if err := c.pipe.Resume(sh.loop, &r.Pipe, &plan); err != nil {
		sh.srv.Log.Error("a connection was reset in the upgrade", "client", c.client, "error", err)
	} else if why != reason.None {
		c.close(why)
	}
}

func (c *conn) restoreCodec(saved savedCodec, clientFD int) relay.Codec {
	switch {
	case saved.Recrypt != nil:
		return saved.Recrypt
	case saved.Reply != nil:
		reply := c.newServerReply(clientFD)
		reply.held = saved.Reply.Held
		return reply
	case saved.Watcher != nil:
		w := &openingWatcher{conn: c, secret: saved.Watcher.Secret, records: saved.Watcher.Records}
		w.have = copy(w.opening[:], saved.Watcher.Opening)
		return w
	default:
		return nil
	}
}

// resumeWaiting goes on reading a client's first bytes, in the time that it had left. It needs a
// whole listener of the config in force, and closes the client if its port has none.
func (sh *shard) resumeWaiting(old *Listener, saved *savedConn, files *transfer.Files) {
	w := saved.Waiting
	fd := files.Take(w.Client)
	addr := config.ListenAddr{IP: old.Addr.IP, Port: old.Addr.Port}
	if port := portOf(fd); old.Addr.Ports().Contains(port) { // TPROXY also brings clients of other ports
		addr.Port = port
	}
	l := sh.srv.Snapshot().ports[portKey(old, addr)]
	if l == nil {
		relay.ClearLinger(fd)
		sh.loop.Close(fd)
		return
	}
	c, _ := sh.restore(l, saved) // it is no user yet
	u := sh.newSetup(c, fd)
	c.setup, u.anonymous, u.local, u.unbilledUp = u, w.Anonymous, w.Local, w.Unbilled
	u.steered = len(l.AllowedDestinations) > 0 && u.local.IsValid()
	u.reader.input = u.reader.input.Append(w.Input)
	if err := sh.loop.Watch(fd, c); err != nil {
		c.close(reason.TooManyConns)
		return
	}
	if w.AwaitsHeader {
		c.run(stageSender)
	} else {
		c.run(c.afterAdmission())
	}
	if c.setup == u && u.reader.active {
		sh.loop.Schedule(&u.reader.timer, w.TimeLeft, c)
	}
}
