package users

import (
	"context"
	"iter"

	"mmgate/gateway/internal/users/compact"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/store"
)

// Thresholds say which users are near the end of their quota or their time.
type Thresholds struct {
	UsedPercent            int64
	ExpiresFrom, ExpiresTo int64 // Unix seconds
}

// UsedShare reports whether used is at least that percentage of the quota.
func UsedShare(used, quota, percent int64) bool {
	return used >= quota/100*percent+quota%100*percent/100 // in this order nothing overflows
}

func (t Thresholds) reached(expires, quota, used int64, limited bool) bool {
	return expires >= t.ExpiresFrom && expires <= t.ExpiresTo || limited && UsedShare(used, quota, t.UsedPercent)
}

// Near yields, in no order, the users who have reached a threshold. It unpacks few others, and holds no lock for long.
func (d *Directory) Near(t Thresholds) iter.Seq[View] {
	return func(yield func(View) bool) {
		now := d.now()
		mayBe := func(r compact.Record) bool {
			expires, limit, mostUsed := r.Limits()
			quota, limited := limit.Get()
			return t.reached(expires, quota, mostUsed, limited)
		}
		for a := range d.table.accounts.peekAll(mayBe) {
			if u := a.User(); u == nil || u.Quota.IsZero() && !t.reached(u.Expires, 0, 0, false) {
				continue
			}
			v, ok := viewOf(&a.Account, now)
			quota, limited := v.Quota.Get()
			if ok && t.reached(v.Expires, quota, v.Used, limited) && !yield(v) {
				return
			}
		}
	}
}

// WidelyUsed yields the users whose secret has come from at least so many networks in the last day, with that count.
func (d *Directory) WidelyUsed(ctx context.Context, networks int) (iter.Seq2[View, int], error) {
	now := d.now()
	counts, err := presence.WidelyUsed(ctx, d.store, networks, now)
	if err != nil {
		return nil, &Error{Kind: ErrStore, cause: err}
	}
	return func(yield func(View, int) bool) {
		if len(counts) == 0 {
			return
		}
		var packed store.User
		listed := func(r compact.Record) bool {
			packed.Secret = r.Secret()
			return counts[presence.SecretTag(&packed)] > 0
		}
		for a := range d.table.accounts.peekAll(listed) {
			u := a.User()
			if u == nil || counts[presence.SecretTag(u)] == 0 {
				continue
			}
			if v, ok := viewOf(&a.Account, now); ok && !yield(v, counts[presence.SecretTag(u)]) {
				return
			}
		}
	}, nil
}

// CaughtUp takes in all of the fleet's changes so far, and reports whether it could. It is true of a host that runs alone.
func (d *Directory) CaughtUp(ctx context.Context) bool {
	d.editor.changing.Lock()
	fleet := d.editor.fleet
	d.editor.changing.Unlock()
	if fleet == nil {
		return true
	}
	_, err := fleet.CatchUp(ctx)
	return err == nil
}
