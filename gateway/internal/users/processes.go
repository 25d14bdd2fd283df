package users

import (
	"slices"
	"time"

	"mmgate/gateway/internal/users/store"
)

// processes is what this process knows of the gateways on its store. There are several only during
// an upgrade, when the newest one that serves decides the file layer. It is guarded by db.mu.
type processes struct {
	env
	db *db

	onResume func() // the newer process has gone, so this one's sources decide again

	self    store.Process
	written store.Process   // self, as the store has it
	others  []store.Process // alive
	dead    []int64         // still in the store
	met     []int64         // all others that have been seen alive

	following bool // a newer process serves
}

// enter registers this process.
func (s *processes) enter() (err error) {
	if s.offline {
		return nil
	}
	id := time.Now().UnixMicro()
	for _, p := range s.others {
		id = max(id, p.ID+1)
	}
	if s.self.ID, err = s.store.Enter(id); err != nil {
		return err
	}
	s.refresh()
	return nil
}

// apply takes in the store's list.
func (s *processes) apply(all []store.Process) {
	s.others, s.dead = nil, nil
	for _, p := range all {
		switch {
		case p.ID == s.self.ID:
		case s.store.Alive(p.ID):
			s.others = append(s.others, p)
			if !slices.Contains(s.met, p.ID) {
				s.met = append(s.met, p.ID)
			}
		default:
			s.dead = append(s.dead, p.ID)
		}
	}
	following := s.self.ID != 0 && slices.ContainsFunc(s.others, func(p store.Process) bool { return p.Serving && p.ID > s.self.ID })
	if s.following && !following {
		s.onResume()
	}
	s.following = following
	s.tracker.SetUpgrading(len(s.others) > 0)
}

// refresh notices the processes that have ended, and keeps this one's row up to date.
func (s *processes) refresh() {
	if s.offline {
		return
	}
	if slices.ContainsFunc(s.others, func(p store.Process) bool { return !s.store.Alive(p.ID) }) {
		all := slices.Clone(s.others)
		for _, id := range s.dead {
			all = append(all, store.Process{ID: id})
		}
		s.apply(all)
	}
	if s.self == s.written && len(s.dead) == 0 || s.db.failure() != nil && s.written.ID != 0 {
		return
	}
	err := s.db.write(func(tx *store.Tx) error {
		for _, id := range s.dead {
			tx.DropProcess(id)
		}
		tx.PutProcess(s.self)
		return nil
	})
	if err == nil { // a failure has been reported, and the next tick tries again
		s.written, s.dead = s.self, nil
	}
}
