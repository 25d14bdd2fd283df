package users

import (
	"encoding/json"
	"slices"
	"time"

	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// siblingWait is how long a new process waits to learn what older ones have open.
const siblingWait = 3 * time.Second

// siblings is what this process knows of the others on its store, which exist during an upgrade.
// With presence.Siblings it makes them share limits. It is guarded by db.mu.
type siblings struct {
	env
	db     *db
	table  *table
	limits *presence.Siblings

	onResume func() // the newer process has gone, so this one's sources decide again

	self    store.Process
	written store.Process   // self, as the store has it
	others  []store.Process // alive
	dead    []int64         // still in the store

	announcing bool  // what this process holds is queued, but not yet in the store
	following  bool  // a newer process serves, and its sources decide the file layer
	readTo     int64 // the store's revision up to which messages have been read
}

// enter registers this process, and waits until older ones have told it what they hold.
func (s *siblings) enter() (err error) {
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
	s.limits.Process = s.self.ID
	s.readTo = s.db.cursor
	s.refresh()
	unaware := func(p store.Process) bool { return p.Sees < s.self.ID }
	for deadline := time.Now().Add(siblingWait); s.db.failure() == nil && slices.ContainsFunc(s.others, unaware); {
		if time.Now().After(deadline) {
			s.log.Warn("another process on the store does not answer; its connections count once it does")
			break
		}
		time.Sleep(tick / 10)
		if err := s.db.follow(); err != nil {
			return err
		}
		s.refresh()
	}
	return nil
}

func (s *siblings) applyProcesses(all []store.Process) {
	before := s.others
	s.others, s.dead = nil, nil
	for _, p := range all {
		switch {
		case p.ID == s.self.ID:
		case s.store.Alive(p.ID):
			s.others = append(s.others, p)
		default:
			s.dead = append(s.dead, p.ID)
		}
	}
	for _, p := range before {
		if !s.has(p.ID) {
			s.limits.Drop(p.ID)
		}
	}
	following := !s.offline && s.self.ID != 0 &&
		slices.ContainsFunc(s.others, func(p store.Process) bool { return p.Serving && p.ID > s.self.ID })
	if s.following && !following {
		s.onResume()
	}
	s.following = following
}

func (s *siblings) has(id int64) bool {
	return slices.ContainsFunc(s.others, func(p store.Process) bool { return p.ID == id })
}

// refresh notices processes that have come or gone, and keeps this one's row up to date.
func (s *siblings) refresh() {
	if s.offline {
		return
	}
	if slices.ContainsFunc(s.others, func(p store.Process) bool { return !s.store.Alive(p.ID) }) {
		s.applyProcesses(append(slices.Clone(s.others), deadRows(s.dead)...))
	}
	if len(s.others) > 0 && !s.limits.Present() {
		s.limits.SetPresent(true)
		s.updateGranting()
		s.announcing = s.written.ID != 0
	}
	s.exchangeMessages()
	if len(s.others) > 0 && !s.announcing {
		s.self.Sees = s.others[len(s.others)-1].ID
	}
	alone := len(s.others) == 0 && s.limits.Present()
	if s.self == s.written && len(s.dead) == 0 && !alone || s.db.failure() != nil && s.written.ID != 0 {
		return
	}
	err := s.db.write(func(tx *store.Tx) error {
		for _, id := range s.dead {
			tx.DropProcess(id)
		}
		if alone = alone && len(s.others) == 0; alone {
			tx.DropProcess(s.self.ID) // for its presence, which would go stale
			tx.DropMessages()
		}
		tx.PutProcess(s.self)
		return nil
	})
	if err != nil {
		return // reported; the next tick tries again
	}
	s.written, s.dead = s.self, nil
	if alone {
		s.limits.SetPresent(false)
		s.updateGranting()
	}
}

func deadRows(ids []int64) (rows []store.Process) {
	for _, id := range ids {
		rows = append(rows, store.Process{ID: id})
	}
	return rows
}

// updateGranting decides whether quota is handed out through the store. While the
// store fails, each process goes by what it knows rather than stall its users.
func (s *siblings) updateGranting() {
	s.limits.SetGranting(s.limits.Present() && s.db.failure() == nil)
}

// chargeRates counts what a sibling has just billed against the user's rates here.
func (s *siblings) chargeRates(row *store.Totals) {
	if a := s.table.byName[row.Name]; a != nil && row.Mine {
		s.limits.ChargeRates(&a.Account, row)
	}
}

func (s *siblings) applyPresence(p *store.Presence, now time.Time) {
	if s.has(p.Process) {
		s.limits.Put(&s.table.account(p.Name).Account, p, now)
	}
}

// exchangeMessages reads and writes those of this host's processes. It reads no further than
// the rest of the store has been read, so that none overtakes a presence row. The caller holds db.mu.
func (s *siblings) exchangeMessages() {
	_ = s.writeMessages() // a failure has been reported, and a late message is of no use
	if len(s.others) == 0 || s.readTo == s.db.cursor {
		return
	}
	rows, err := s.store.Messages(s.readTo, s.db.cursor)
	if err != nil {
		s.db.reportStore(err)
		return
	}
	s.readTo = s.db.cursor
	for _, row := range rows {
		if !s.has(row.Process) {
			continue
		}
		var messages []presence.Message
		if err := json.Unmarshal(row.Body, &messages); err != nil {
			s.log.Warn("cannot read a message from another process on the store", "error", err)
			continue
		}
		for _, m := range messages {
			if a := s.table.lookup(m.Name); a != nil {
				s.limits.Receive(&a.Account, row.Process, m)
			}
		}
	}
}

// writeMessages puts the queued ones in the store. The caller holds db.mu.
func (s *siblings) writeMessages() error {
	messages := s.limits.TakeMessages()
	if len(messages) == 0 {
		return nil
	}
	body, err := json.Marshal(messages)
	if err != nil {
		return err
	}
	return s.db.write(func(tx *store.Tx) error {
		tx.PutMessage(store.Message{Process: s.self.ID, Body: body}, s.now())
		return nil
	})
}
