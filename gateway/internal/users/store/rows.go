package store

import (
	"time"

	"mmgate/gateway/internal/users/record"
)

// Layer is where a record comes from. Of two records with one name, the lower layer wins.
type Layer uint8

// The layers.
const (
	FromFile Layer = iota // the last good reading of the config and the user files
	Own                   // made on this host by the API or a command
	Shared                // the fleet's
	Layers                // how many there are
)

// User is one layer's record of a name.
type User struct {
	record.User
	Layer    Layer
	Deleted  bool   // a tombstone, so that the removal reaches other processes and edges
	Restored bool   // Own: was FromFile in a backup, and gives way for good to a file that lists the same user. A FromFile tombstone: adopted.
	Version  int64  // in the Shared layer the higher version wins
	Extra    string // a JSON object of what has no column, but for the note and the domain; see extra.go
}

// Traffic is an amount of use. Up is from the client.
type Traffic struct {
	Up, Down, Connects int64
}

// Bytes is both directions together.
func (t Traffic) Bytes() int64 { return t.Up + t.Down }

// Plus returns the sum of t and u.
func (t Traffic) Plus(u Traffic) Traffic {
	return Traffic{t.Up + u.Up, t.Down + u.Down, t.Connects + u.Connects}
}

// Minus returns t less u.
func (t Traffic) Minus(u Traffic) Traffic {
	return Traffic{t.Up - u.Up, t.Down - u.Down, t.Connects - u.Connects}
}

// Totals is all that one store has ever billed to a name. Only that store adds
// to it, and copies are replaced whole by higher versions, so a row may be sent
// around any number of times and is still counted once.
type Totals struct {
	Name    string
	Slot    string // the origin of the store that writes the row, and perhaps a suffix
	Version int64
	Mine    bool  // billed by this store, or by the one that it was restored from
	Tag     int64 // tells apart two users of one name on different edges
	Traffic
	Since int64 // Unix microsecond at which the quota last started afresh
	Used  int64 // bytes since then
}

// Day counts days since 1970-01-01 UTC.
type Day int32

const secondsPerDay = 24 * 60 * 60

// DayOf returns the UTC day that holds t.
func DayOf(t time.Time) Day { return Day(t.Unix() / secondsPerDay) }

// Start returns the day's first instant.
func (d Day) Start() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

func (d Day) String() string { return d.Start().Format(time.DateOnly) }

// Usage is one user's traffic through one worker on one day.
type Usage struct {
	Day                Day
	Name, Worker, Slot string
	Traffic
}

// Process is a gateway that has the store open.
type Process struct {
	ID      int64 // later processes have higher ones
	Serving bool
}

// Changes is a consistent reading of what was written after some revision.
type Changes struct {
	Rev       int64 // the revision to ask from next time
	Users     []User
	Totals    []Totals
	Usage     []Usage   // only from Outbox
	Processes []Process // all of them, changed or not
}
