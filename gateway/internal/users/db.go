package users

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"mmgate/gateway/internal/users/store"
)

// db is the one way to the store for writes. Each transaction first brings memory up to date
// with what other processes have written. On a full disk, the store's reserve is spent on
// usage and on following other processes, and changes are refused.
type db struct {
	env
	table *table

	onChanges func(*store.Changes) // brings them into memory, under mu

	mu               sync.Mutex
	cursor           int64 // the store's revision that memory has reached
	started, leaving bool  // see urgency

	health health
}

// lockAndWrite is write for a caller that does not hold mu.
func (s *db) lockAndWrite(fn func(*store.Tx) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.write(fn)
}

// apply brings changes into memory. c is nil if there are none. The caller holds mu.
func (s *db) apply(c *store.Changes) {
	if c != nil {
		s.cursor = c.Rev
		s.onChanges(c)
	}
}

// packEvery is how often finished days of history are looked for.
const packEvery = 10 * time.Minute

// packHistory keeps reports quick. They are right without it, so it leaves a failing store alone.
func (s *db) packHistory(ctx context.Context) {
	ticker := time.NewTicker(packEvery)
	defer ticker.Stop()
	for {
		if s.failure() == nil && s.store.Full() == nil {
			err := s.store.PackDays(ctx, store.DayOf(s.now()))
			if err != nil && ctx.Err() == nil {
				s.log.Warn("cannot pack the history, so reports are slower", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// urgency says how much of the reserve a write may use. The caller holds mu.
func (s *db) urgency() store.Urgency {
	if s.offline || s.started && !s.leaving {
		return store.Serving
	}
	return store.Handover
}

func (s *db) setLeaving(leaving bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving = leaving
}

// refillReserve makes the reserve whole when there is room, and logs how the disk fares.
func (s *db) refillReserve() {
	err := s.store.Reserve()
	full := s.store.Full()
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	if err != nil && s.health.reserve == nil {
		s.log.Warn("no room could be reserved for usage on a full disk", "error", err)
	}
	switch {
	case full != nil && s.health.full == nil:
		s.log.Error("the disk is full: usage is written to room that was reserved, and changes are refused", "error", full)
	case full == nil && s.health.full != nil:
		s.log.Info("the disk has room again")
	}
	s.health.reserve, s.health.full = err, full
}

// health holds the faults that last. Each is logged when it starts and when it ends.
type health struct {
	mu                   sync.Mutex
	store, full, reserve error
}

// failure returns why the store is failing, or nil while it works.
func (s *db) failure() error {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	return s.health.store
}

// reportStore notes how a use of the store went. The caller holds mu.
func (s *db) reportStore(err error) {
	s.health.mu.Lock()
	was := s.health.store
	s.health.store = err
	s.health.mu.Unlock()
	switch {
	case err != nil && was == nil:
		s.log.Error("the store is failing: users are served and counted in memory, and changes are refused", "error", err)
	case err == nil && was != nil:
		s.log.Info("the store works again")
	}
}

// follow applies what other processes have written.
func (s *db) follow() error {
	c, err := s.store.Changes(s.cursor)
	if err == nil {
		s.apply(c)
	}
	return err
}

// write runs fn in a transaction, with memory up to date. fn must leave memory
// as it is, and the caller applies what was written once write has succeeded.
// On a full disk fn runs again, in room from the store's reserve.
func (s *db) write(fn func(*store.Tx) error) error {
	return s.transact(func(fn func(*store.Tx) error) (int64, error) { return s.store.WriteUsingReserve(s.urgency(), fn) }, fn)
}

// transact is write, through one of the store's ways of writing.
func (s *db) transact(write func(func(*store.Tx) error) (int64, error), fn func(*store.Tx) error) error {
	var refused error
	rev, err := write(func(tx *store.Tx) error {
		c, err := tx.Changes(s.cursor)
		if err != nil {
			return err
		}
		s.apply(c)
		if err := s.table.reloadUnread(); err != nil {
			return err
		}
		if refused = fn(tx); refused != nil {
			return refused
		}
		if len(s.table.removed.unread) > 0 {
			return fmt.Errorf("store %s: the earlier usage of user %q cannot be read", s.store.Path(), s.table.removed.unread[0].Name())
		}
		return nil
	})
	if refused != nil && errors.Is(err, refused) {
		return refused
	}
	s.reportStore(err)
	if err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	s.cursor = rev
	return nil
}
