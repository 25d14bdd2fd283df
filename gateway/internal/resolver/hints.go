package resolver

import (
	"encoding/binary"
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mmgate/gateway/internal/mtproto"
)

// place is where a client was seen: an address (for IPv6 its /64, within which phones move) or a
// prefix (/24 or /48). All but the /64 are tagged in the top 16 bits with values from ff00::/8,
// where no client can be. Snapshots store places, so the encoding is part of their format.
type place uint64

const (
	placeAddr4   place = 0xff01 << 48
	placePrefix4 place = 0xff02 << 48
	placePrefix6 place = 0xff03 << 48
	placeUnknown place = 0xff04 << 48
	placeOfDay   place = 0xff05 << 48 // no place: see the snapshot's format
)

func placesOf(addr netip.Addr) (exact, prefix place) {
	b := addr.As16()
	switch {
	case !addr.IsValid():
		return placeUnknown, placeUnknown
	case addr.Is4() || addr.Is4In6():
		ip := place(binary.BigEndian.Uint32(b[12:]))
		return placeAddr4 | ip, placePrefix4 | ip>>8
	default:
		ip := place(binary.BigEndian.Uint64(b[:]))
		return ip, placePrefix6 | ip>>16
	}
}

// overflow returns the nth of the places that take the hints for which a busy prefix has no room.
func (p place) overflow(n int) place { return p | place(1<<5+n)<<50 }

const (
	bucketLen      = 16 // hints in a bucket
	maxPerPlace    = 8  // so that one place cannot take a whole bucket
	maxPerSecret   = 2  // past this, a secret new to a full bucket displaces its own oldest hint
	overflowPlaces = 32 // a carrier's NAT puts hundreds of users behind one prefix
)

// day counts days since 1970-01-01 UTC.
type day uint16

// hintDays is how long a hint that is not used is kept, since it holds a customer's address.
const hintDays = 30

func today() day { return day(time.Now().Unix() / (24 * 60 * 60)) }

type hint struct {
	place  place
	secret mtproto.Secret
}

// bucket is a small LRU list, newest first.
type bucket struct {
	mu    sync.Mutex
	len   int
	hints [bucketLen]hint
	days  [bucketLen]day // when each was last used
}

// hintTable maps places to the secrets last accepted there. It holds secrets, not positions in
// the table, so a hint outlives any change of users; whoever uses one checks that it is still a user's.
type hintTable struct {
	seed    maphash.Seed
	buckets []bucket
	held    atomic.Int64
}

// resized returns a table with room for about size hints and t's contents. t may be nil.
func (t *hintTable) resized(size int) *hintTable {
	n := max(1, size/bucketLen)
	if t != nil && len(t.buckets) == n {
		return t
	}
	next := &hintTable{seed: maphash.MakeSeed(), buckets: make([]bucket, n)}
	clear(next.buckets) // take the page faults now, not on a loop
	if t != nil {
		for h, used := range t.all {
			next.putOn(h, used)
		}
	}
	return next
}

func (t *hintTable) bucket(p place) *bucket {
	return &t.buckets[(maphash.Comparable(t.seed, p)>>32)*uint64(len(t.buckets))>>32]
}

func (t *hintTable) remember(from netip.Addr, secret mtproto.Secret) {
	exact, prefix := placesOf(from)
	now := today()
	t.putOn(hint{exact, secret}, now)
	if old, used := t.putOn(hint{prefix, secret}, now); old.place == prefix && old.secret != secret {
		t.putOn(hint{prefix.overflow(int(maphash.Comparable(t.seed, old.secret) % overflowPlaces)), old.secret}, used)
	}
}

func (t *hintTable) put(h hint) { t.putOn(h, today()) }

// putOn makes h the newest hint of its bucket, and returns the hint that it displaced, if any.
func (t *hintTable) putOn(h hint, used day) (displaced hint, lastUsed day) {
	b := t.bucket(h.place)
	b.mu.Lock()
	defer b.mu.Unlock()
	at := b.victim(h)
	if at == b.len {
		b.len++
		t.held.Add(1)
	}
	displaced, lastUsed = b.hints[at], b.days[at]
	copy(b.hints[1:], b.hints[:at])
	copy(b.days[1:], b.days[:at])
	b.hints[0], b.days[0] = h, used
	return displaced, lastUsed
}

// expire drops the hints that have gone unused for hintDays. One that a wrong clock
// has dated in the future counts from now.
func (t *hintTable) expire(now day) {
	for i := range t.buckets {
		b := &t.buckets[i]
		b.mu.Lock()
		kept := 0
		for j, used := range b.days[:b.len] {
			if used = min(used, now); now-used < hintDays {
				b.hints[kept], b.days[kept] = b.hints[j], used
				kept++
			}
		}
		clear(b.hints[kept:b.len])
		t.held.Add(int64(kept - b.len))
		b.len = kept
		b.mu.Unlock()
	}
}

// victim returns the position to give up for h, which is b.len while there is room.
func (b *bucket) victim(h hint) int {
	var ofPlace, ofSecret, oldestOfSecret int
	for i := range b.hints[:b.len] {
		old := &b.hints[i]
		switch {
		case *old == h:
			return i
		case old.place == h.place:
			if ofPlace++; ofPlace == maxPerPlace {
				return i
			}
		case old.secret == h.secret:
			ofSecret, oldestOfSecret = ofSecret+1, i
		}
	}
	if b.len == bucketLen && ofSecret >= maxPerSecret {
		return oldestOfSecret
	}
	return min(b.len, bucketLen-1)
}

// appendAt appends the secrets seen at p, newest first.
func (t *hintTable) appendAt(dst []mtproto.Secret, p place) []mtproto.Secret {
	b := t.bucket(p)
	b.mu.Lock()
	for i := range b.hints[:b.len] {
		if b.hints[i].place == p {
			dst = append(dst, b.hints[i].secret)
		}
	}
	b.mu.Unlock()
	return dst
}

// all yields every hint with its day, each bucket's oldest first, so that putting them in order keeps their age.
func (t *hintTable) all(yield func(hint, day) bool) {
	for i := range t.buckets {
		b := &t.buckets[i]
		b.mu.Lock()
		hints, days, n := b.hints, b.days, b.len
		b.mu.Unlock()
		for j, h := range slices.Backward(hints[:n]) {
			if !yield(h, days[j]) {
				return
			}
		}
	}
}

// recentSecrets is the last few secrets accepted from anywhere. It serves a secret that many people
// share. All loops meet here, so none waits: who finds it locked goes without.
type recentSecrets struct {
	mu      sync.Mutex
	len     int
	secrets [4]mtproto.Secret // newest first
}

func (r *recentSecrets) add(secret mtproto.Secret) {
	if !r.mu.TryLock() {
		return
	}
	at := slices.Index(r.secrets[:r.len], secret)
	if at < 0 {
		r.len = min(r.len+1, len(r.secrets))
		at = r.len - 1
	}
	copy(r.secrets[1:], r.secrets[:at])
	r.secrets[0] = secret
	r.mu.Unlock()
}

func (r *recentSecrets) appendTo(dst []mtproto.Secret) []mtproto.Secret {
	if r.mu.TryLock() {
		dst = append(dst, r.secrets[:r.len]...)
		r.mu.Unlock()
	}
	return dst
}
