package users

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"mmgate/gateway/internal/gcpolicy"
)

const (
	// idleMinutes is how long a borrowed account stays active. That is far longer than a handshake keeps one.
	idleMinutes = 5

	// Up to this many accounts stay active, however idle: they take about 10 MB.
	maxActive = 20_000

	packBatch = 1000 // accounts for each hold of db.mu
)

// runPacking packs idle accounts until ctx ends: each minute, and as soon as a large change has been saved.
func (d *Directory) runPacking(ctx context.Context) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	all, left := d.table.accounts, 0
	for seconds := 1; ; seconds++ { // ticks, so that a pause of the whole process ages no account
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if seconds%60 == 0 {
			all.minute.Add(1)
			left = 0
		}
		if all.activeCount() > left+maxActive && !d.savingFiles() {
			d.packIdle(ctx)
			left = all.activeCount()
		}
	}
}

func (d *Directory) savingFiles() bool {
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	return d.db.failure() == nil && d.fileLayer.mustSave()
}

// packIdle packs every account that can be.
func (d *Directory) packIdle(ctx context.Context) {
	active, _ := d.table.accounts.snapshot()
	packed := 0
	for batch := range slices.Chunk(active, packBatch) {
		if ctx.Err() != nil {
			return
		}
		packed += d.packSome(batch)
	}
	for more := true; more; {
		more = d.table.accounts.tidyPacked()
	}
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	d.table.accounts.shrink()
	d.table.noteBulkRead(packed)
}

func (d *Directory) packSome(batch []*account) (packed int) {
	d.editor.changing.Lock() // a plan keeps accounts while it waits for Redis
	defer d.editor.changing.Unlock()
	d.db.mu.Lock()
	defer d.db.mu.Unlock()
	t := d.table
	if len(t.removed.unread) > 0 {
		return 0
	}
	for _, a := range batch {
		if u := a.User(); u == nil || a.unsaved || t.secrets.duplicates[u.Secret] != nil {
			continue
		}
		if ok := t.accounts.pack(a); ok {
			packed++
		}
	}
	return packed
}

// freeMemory gives back what reading many users has taken.
func (d *Directory) freeMemory() {
	gcpolicy.HoldingUsers(d.Len())
	debug.FreeOSMemory()
}
