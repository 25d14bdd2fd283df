package front

import (
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
)

// close ends the connection at any point in its life. It returns stop, for a stage to return.
func (c *conn) close(why reason.Reason) stage {
	if c.closed {
		return stop
	}
	c.countReason(why)
	switch {
	case c.tagged != nil:
		c.tagged.Cut(why) // which leads to taggedConn.Done
	case c.pipe.Running():
		c.pipe.Abort() // which leads to Ended
	case c.visitors[c] != nil:
		c.closeVisitor()
	case c.setup == nil: // a panic in startRelay
		c.release()
	default:
		c.noteEarlyClose(why)
		c.billSetup()
		// These are reset, since a clean close would pass for the backend's empty answer.
		unserved := why == reason.NoBackend || why == reason.Shutdown || why == reason.Panic || c.setup.tls.client != nil
		if !unserved {
			relay.ClearLinger(c.setup.reader.fd)
		}
		c.loop.Close(c.setup.reader.fd)
		c.release()
	}
	return stop
}

// closeUnserved closes a client that no destination took.
func (c *conn) closeUnserved(err error) stage {
	if u := c.setup; c.listener.snapshot.Config.MMProxy != nil {
		c.record.traceFailure(dialFailedMessage, err)
	} else {
		fields := []any{"listener", c.listener.Name, "client", c.client, "error", err, "fix", "mmgate doctor tries the whole path"}
		if r := u.walk.Route(); r != nil {
			fields = append(fields, "to", r.Name)
		}
		if u.dc.DC != 0 {
			fields = append(fields, "dc", u.dc.DC, "addresses", u.dc.Addrs)
		}
		c.srv.Log.Warn(dialFailedMessage, fields...)
	}
	if account := c.lease.Account(); account != nil {
		account.Refuse(reason.NoBackend, c.client.Addr(), err.Error())
	}
	return c.close(reason.NoBackend)
}

// evict is close for a stranger that is over a limit. It counts why even if the cause for masking the
// client has been counted already.
func (c *conn) evict(why reason.Reason) stage {
	c.why = reason.None
	return c.close(why)
}

// countReason records why the client does not get what it came for. Only the first cause counts.
func (c *conn) countReason(why reason.Reason) {
	if c.why != reason.None || why == reason.None {
		return
	}
	c.why = why
	c.listener.Metrics.Refused[why].Add(1)
	switch why {
	case reason.TooManyConns, reason.TooManyWaiting, reason.TooManyHandshakes, reason.ScanBusy, reason.ReplayFull, reason.Memory: // the operator can raise these limits
		c.srv.Log.Warn(why.Explain(), "listener", c.listener.Name, "reason", why.String())
	default:
	}
}

// Abort implements relay.Aborter. The loop calls it when it stops, and after a panic.
func (c *conn) Abort() { c.close(c.abortReason()) }

// Ended implements relay.Owner. The pipe has closed both sockets.
func (c *conn) Ended(how relay.Outcome) {
	switch how {
	case relay.TimedOut:
		c.countReason(reason.Idle)
	case relay.Garbled:
		c.countReason(reason.BadProtocol)
	case relay.Aborted:
		if !c.appClosed {
			c.countReason(c.abortReason())
		}
	case relay.PeerLost:
		c.countReason(reason.PeerLost)
	case relay.Truncated:
		c.countReason(reason.TLSTruncated)
	case relay.SessionFailed:
		c.countReason(reason.TLSError)
	case relay.Finished, relay.Broken:
	}
	c.release()
}

// release is the last step of every connection. The client's socket is closed already.
func (c *conn) release() {
	c.closed = true
	c.freeSetup()
	c.record.write()
	c.waiting.remove(c)
	c.masked.remove(c)
	c.challengers.remove(c)
	c.slot.Release()
	c.lease.Release()
	c.releaseBackend()
	c.releaseWebStream()
	c.listener.closed(c.loop.Index())
	c.srv.Metrics.Open.Add(-1)
}

// freeSetup frees the setup and all that it holds, except the client's socket.
func (c *conn) freeSetup() {
	u := c.setup
	if u == nil {
		return
	}
	c.endTLSHandshake()
	u.dialer.close()
	if u.failover != nil {
		u.failover.Close()
	}
	c.loop.Cancel(&u.reader.timer)
	c.loop.Cancel(&u.stall.helloTimer)
	u.reader.input.Free()
	if u.scan != nil {
		u.scan.Cancel()
	}
	c.setup = nil
	c.recycle(u)
}
