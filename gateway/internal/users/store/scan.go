package store

import (
	"context"
	"database/sql"
	"errors"
	"sync"
)

// scanBatch is how many rows go from a table's reader to EachName at a time.
const scanBatch = 512

// EachName calls fn with the rows of each name, which are valid until it returns. It reads the two
// tables at once and holds neither in memory, so they may be of different moments. The Changes that it
// returns make up for that: they are all that was written since it began.
func (s *Store) EachName(fn func([]User, []Totals)) (*Changes, error) {
	ctx := context.Background()
	var rev int64
	if err := s.head.QueryRowContext(ctx).Scan(&rev); err != nil {
		return nil, s.explain(err)
	}
	var readers sync.WaitGroup
	users := startScan(&readers, s.reader, "SELECT "+userColumns+" FROM users ORDER BY name", scanUser, func(u *User) string { return u.Name })
	totals := startScan(&readers, s.reader, "SELECT "+totalsColumns+" FROM totals ORDER BY name", scanTotals, func(t *Totals) string { return t.Name })
	for {
		name, hasUser := users.peek()
		billed, hasTotals := totals.peek()
		if !hasUser && !hasTotals {
			break
		}
		if !hasUser || hasTotals && billed < name { // SQLite and Go both compare the bytes
			name = billed
		}
		userRows, totalsRows := users.take(name), totals.take(name)
		if !users.failed && !totals.failed { // or some of the name's rows may be missing
			fn(userRows, totalsRows)
		}
	}
	readers.Wait()
	if err := errors.Join(users.err, totals.err); err != nil {
		return nil, s.explain(err)
	}
	return s.changes(rev)
}

// tableScan is a table that another goroutine reads in the order of its names.
type tableScan[T any] struct {
	nameOf       func(*T) string
	full, empty  chan []T
	err          error // valid once full is closed
	failed       bool  // peek has come to err
	batch, taken []T
	next         int // in batch
}

func startScan[T any](readers *sync.WaitGroup, db *sql.DB, text string, scan func(*sql.Rows, *T) error, nameOf func(*T) string) *tableScan[T] {
	const batches = 8
	t := &tableScan[T]{nameOf: nameOf, full: make(chan []T, batches), empty: make(chan []T, batches)}
	for range batches - 1 { // peek adds the last
		t.empty <- nil
	}
	readers.Go(func() {
		defer close(t.full)
		t.err = t.read(db, text, scan)
	})
	return t
}

func (t *tableScan[T]) read(db *sql.DB, text string, scan func(*sql.Rows, *T) error) error {
	rows, err := db.QueryContext(context.Background(), text)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }() // Err reports what matters
	batch := <-t.empty
	for rows.Next() {
		batch = append(batch, *new(T))
		if err := scan(rows, &batch[len(batch)-1]); err != nil {
			return err
		}
		if len(batch) == scanBatch {
			t.full <- batch
			batch = <-t.empty
		}
	}
	t.full <- batch
	return rows.Err()
}

// peek returns the name of the next row, and false at the end.
func (t *tableScan[T]) peek() (string, bool) {
	for t.next == len(t.batch) {
		batch, open := <-t.full
		if !open {
			t.failed = t.err != nil
			return "", false
		}
		t.empty <- t.batch[:0]
		t.batch, t.next = batch, 0
	}
	return t.nameOf(&t.batch[t.next]), true
}

// take returns the next rows, for as long as they have the name.
func (t *tableScan[T]) take(name string) []T {
	t.taken = t.taken[:0]
	for next, ok := t.peek(); ok && next == name; next, ok = t.peek() {
		t.taken = append(t.taken, t.batch[t.next])
		t.next++
	}
	return t.taken
}
