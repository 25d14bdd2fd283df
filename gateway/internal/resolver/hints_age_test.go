package resolver

import (
	"bytes"
	"encoding/binary"
	"testing"

	"mmgate/gateway/internal/mtproto"
)

func TestHintsAreForgottenAfter30DaysAlsoAcrossSnapshots(t *testing.T) {
	t.Parallel()
	secret := mtproto.Secret{1}
	start := func() (*Resolver, *hintTable) {
		r, err := New(Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(r.Close)
		r.Load(withoutDomains([]mtproto.Secret{secret}))
		return r, r.settings.Load().hints
	}
	const stale, aging, fresh, ahead = placeAddr4 | 0xc0000201, placeAddr4 | 0xc0000202, placeAddr4 | 0xc0000203, placeAddr4 | 0xc0000204
	now := today()
	r, hints := start()
	for p, used := range map[place]day{stale: now - hintDays, aging: now - 20, fresh: now - 25, ahead: now + 365} {
		hints.putOn(hint{p, secret}, used)
	}
	hints.put(hint{fresh, secret})
	var snapshot bytes.Buffer
	if _, err := r.WriteTo(&snapshot); err != nil {
		t.Fatal(err)
	}
	if bytes.Contains(snapshot.Bytes(), binary.BigEndian.AppendUint64(nil, uint64(stale))) || len(hints.appendAt(nil, stale)) > 0 {
		t.Error("an address is kept after 30 days")
	}

	r, hints = start()
	if _, err := r.ReadFrom(&snapshot); err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct {
		days day
		held int64
	}{{5, 3}, {15, 2}, {hintDays + 1, 0}} {
		if hints.expire(now + step.days); hints.held.Load() != step.held {
			t.Errorf("%d days on, %d hints are held, want %d", step.days, hints.held.Load(), step.held)
		}
	}
}
