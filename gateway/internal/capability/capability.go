// Package capability finds a user by a value that is an HMAC under their secret.
package capability

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"iter"
	"slices"
	"sync"

	"mmgate/gateway/internal/mtproto"
)

// Hint is the first four bytes of a capability.
type Hint [4]byte

func (h Hint) halves() (start, end uint16) {
	return binary.BigEndian.Uint16(h[:]), binary.BigEndian.Uint16(h[2:])
}

// Index keeps only a hint beside each secret, in 18 bytes. The caller computes the rest when a hint fits.
// Any goroutine may call its methods.
type Index struct {
	appendHints func([]Hint, mtproto.Secret) []Hint

	mu      sync.RWMutex
	buckets map[uint16][]entry // by the first half of the hint
}

type entry struct {
	hintEnd uint16
	secret  mtproto.Secret
}

// NewIndex returns an empty Index. appendHints adds the hint of each capability that a secret has.
func NewIndex(appendHints func([]Hint, mtproto.Secret) []Hint) *Index {
	return &Index{appendHints: appendHints, buckets: map[uint16][]entry{}}
}

// Load implements users.SecretFeed, as do Set and Remove.
func (x *Index) Load(all iter.Seq2[mtproto.Secret, string]) {
	filling := make([][]entry, 1<<16)
	var hints []Hint
	for secret := range all {
		hints = x.appendHints(hints[:0], secret)
		for _, hint := range hints {
			start, end := hint.halves()
			filling[start] = append(filling[start], entry{end, secret})
		}
	}
	buckets := map[uint16][]entry{}
	for start, bucket := range filling {
		if bucket != nil {
			buckets[uint16(start)], filling[start] = slices.Clone(bucket), nil // without the spare room
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.buckets = buckets
}

// Set adds a secret, unless it is there.
func (x *Index) Set(secret mtproto.Secret, _ string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, hint := range x.appendHints(nil, secret) {
		start, end := hint.halves()
		if e := (entry{end, secret}); !slices.Contains(x.buckets[start], e) {
			x.buckets[start] = append(x.buckets[start], e)
		}
	}
}

// Remove forgets a secret.
func (x *Index) Remove(secret mtproto.Secret) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, hint := range x.appendHints(nil, secret) {
		start, _ := hint.halves()
		x.buckets[start] = slices.DeleteFunc(x.buckets[start], func(e entry) bool { return e.secret == secret })
	}
}

// Search returns the secret that has the hint and that fits accepts.
func (x *Index) Search(hint Hint, fits func(mtproto.Secret) bool) (mtproto.Secret, bool) {
	start, end := hint.halves()
	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, e := range x.buckets[start] {
		if e.hintEnd == end && fits(e.secret) {
			return e.secret, true
		}
	}
	return mtproto.Secret{}, false
}

var innerPad, outerPad = bytes.Repeat([]byte{0x36}, sha256.BlockSize), bytes.Repeat([]byte{0x5c}, sha256.BlockSize)

// Sign is HMAC-SHA256 for a key of up to one block. crypto/hmac allocates for each key, and a start has millions.
func Sign(key, message []byte) [sha256.Size]byte {
	var room [4 * sha256.BlockSize]byte
	hash := func(pad, text []byte) [sha256.Size]byte {
		block := append(room[:0], pad...)
		subtle.XORBytes(block, key, pad)
		return sha256.Sum256(append(block, text...))
	}
	inner := hash(innerPad, message)
	return hash(outerPad, inner[:])
}
