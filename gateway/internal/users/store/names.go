package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"os"
)

// Remains returns what a removed name has left in the store, apart from its history.
func (s *Store) Remains(name string) (tombstones []User, totals []Totals, err error) {
	ctx := context.Background()
	rows, err := s.tombstonesOf.QueryContext(ctx, name)
	if err == nil {
		tombstones, err = scanAll(nil, rows, scanUser)
	}
	if err == nil {
		rows, err = s.totalsOf.QueryContext(ctx, name)
	}
	if err == nil {
		totals, err = scanAll(nil, rows, scanTotals)
	}
	return tombstones, totals, s.explain(err)
}

// ListedOnly returns a note of the store at path, and the listed users who come from none
// of the sources and have no other record with their secret. It changes nothing.
func ListedOnly(ctx context.Context, path string, sources []string, noteKey string) (users []*User, note string, err error) {
	if _, err := os.Stat(path); err != nil {
		return nil, "", err
	}
	list, err := json.Marshal(append([]string{}, sources...))
	if err != nil {
		return nil, "", err
	}
	db, err := connect(path, readOnly)
	if err != nil {
		return nil, "", err
	}
	s := &Store{path: path, reader: db}
	var rows []User
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		rows, err = query(ctx, tx, scanUser, "SELECT "+userColumns+` FROM users u
			WHERE layer = ?1 AND NOT deleted AND source NOT IN (SELECT value FROM json_each(?2))
			AND NOT EXISTS (SELECT 1 FROM users WHERE name = u.name AND layer != ?1 AND NOT deleted AND secret = u.secret)`, int(Listed), string(list))
		return err
	})
	for i := range rows {
		users = append(users, &rows[i])
	}
	note, noteErr := s.Note(noteKey)
	return users, note, errors.Join(err, noteErr, db.Close())
}
