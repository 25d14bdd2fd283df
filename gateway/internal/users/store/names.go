package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"os"
)

// Name returns the records, tombstones and totals of one name.
func (s *Store) Name(name string) (users []User, totals []Totals, err error) {
	ctx := context.Background()
	rows, err := s.usersOf.QueryContext(ctx, name)
	if err == nil {
		users, err = scanAll(rows, scanUser)
	}
	if err == nil {
		rows, err = s.totalsOf.QueryContext(ctx, name)
	}
	if err == nil {
		totals, err = scanAll(rows, scanTotals)
	}
	return users, totals, s.explain(err)
}

// FileNames returns the names that a source lists, adopted or not.
func (s *Store) FileNames() ([]string, error) {
	return s.names("layer = ? AND (NOT deleted OR restored)", int(FromFile))
}

// NamesWithSecret returns the names that have a record with the secret.
func (s *Store) NamesWithSecret(secret []byte) ([]string, error) {
	return s.names("secret = ?", secret)
}

func (s *Store) names(condition string, arg any) (names []string, err error) {
	ctx := context.Background()
	scan := func(rows *sql.Rows, name *string) error { return rows.Scan(name) }
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		names, err = query(ctx, tx, scan, "SELECT name FROM users WHERE "+condition, arg)
		return err
	})
	return names, err
}

// FileOnly returns a note of the store at path, and the file users who come from none
// of the sources and have no other record with their secret. It changes nothing.
func FileOnly(ctx context.Context, path string, sources []string, noteKey string) (users []*User, note string, err error) {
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
			AND NOT EXISTS (SELECT 1 FROM users WHERE name = u.name AND layer != ?1 AND NOT deleted AND secret = u.secret)`, int(FromFile), string(list))
		return err
	})
	for i := range rows {
		users = append(users, &rows[i])
	}
	note, noteErr := s.Note(noteKey)
	return users, note, errors.Join(err, noteErr, db.Close())
}
