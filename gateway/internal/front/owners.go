package front

import (
	"time"

	"mmgate/gateway/internal/liveness"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/users/presence"
)

// userConn is a conn as its user's account sees it. Any goroutine may call its methods.
type userConn struct{ *conn }

// Cut implements presence.Cutter.
func (c userConn) Cut(why reason.Reason) { c.resume(func() stage { return c.close(why) }) }

// Retry implements presence.Newcomer: there may be room for the connection now.
func (c userConn) Retry(account *presence.Account) {
	c.resume(func() stage {
		c.setup.account = account
		return stageAdmit
	})
}

// Inspect implements presence.Inspector, wherever the client's socket is at the time.
func (c userConn) Inspect(check *liveness.Check) {
	c.resume(func() stage {
		socket := liveness.Socket{Client: c.client}
		switch {
		case c.web:
			check.StepRemote(c.webStreams[c.conn])
		case c.tagged != nil:
			c.tagged.WithSocket(func(fd int) {
				socket.FD = fd
				check.Step(socket)
			})
		case c.pipe.Running():
			socket.FD, socket.Idle = c.pipe.ClientFD(), max(c.loop.Now()-c.pipe.Active(), time.Millisecond)
			check.Step(socket)
		case c.setup != nil:
			socket.FD = c.setup.reader.fd
			check.Step(socket)
		}
		return stop
	})
}

// taggedConn is a conn as the middle proxy links see it. It implements tagged.Owner.
type taggedConn struct{ *conn }

// Placed says that a link has taken the client.
func (c taggedConn) Placed() { c.freeSetup() }

// Direct gives the client back, because no link can take it or its link is silent.
func (c taggedConn) Direct() {
	r := &c.setup.reader
	c.setup.takeBack(c.tagged.Unanswered())
	c.tagged = nil
	c.loop.Rebind(r.fd, c.conn)
	r.seen = relay.Poll(r.fd) // edges may have been lost
	if c.why != reason.None {
		c.close(c.why)
		return
	}
	c.run(stageDC)
}

// Done says that the client's socket is closed.
func (c taggedConn) Done(why reason.Reason) {
	// If c.why is set, whoever cut the client has told the account. An inner edge's customer has none.
	if account := c.lease.Account(); account != nil && why != reason.None && c.why == reason.None {
		account.Refuse(why, c.client.Addr(), "")
	}
	c.countReason(why)
	c.release()
}
