package gateway

import (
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
	secret := s.setup.secret
	s.g.resolver.Remember(s.client.Addr(), secret)
	s.noteUser(account.Name())
	if why := account.Admit(&s.lease, s.client.Addr(), secret, s); why != reason.None {
		s.end(why)
		return
	}
	s.dispatch(s.in.to)
}
