package front

import (
	"time"

	"mmgate/gateway/internal/liveness"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
)

func (s *session) claimed(account *users.Account, fresh bool) {
	if fresh {
		s.admit(account)
	} else {
		s.maskUser(account, reason.Replay, "another edge has seen it")
	}
}

func (s *session) maskUser(account *users.Account, why reason.Reason, detail string) {
	account.Refuse(why, s.client.Addr(), detail)
	s.noteUser(account.Name())
	s.turnAway(why)
}

// admit holds the user to their limits. One who is refused has proved who they are, and needs no mask.
func (s *session) admit(account *users.Account) {
	s.g.Resolver.Remember(s.client.Addr(), s.setup.secret)
	s.noteUser(account.Name())
	userConn{s}.claimPlace(account)
}

// userConn is a session as its user's account sees it.
type userConn struct{ *session }

func (c userConn) claimPlace(account *users.Account) {
	why, waits := account.AdmitOrWait(&c.lease, c.client.Addr(), c.setup.secret, c)
	switch {
	case waits:
		c.startWaiting()
	case why != reason.None:
		c.end(why)
	default:
		c.dispatch(c.in.to)
	}
}

// Retry implements users.Newcomer.
func (c userConn) Retry(account *users.Account) { c.resume(func() { c.claimPlace(account) }) }

// Inspect implements users.Inspector. The socket is wherever the session's stage has put it.
func (c userConn) Inspect(check *liveness.Check) {
	c.resume(func() {
		socket := liveness.Socket{Client: c.client}
		switch {
		case c.tagged != nil:
			c.tagged.WithSocket(func(fd int) {
				socket.FD = fd
				check.Step(socket)
			})
		case c.pipe.Running():
			socket.FD, socket.Idle = c.pipe.ClientFD(), max(c.loop.Now()-c.pipe.Active(), time.Millisecond)
			check.Step(socket)
		case c.setup != nil:
			socket.FD = c.setup.fd
			check.Step(socket)
		}
	})
}
