package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
)

// Networks returns the encoded networks that have used the secret with the tag, or nil.
func (s *Store) Networks(ctx context.Context, tag int64) (seen []byte, err error) {
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		seen, err = readNetworks(ctx, tx, tag)
		return err
	})
	return seen, err
}

// Networks returns the stored networks of those secrets that have any, by tag.
func (t *Tx) Networks(tags []int64) map[int64][]byte {
	if t.err != nil {
		return nil
	}
	type row struct {
		tag  int64
		seen []byte
	}
	list, _ := json.Marshal(tags) // numbers always encode
	var rows []row
	rows, t.err = query(context.Background(), t.tx, func(rows *sql.Rows, r *row) error { return rows.Scan(&r.tag, &r.seen) },
		"SELECT tag, seen FROM networks WHERE tag IN (SELECT value FROM json_each(?))", string(list))
	byTag := make(map[int64][]byte, len(rows))
	for _, r := range rows {
		byTag[r.tag] = r.seen
	}
	return byTag
}

func readNetworks(ctx context.Context, tx *sql.Tx, tag int64) (seen []byte, err error) {
	err = tx.QueryRowContext(ctx, "SELECT seen FROM networks WHERE tag = ?", tag).Scan(&seen)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return seen, err
}

// PutNetworks replaces a secret's networks. hour is the present one.
func (t *Tx) PutNetworks(tag, hour int64, seen []byte) {
	t.exec("REPLACE INTO networks (tag, latest, seen) VALUES (?,?,coalesce(?,x''))", tag, hour, seen)
}

// KeepNetworks forgets the secrets whose rows were not written between the two hours.
func (t *Tx) KeepNetworks(from, to int64) {
	t.exec("DELETE FROM networks WHERE latest NOT BETWEEN ? AND ?", from, to)
}
