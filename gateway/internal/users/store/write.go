package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io/fs"
	"math"
	"os"

	"mmgate/gateway/internal/users/record"
)

// Tx is a write transaction. No other process writes while it is open. After
// the first failure its methods do nothing, and Write returns that failure.
type Tx struct {
	tx     *sql.Tx
	writes *executor
	rev    int64
	origin string
	err    error
}

// Write runs fn in one transaction, which is on the disk when Write returns
// nil. An error from fn undoes it, and is returned as it is. Otherwise the
// result is the store's revision after the transaction.
func (s *Store) Write(fn func(*Tx) error) (rev int64, err error) {
	if err := s.writable(); err != nil {
		return 0, err
	}
	ctx := context.Background()
	conn, err := s.writer.Conn(ctx)
	if err != nil {
		return 0, s.explain(err)
	}
	writes := &executor{conn: conn, stmts: map[string]driver.Stmt{}}
	defer writes.close()
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return 0, s.explain(err)
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit

	t := &Tx{tx: tx, writes: writes}
	if err := tx.QueryRowContext(ctx, "SELECT rev, origin FROM meta").Scan(&t.rev, &t.origin); err != nil {
		return 0, s.explain(err)
	}
	before := t.rev
	if err := fn(t); err != nil && t.err == nil {
		return 0, err
	}
	if t.rev != before {
		t.exec("UPDATE meta SET rev = ?", t.rev)
	}
	if t.err == nil {
		t.err = tx.Commit()
	}
	return t.rev, s.explain(t.err)
}

func (s *Store) writable() error {
	if damage := s.damage.Load(); damage != nil {
		return *damage
	}
	now, err := os.Stat(s.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(now, s.file) {
		return s.explain(errGone)
	}
	return nil
}

func (t *Tx) exec(query string, args ...any) (changed bool) {
	if t.err == nil {
		changed, t.err = t.writes.exec(query, args)
	}
	return changed
}

func (t *Tx) nextRev() int64 {
	t.rev++
	return t.rev
}

// Origin names this store in a fleet.
func (t *Tx) Origin() string { return t.origin }

// Changes returns what was written after the revision, or nil if nothing was.
func (t *Tx) Changes(after int64) (*Changes, error) {
	if after == t.rev {
		return nil, nil
	}
	var c *Changes
	c, t.err = readChanges(t.tx, after)
	return c, t.err
}

// PutUser writes a record over the one with its name and layer.
func (t *Tx) PutUser(u *User) {
	t.exec("REPLACE INTO users ("+userColumns+") VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)",
		t.nextRev(), u.Name, int64(u.Layer), u.Version, u.Deleted, u.Restored, u.Secret[:], u.Disabled, int64(u.Period), u.Expires,
		nullable(u.MaxConns), nullable(u.MaxAddrs), nullable(u.Quota), u.RateUp, u.RateDown, u.AdTag.String(), u.Source, u.extraColumn())
}

func nullable(l record.Limit) any {
	if n, ok := l.Get(); ok {
		return n
	}
	return nil
}

// PutTotals writes a row over the one with its name and slot.
func (t *Tx) PutTotals(r *Totals) {
	t.exec("REPLACE INTO totals ("+totalsColumns+") VALUES (?,?,?,?,?,?,?,?,?,?,?)",
		t.nextRev(), r.Name, r.Slot, r.Version, r.Mine, r.Tag, r.Up, r.Down, r.Connects, r.Since, r.Used)
}

// AddUsage adds to a day's row. An upsert would be shorter, but on a table with triggers SQLite copies
// each page that it touches, to undo that one statement. OR FAIL leaves undoing to the transaction.
func (t *Tx) AddUsage(u *Usage) {
	row := []any{t.nextRev(), int64(u.Day), u.Name, u.Worker, u.Slot, u.Up, u.Down, u.Connects}
	updated := t.exec("UPDATE OR FAIL usage SET rev = ?1, up = up + ?6, down = down + ?7, connects = connects + ?8 "+
		"WHERE day = ?2 AND name = ?3 AND worker = ?4 AND slot = ?5", row...)
	if !updated {
		t.exec("INSERT OR FAIL INTO usage ("+usageColumns+") VALUES (?,?,?,?,?,?,?,?)", row...)
	}
}

// PutProcess registers a process, or updates its row.
func (t *Tx) PutProcess(p Process) {
	t.nextRev()
	// At its start, the first release waits for each process whose column sees is below its own ID.
	t.exec("REPLACE INTO processes VALUES (?,?,?)", p.ID, p.Serving, int64(math.MaxInt64))
}

// DropProcess forgets a process, and the presence rows that one of the first release leaves.
func (t *Tx) DropProcess(id int64) {
	t.nextRev()
	t.exec("DELETE FROM processes WHERE id = ?", id)
	t.exec("DELETE FROM presence WHERE process = ?", id)
}

// SetNote keeps a small value under a key.
func (t *Tx) SetNote(key, value string) {
	t.exec("REPLACE INTO notes VALUES (?,?)", key, value)
}

const renewOrigin = "UPDATE meta SET origin = lower(hex(randomblob(8)))"

// RenewOrigin makes later transactions bill under a new origin. That is always
// safe, and is needed when two copies of one store might both be running.
func (t *Tx) RenewOrigin() { t.exec(renewOrigin) }
