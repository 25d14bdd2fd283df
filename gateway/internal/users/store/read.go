package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"unique"

	"mmgate/gateway/internal/users/record"
)

const (
	userColumns = "rev, name, layer, version, deleted, restored, secret, disabled, period, expires, " +
		"max_conns, max_addrs, quota, rate_up, rate_down, ad_tag, source, extra"
	totalsColumns = "rev, name, slot, version, mine, tag, up, down, connects, since, used"
	usageColumns  = "rev, day, name, worker, slot, up, down, connects"
)

// Everything is the revision to ask from to get all rows.
const Everything = -1

// Changes returns what was written after the revision, or nil if nothing was.
// Asking when nothing was is cheap.
func (s *Store) Changes(after int64) (*Changes, error) {
	var rev int64
	if err := s.head.QueryRowContext(context.Background()).Scan(&rev); err != nil || rev == after {
		return nil, s.explain(err)
	}
	return s.changes(after)
}

func (s *Store) changes(after int64) (c *Changes, err error) {
	err = s.read(context.Background(), func(tx *sql.Tx) (err error) {
		c, err = readChanges(tx, after)
		return err
	})
	return c, err
}

// read runs fn on one snapshot.
func (s *Store) read(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := s.reader.BeginTx(ctx, nil)
	if err != nil {
		return s.explain(err)
	}
	defer func() { _ = tx.Rollback() }() // it wrote nothing
	return s.explain(fn(tx))
}

func readChanges(tx *sql.Tx, after int64) (*Changes, error) {
	ctx := context.Background()
	const where = " WHERE rev > ?"
	c := new(Changes)
	var errs [4]error
	errs[0] = tx.QueryRowContext(ctx, "SELECT rev FROM meta").Scan(&c.Rev)
	c.Users, errs[1] = query(ctx, tx, scanUser, "SELECT "+userColumns+" FROM users"+where, after)
	c.Totals, errs[2] = query(ctx, tx, scanTotals, "SELECT "+totalsColumns+" FROM totals"+where, after)
	c.Processes, errs[3] = query(ctx, tx, scanProcess, "SELECT id, serving FROM processes ORDER BY id")
	return c, errors.Join(errs[:]...)
}

// Outbox returns the next rows that a fleet should have from this store: at
// most limit of each kind, and more is true if others wait. With relay it
// includes the totals of other edges.
func (s *Store) Outbox(ctx context.Context, after int64, limit int, relay bool) (c Changes, more bool, err error) {
	err = s.read(ctx, func(tx *sql.Tx) error {
		var head int64
		if err := tx.QueryRowContext(ctx, "SELECT rev FROM meta").Scan(&head); err != nil || head == after {
			c.Rev = after
			return err
		}
		c.Rev = head
		for _, table := range []string{"users", "totals", "usage"} {
			last := int64(math.MaxInt64)
			err := tx.QueryRowContext(ctx, "SELECT rev FROM "+table+" WHERE rev > ? ORDER BY rev LIMIT 1 OFFSET ?", after, limit-1).Scan(&last)
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return err
			}
			c.Rev = min(c.Rev, last)
		}
		more = c.Rev < head
		const where = " WHERE rev > ? AND rev <= ?"
		var errs [3]error
		c.Users, errs[0] = query(ctx, tx, scanUser, "SELECT "+userColumns+" FROM users"+where+" AND layer = ?", after, c.Rev, int(Shared))
		c.Totals, errs[1] = query(ctx, tx, scanTotals, "SELECT "+totalsColumns+" FROM totals"+where+" AND (mine OR ?)", after, c.Rev, relay)
		c.Usage, errs[2] = query(ctx, tx, scanUsage, "SELECT "+usageColumns+" FROM usage"+where, after, c.Rev)
		return errors.Join(errs[:]...)
	})
	return c, more, err
}

// Origin names this store in a fleet.
func (s *Store) Origin() (origin string, err error) {
	err = s.reader.QueryRowContext(context.Background(), "SELECT origin FROM meta").Scan(&origin)
	return origin, s.explain(err)
}

// Note returns what SetNote kept under the key, or "".
func (s *Store) Note(key string) (value string, err error) {
	err = s.reader.QueryRowContext(context.Background(), "SELECT value FROM notes WHERE key = ?", key).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return value, s.explain(err)
}

func query[T any](ctx context.Context, tx *sql.Tx, scan func(*sql.Rows, *T) error, text string, args ...any) ([]T, error) {
	rows, err := tx.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	return scanAll(rows, scan)
}

// scanAll returns every row, and closes rows.
func scanAll[T any](rows *sql.Rows, scan func(*sql.Rows, *T) error) ([]T, error) {
	defer func() { _ = rows.Close() }() // Err reports what matters
	var all []T
	for rows.Next() {
		all = append(all, *new(T))
		if err := scan(rows, &all[len(all)-1]); err != nil {
			return nil, err
		}
	}
	return all, rows.Err()
}

func scanUser(rows *sql.Rows, u *User) (err error) {
	var v struct {
		rev, layer, period int64
		secret             sql.RawBytes
		limits             [3]sql.NullInt64
		tag                string
	}
	if err := rows.Scan(&v.rev, &u.Name, &v.layer, &u.Version, &u.Deleted, &u.Restored, &v.secret, &u.Disabled, &v.period, &u.Expires,
		&v.limits[0], &v.limits[1], &v.limits[2], &u.RateUp, &u.RateDown, &v.tag, &u.Source, &u.Extra); err != nil {
		return err
	}
	if len(v.secret) != len(u.Secret) || v.layer < 0 || v.layer >= int64(Layers) || v.period < 0 || v.period > int64(record.Monthly) {
		return fmt.Errorf("the record of user %q is malformed", u.Name)
	}
	copy(u.Secret[:], v.secret)
	u.Layer, u.Period, u.Source = Layer(v.layer), record.Period(v.period), intern(u.Source)
	for i, limit := range []*record.Limit{&u.MaxConns, &u.MaxAddrs, &u.Quota} {
		if v.limits[i].Valid {
			*limit = record.LimitOf(v.limits[i].Int64)
		}
	}
	u.takeSettings()
	u.AdTag, err = record.ParseAdTag(v.tag)
	return err
}

func scanTotals(rows *sql.Rows, t *Totals) error {
	err := rows.Scan(new(int64), &t.Name, &t.Slot, &t.Version, &t.Mine, &t.Tag, &t.Up, &t.Down, &t.Connects, &t.Since, &t.Used)
	t.Slot = intern(t.Slot)
	return err
}

func scanUsage(rows *sql.Rows, u *Usage) error {
	return rows.Scan(new(int64), &u.Day, &u.Name, &u.Worker, &u.Slot, &u.Up, &u.Down, &u.Connects)
}

func scanProcess(rows *sql.Rows, p *Process) error {
	return rows.Scan(&p.ID, &p.Serving)
}

// intern shares the memory of a string that most rows repeat.
func intern(s string) string {
	if s == "" {
		return ""
	}
	return unique.Make(s).Value()
}
