package webproxy

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"iter"
	"slices"
	"sync"

	"mmgate/gateway/internal/mtproto"
)

// capabilities finds users by the capability in the page's address, which is an HMAC under their
// secret. It keeps only a hint, the first four bytes, beside the secret, and computes the rest when
// a hint fits. A user has two entries of 18 bytes, since the app may hold the secret with dd or without.
type capabilities struct {
	message []byte // that is signed

	mu      sync.RWMutex
	buckets map[uint16][]entry // by the first half of the hint
}

type entry struct {
	hintEnd uint16
	secret  mtproto.Secret
}

func newCapabilities(s *Settings) *capabilities {
	message := "tdesktop-web-proxy-bridge-v1\n" + s.Host
	if s.Path != "" {
		message = "tdesktop-web-proxy-bridge-v2\n" + s.Host + "\n" + s.Path
	}
	return &capabilities{message: []byte(message), buckets: map[uint16][]entry{}}
}

func (c *capabilities) of(secret mtproto.Secret) [2]credential {
	return [2]credential{sign(secret[:], c.message), sign(secret.Padded(), c.message)}
}

func (v *credential) hint() (start, end uint16) {
	return binary.BigEndian.Uint16(v[:]), binary.BigEndian.Uint16(v[2:])
}

// Load implements users.SecretFeed, as do Set and Remove.
func (c *capabilities) Load(all iter.Seq2[mtproto.Secret, string]) {
	filling := make([][]entry, 1<<16)
	for secret := range all {
		for _, v := range c.of(secret) {
			start, end := v.hint()
			filling[start] = append(filling[start], entry{end, secret})
		}
	}
	buckets := map[uint16][]entry{}
	for start, bucket := range filling {
		if bucket != nil {
			buckets[uint16(start)], filling[start] = slices.Clone(bucket), nil // without the spare room
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buckets = buckets
}

func (c *capabilities) Set(secret mtproto.Secret, _ string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.of(secret) {
		start, end := v.hint()
		if e := (entry{end, secret}); !slices.Contains(c.buckets[start], e) {
			c.buckets[start] = append(c.buckets[start], e)
		}
	}
}

func (c *capabilities) Remove(secret mtproto.Secret) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.of(secret) {
		start, _ := v.hint()
		c.buckets[start] = slices.DeleteFunc(c.buckets[start], func(e entry) bool { return e.secret == secret })
	}
}

// search returns the secret that has v's hint and that fits accepts.
func (c *capabilities) search(v *credential, fits func(mtproto.Secret) bool) (mtproto.Secret, bool) {
	start, end := v.hint()
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, e := range c.buckets[start] {
		if e.hintEnd == end && fits(e.secret) {
			return e.secret, true
		}
	}
	return mtproto.Secret{}, false
}

// find returns the secret whose capability is v.
func (c *capabilities) find(v *credential) (mtproto.Secret, bool) {
	return c.search(v, func(secret mtproto.Secret) bool {
		both := c.of(secret)
		return hmac.Equal(both[0][:], v[:]) || hmac.Equal(both[1][:], v[:])
	})
}

var innerPad, outerPad = bytes.Repeat([]byte{0x36}, sha256.BlockSize), bytes.Repeat([]byte{0x5c}, sha256.BlockSize)

// sign is HMAC-SHA256 for a key of up to one block. crypto/hmac allocates for each key, and a start has millions.
func sign(key, message []byte) [sha256.Size]byte {
	var room [4 * sha256.BlockSize]byte
	hash := func(pad, text []byte) [sha256.Size]byte {
		block := append(room[:0], pad...)
		subtle.XORBytes(block, key, pad)
		return sha256.Sum256(append(block, text...))
	}
	inner := hash(innerPad, message)
	return hash(outerPad, inner[:])
}
