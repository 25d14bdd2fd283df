// Package gcpolicy decides how much headroom Go's collector gets. Relaying allocates nothing and most
// of the heap is long-lived, so the usual 100% of the live heap would only cost memory.
//
// It only ever lowers the headroom, and does nothing if the operator has set GOGC.
package gcpolicy

import (
	"os"
	"runtime/debug"
	"sync"
)

const (
	servingPercent = 25

	// From this many users on, most of the heap is theirs. It never becomes garbage and is cheap to scan.
	manyUsers        = 250_000
	manyUsersPercent = 10
)

// Serving says that a gateway with a store has finished its start. Without a store the heap is so
// small that less headroom would save nothing, and slow a burst.
func Serving() { lowerTo(servingPercent) }

// HoldingUsers says how many users are in memory.
func HoldingUsers(count int) {
	if count >= manyUsers {
		lowerTo(manyUsersPercent)
	}
}

var lowering sync.Mutex

func lowerTo(percent int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	lowering.Lock()
	defer lowering.Unlock()
	before := debug.SetGCPercent(percent)
	if before < percent {
		debug.SetGCPercent(before)
	}
}
