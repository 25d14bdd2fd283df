package store

import (
	"context"
	"database/sql"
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

// Networks is Store.Networks within the transaction.
func (t *Tx) Networks(tag int64) (seen []byte) {
	if t.err == nil {
		seen, t.err = readNetworks(context.Background(), t.tx, tag)
	}
	return seen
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
