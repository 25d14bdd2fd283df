package kernel

import (
	"crypto/sha256"
	"encoding/binary"

	"mmgate/gateway/internal/mtproto"
)

// GroupLen is the number of secrets in one row of lanes.
const GroupLen = 16

// maxGroups is the most groups whose rounds a kernel interleaves.
const maxGroups = 3

// BatchLen is the number of secrets that a kernel tries in one call. Shorter ranges cost more for each secret.
const BatchLen = maxGroups * GroupLen

// ChunkLen is the most secrets in a Chunk.
const ChunkLen = 8 * BatchLen

const secretLen = len(mtproto.Secret{})

// lanes holds the same 32-bit word of each secret in a group, so that one vector load fetches it for all.
type lanes [GroupLen]uint32

// state is a SHA-256 state or digest for each secret in a group.
type state [8]lanes

// midstates are the SHA-256 states after HMAC's two key blocks.
type midstates struct{ inner, outer state }

// Chunk stores secrets word-sliced. It never changes.
type Chunk struct {
	secrets [][4]lanes
	mids    []midstates // nil if compact
}

// Layout says what a Chunk stores.
type Layout bool

// The layouts.
const (
	Fast    Layout = false // 80 bytes a secret
	Compact Layout = true  // 16 bytes a secret; each scan of a hello computes the midstates anew
)

// NewChunk returns a chunk of 1 to ChunkLen secrets.
func NewChunk(secrets []mtproto.Secret, layout Layout) *Chunk {
	c := newChunk(groupsFor(len(secrets)), layout)
	for i, secret := range secrets {
		c.set(i, secret)
	}
	return c
}

func groupsFor(secrets int) int { return (secrets + GroupLen - 1) / GroupLen }

func newChunk(groups int, layout Layout) *Chunk {
	c := &Chunk{secrets: make([][4]lanes, groups)}
	if layout == Fast {
		c.mids = make([]midstates, groups)
	}
	return c
}

// With returns a copy of c that has secret at position i, which may be past c's end.
func (c *Chunk) With(i int, secret mtproto.Secret) *Chunk {
	next := newChunk(max(len(c.secrets), groupsFor(i+1)), c.mids == nil)
	copy(next.secrets, c.secrets)
	copy(next.mids, c.mids)
	next.set(i, secret)
	return next
}

func (c *Chunk) set(i int, secret mtproto.Secret) {
	group, lane := i/GroupLen, i%GroupLen
	for w := range c.secrets[group] {
		c.secrets[group][w][lane] = binary.BigEndian.Uint32(secret[4*w:])
	}
	if c.mids != nil {
		c.mids[group].set(lane, secret)
	}
}

func (m *midstates) set(lane int, secret mtproto.Secret) {
	m.inner.setKeyed(lane, secret, innerPad)
	m.outer.setKeyed(lane, secret, outerPad)
}

// Secret returns the secret at position i.
func (c *Chunk) Secret(i int) mtproto.Secret {
	return secretAt(&c.secrets[i/GroupLen], i%GroupLen)
}

func secretAt(group *[4]lanes, lane int) (secret mtproto.Secret) {
	for w := range group {
		binary.BigEndian.PutUint32(secret[4*w:], group[w][lane])
	}
	return secret
}

// setKeyed stores in one lane the state after hashing HMAC's key block.
func (s *state) setKeyed(lane int, secret mtproto.Secret, pad byte) {
	block := keyBlock(secret, pad)
	h := sha256.New()
	h.Write(block[:])
	var buf [savedLen]byte
	saved, _ := h.(interface{ AppendBinary([]byte) ([]byte, error) }).AppendBinary(buf[:0]) // never fails
	for w := range s {
		s[w][lane] = binary.BigEndian.Uint32(saved[savedStateAt+4*w:])
	}
}

const (
	innerPad = 0x36
	outerPad = 0x5c
)

func keyBlock(secret mtproto.Secret, pad byte) (block [sha256.BlockSize]byte) {
	wide := uint64(pad) * 0x0101010101010101
	copy(block[:], secret[:])
	for i := 0; i < len(block); i += 8 {
		binary.LittleEndian.PutUint64(block[i:], binary.LittleEndian.Uint64(block[i:])^wide)
	}
	return block
}
