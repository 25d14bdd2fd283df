package users

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"

	"mmgate/gateway/internal/users/store"
)

// Receipt makes a change happen once, however often it is asked for. The store
// keeps it in the transaction of the change. In a fleet the user's record also
// carries its latest few, so that they reach Redis in the same step as the change.
type Receipt struct {
	Key     string            // the caller's idempotency key
	Request [sha256.Size]byte // a hash of what is asked

	// Repeat is set by a change that had been made before. It then succeeds and changes nothing.
	Repeat bool
}

type receiptKey struct{}

// WithReceipt returns a context for one change of a Directory.
func WithReceipt(ctx context.Context, r *Receipt) context.Context {
	return context.WithValue(ctx, receiptKey{}, r)
}

func receiptOf(ctx context.Context) *Receipt {
	r, _ := ctx.Value(receiptKey{}).(*Receipt)
	return r
}

const receiptHashLen = 12

func (r *Receipt) hashes() (key, request []byte) {
	sum := sha256.Sum256([]byte(r.Key))
	return sum[:receiptHashLen], r.Request[:receiptHashLen]
}

// repeat notes that the key was used before, which is an error unless it was for the same request.
func (r *Receipt) repeat(earlier []byte) error {
	if _, request := r.hashes(); !bytes.Equal(request, earlier) {
		return refuse(ErrKeyReused, "this idempotency key was used for another request; send a new key with each change")
	}
	r.Repeat = true
	return nil
}

// checkReceipt returns errNothingToWrite if this host has made the change before.
func (p *plan) checkReceipt() error {
	if p.receipt == nil {
		return nil
	}
	key, _ := p.receipt.hashes()
	kept, err := p.table.store.Receipt(key)
	if err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	if kept == nil {
		return nil
	}
	if err := p.receipt.repeat(kept.Request); err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(kept.Outcome), &p.counts); err != nil {
		return &Error{Kind: ErrStore, cause: err}
	}
	return errNothingToWrite
}

func (p *plan) keepReceipt(tx *store.Tx) {
	if p.receipt != nil {
		key, request := p.receipt.hashes()
		outcome, _ := json.Marshal(p.counts) // numbers always encode
		tx.PutReceipt(store.Receipt{Key: key, Request: request, Outcome: string(outcome)})
	}
}

// rowReceipt is a receipt in a record of the fleet. The JSON names are the fleet's format.
type rowReceipt struct {
	Key     []byte `json:"key"`
	Request []byte `json:"request"`
	Reset   int64  `json:"reset,omitzero"` // Unix microsecond, if the change started the quota afresh
}

const (
	receiptsField  = "receipts"
	maxRowReceipts = 4
)

// rowReceipts returns those in the fleet's record of the name, which may be a tombstone.
func (p *plan) rowReceipts(name string) (receipts []rowReceipt) {
	if a := p.table.known(name); a != nil && a.layers[store.Shared] != nil {
		a.layers[store.Shared].Field(receiptsField, &receipts)
	}
	return receipts
}

// madeInFleet returns the receipt of this change to the user if the fleet has it
// already, from another edge or from an attempt that Redis did not confirm.
func (p *plan) madeInFleet(name string) (*rowReceipt, error) {
	if p.receipt == nil {
		return nil, nil
	}
	key, _ := p.receipt.hashes()
	for _, r := range p.rowReceipts(name) {
		if bytes.Equal(r.Key, key) {
			return &r, p.receipt.repeat(r.Request)
		}
	}
	return nil, nil
}

// signRows adds the receipt to the plan's records for the fleet.
func (p *plan) signRows() {
	if p.receipt == nil {
		return
	}
	key, request := p.receipt.hashes()
	resets := make(map[string]int64, len(p.quotas))
	for _, q := range p.quotas {
		resets[q.User.Name] = q.Since
	}
	for i := range p.rows {
		if row := &p.rows[i]; row.Layer == store.Shared {
			all := append(p.rowReceipts(row.Name), rowReceipt{key, request, resets[row.Name]})
			row.SetField(receiptsField, all[max(len(all)-maxRowReceipts, 0):])
		}
	}
}
