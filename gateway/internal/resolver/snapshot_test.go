package resolver

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

// snapshotOf returns the hints of a resolver whose first n users each came from a prefix of their own.
func snapshotOf(tb testing.TB, users, n int) []byte {
	r := newResolver(tb, Options{}, users)
	for i := range n {
		r.Remember(inPrefix(i), secret(i))
	}
	var buf bytes.Buffer
	if size, err := r.WriteTo(&buf); err != nil || size != int64(buf.Len()) {
		tb.Fatalf("wrote %d bytes of %d, error %v", size, buf.Len(), err)
	}
	return buf.Bytes()
}

func TestHintsSurviveARestart(t *testing.T) {
	const users = 2500
	snapshot := snapshotOf(t, users, users)
	if first := secret(0); bytes.Contains(snapshot, first[:8]) {
		t.Error("the snapshot holds a secret")
	}

	r := newResolver(t, Options{}, 0)
	kept := secrets(users)[1:]
	slices.Reverse(kept)
	r.Load(withoutDomains(kept))
	src := bytes.NewBuffer(append(snapshot, "what follows"...))
	if _, err := r.ReadFrom(src); err != nil || src.String() != "what follows" {
		t.Fatalf("error %v, with %q left", err, src)
	}
	if got := r.Stats().Hints; got != 2*len(kept) {
		t.Errorf("%d hints for %d users", got, len(kept))
	}
	s := r.NewSearcher()
	for i := 1; i < users; i++ {
		res := s.Try(handshake(Opening, secret(i), inPrefix(i)))
		wantFound(t, res, secret(i))
		wantTried(t, res, 1)
	}
}

func TestADamagedSnapshotChangesNothing(t *testing.T) {
	good := snapshotOf(t, 3, 3)
	r := newResolver(t, Options{}, 3)
	for at := range good {
		flipped := slices.Clone(good)
		flipped[at] ^= 0x10
		for _, bad := range [][]byte{good[:at], flipped} {
			_, err := r.ReadFrom(bytes.NewReader(bad))
			if err == nil || !strings.Contains(err.Error(), "learnt again") || r.Stats().Hints != 0 {
				t.Fatalf("damage at byte %d: %d hints, error %v", at, r.Stats().Hints, err)
			}
		}
	}
}

func FuzzReadFrom(f *testing.F) {
	f.Add(snapshotOf(f, 3, 3))
	f.Add(snapshotOf(f, 0, 0))
	r := newResolver(f, Options{Hints: 64}, 3)
	f.Fuzz(func(t *testing.T, data []byte) {
		before := r.Stats().Hints
		n, err := r.ReadFrom(bytes.NewReader(data))
		if after := r.Stats().Hints; n > int64(len(data)) || err != nil && after != before {
			t.Errorf("read %d bytes of %d, error %v, from %d hints to %d", n, len(data), err, before, after)
		}
	})
}
