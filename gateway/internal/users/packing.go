package users

import (
	"context"
	"time"

	"mmgate/gateway/internal/users/store"
)

// packEvery is how often finished days of history are looked for.
const packEvery = 10 * time.Minute

// packHistory keeps reports quick. They are right without it, so it leaves a failing store alone.
func (d *Directory) packHistory(ctx context.Context) {
	ticker := time.NewTicker(packEvery)
	defer ticker.Stop()
	for {
		if d.StoreHealth() == nil {
			err := d.store.PackDays(ctx, store.DayOf(d.now()))
			if err != nil && ctx.Err() == nil {
				d.log.Warn("cannot pack the history, so reports are slower", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}
