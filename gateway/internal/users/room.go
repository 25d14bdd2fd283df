package users

import (
	"cmp"

	"mmgate/gateway/internal/users/store"
)

// This file keeps usage from being lost on a full disk. The store's reserve is
// spent on usage and on following other processes, and changes are refused meanwhile.

// StoreHealth returns why changes are refused, or nil. Unlike StoreError it also
// reports a full disk on which usage is still being written.
func (d *Directory) StoreHealth() error { return cmp.Or(d.StoreError(), d.store.Full()) }

// urgency says how much of the reserve a write may use. The caller holds mu.
func (d *Directory) urgency() store.Urgency {
	if d.offline || d.started && !d.leaving {
		return store.Serving
	}
	return store.Handover
}

// FlushForHandover is Flush before an upgrade or a stop, which may use more of the reserve.
func (d *Directory) FlushForHandover() error {
	d.setLeaving(true)
	defer d.setLeaving(false)
	return d.Flush()
}

func (d *Directory) setLeaving(leaving bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leaving = leaving
}

// tendReserve makes the reserve whole when there is room, and logs how the disk fares.
func (d *Directory) tendReserve() {
	err := d.store.Reserve()
	full := d.store.Full()
	d.health.mu.Lock()
	defer d.health.mu.Unlock()
	if err != nil && d.health.reserve == nil {
		d.log.Warn("no room could be reserved for usage on a full disk", "error", err)
	}
	switch {
	case full != nil && d.health.full == nil:
		d.log.Error("the disk is full: usage is written to room that was reserved, and changes are refused", "error", full)
	case full == nil && d.health.full != nil:
		d.log.Info("the disk has room again")
	}
	d.health.reserve, d.health.full = err, full
}
