package store

import (
	"context"
	"database/sql"
	"errors"
)

// MaxReceipts is how many receipts are kept. The oldest go by count and not by
// age, so that a clock that jumps cannot lose one.
const MaxReceipts = 100_000

// Receipt records that a request with an idempotency key was carried out.
type Receipt struct {
	Key, Request []byte // hashes
	Outcome      string
}

// Receipt returns the receipt with the key, or nil.
func (s *Store) Receipt(key []byte) (*Receipt, error) {
	r := &Receipt{Key: key}
	err := s.reader.QueryRowContext(context.Background(), "SELECT request, outcome FROM receipts WHERE key = ?", key).Scan(&r.Request, &r.Outcome)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil
	}
	return r, s.explain(err)
}

// PutReceipt keeps a receipt, and drops the oldest past MaxReceipts.
func (t *Tx) PutReceipt(r Receipt) {
	t.exec("REPLACE INTO receipts (key, request, outcome) VALUES (?,?,?)", r.Key, r.Request, r.Outcome)
	t.exec("DELETE FROM receipts WHERE serial <= last_insert_rowid() - ?", MaxReceipts)
}
