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

// LongNetworks returns, by tag, the encoded networks of at least that many bytes that were written since an hour.
func (s *Store) LongNetworks(ctx context.Context, since int64, bytes int) (byTag map[int64][]byte, err error) {
	err = s.read(ctx, func(tx *sql.Tx) (err error) {
		byTag, err = queryNetworks(ctx, tx, "latest >= ? AND length(seen) >= ?", since, bytes)
		return err
	})
	return byTag, err
}

// Networks returns the stored networks of those secrets that have any, by tag.
func (t *Tx) Networks(tags []int64) (byTag map[int64][]byte) {
	if t.err != nil {
		return nil
	}
	list, _ := json.Marshal(tags) // numbers always encode
	byTag, t.err = queryNetworks(context.Background(), t.tx, "tag IN (SELECT value FROM json_each(?))", string(list))
	return byTag
}

func queryNetworks(ctx context.Context, tx *sql.Tx, where string, args ...any) (map[int64][]byte, error) {
	type row struct {
		tag  int64
		seen []byte
	}
	scan := func(rows *sql.Rows, r *row) error { return rows.Scan(&r.tag, &r.seen) }
	rows, err := query(ctx, tx, scan, "SELECT tag, seen FROM networks WHERE "+where, args...)
	byTag := make(map[int64][]byte, len(rows))
	for _, r := range rows {
		byTag[r.tag] = r.seen
	}
	return byTag, err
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
