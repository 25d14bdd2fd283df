package users

import (
	"context"
	"errors"
	"sync"
	"time"

	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

const (
	// tick is how often other processes' changes are looked for.
	tick = 100 * time.Millisecond

	// flushWhileMoving is how often usage is written once a successor serves, whose quotas lack it until then.
	flushWhileMoving = 500 * time.Millisecond
)

// flusher writes the usage and the networks that the tracker has counted to the store.
type flusher struct {
	env
	db    *db
	table *table

	flushing sync.Mutex // so that a flush does not return while another has its accounts
}

// flushUrgent writes what other edges must know at once. It leaves a failing store alone.
func (f *flusher) flushUrgent() {
	if f.db.failure() != nil {
		return
	}
	f.flushing.Lock()
	defer f.flushing.Unlock()
	_ = f.flushQueue(presence.Urgent) // a failure has been reported, and the accounts are queued again
}

func (f *flusher) flushUsage() error {
	f.flushing.Lock()
	defer f.flushing.Unlock()
	err := errors.Join(f.flushQueue(presence.Dirty), f.flushQueue(presence.Urgent))

	f.db.mu.Lock()
	defer f.db.mu.Unlock()
	if err == nil && f.db.failure() != nil {
		// Nothing else may be written for a long time, so find out whether it works again.
		err = f.db.write(func(tx *store.Tx) error {
			tx.SetNote("probe", f.now().String())
			return nil
		})
	}
	return err
}

func (f *flusher) flushQueue(which presence.Queue) error {
	return f.tracker.Flush(which, func(batch *presence.Batch) error {
		f.db.mu.Lock()
		defer f.db.mu.Unlock()
		err := f.db.write(func(tx *store.Tx) error {
			batch.Put(tx, f.table.wasShared)
			return nil
		})
		if err == nil {
			batch.Commit()
		}
		return err
	})
}

// runNetworks saves sightings until ctx ends, and forgets the secrets that nobody has used for a week
// and the audit trail's oldest entries.
func (f *flusher) runNetworks(ctx context.Context) {
	ticker := time.NewTicker(presence.FlushEvery)
	defer ticker.Stop()
	var pruned presence.Hour
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		f.saveNetworks()
		if now := presence.HourOf(f.now()); now != pruned && f.db.failure() == nil {
			pruned = now
			_ = f.db.lockAndWrite(func(tx *store.Tx) error { // a failure has been reported
				tx.KeepNetworks(int64(now-presence.Week), int64(now+presence.Day))
				tx.ExpireAudit(f.now())
				return nil
			})
		}
	}
}

func (f *flusher) saveNetworks() {
	if f.db.failure() != nil {
		return
	}
	f.flushing.Lock()
	defer f.flushing.Unlock()
	f.tracker.SaveSightings(f.db.lockAndWrite)
}
