package users

import (
	"net/netip"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/presence"
)

// Resume gives a lease to a connection that has come from the old process, or says why
// it must be closed. It never waits for the store. The lease of a connection that is no user's stays zero.
func (d *Directory) Resume(l *presence.Lease, s presence.SavedLease, client netip.Addr, cutter presence.Cutter) reason.Reason {
	if s.Name == "" {
		return reason.None
	}
	a := d.ByName(s.Name)
	if a == nil {
		return reason.Removed
	}
	return a.Resume(l, s, client, cutter)
}

// MoveEnded makes limits exact again, once the other process of an upgrade has
// sent its last connection and flushed, or has died.
func (d *Directory) MoveEnded() {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	d.catchUp()
	d.tracker.TrimAll()
}

// FlushForHandover is Flush before an upgrade or a stop, which may use more of the reserve.
func (d *Directory) FlushForHandover() error {
	d.db.setLeaving(true)
	defer d.db.setLeaving(false)
	return d.Flush()
}
