package kernel

import (
	"crypto/sha256"
	"encoding/binary"

	"mmgate/gateway/internal/mtproto"
)

// GroupLen is the number of secrets that a kernel tries in one call.
const GroupLen = 16

// ChunkLen is the number of secrets in a Chunk.
const ChunkLen = 256

const secretLen = len(mtproto.Secret{})

// lanes holds the same 32-bit word of each secret in a group, so that one vector load fetches it for all.
type lanes [GroupLen]uint32

// state is a SHA-256 state or digest for each secret in a group.
type state [8]lanes

// midstates are the SHA-256 states after HMAC's two key blocks.
type midstates struct{ inner, outer state }

// Chunk stores secrets word-sliced, at 80 bytes each. It is copied by assignment.
// The two arrays are apart because a scan reads only one of them.
type Chunk struct {
	secrets [ChunkLen / GroupLen][4]lanes
	mids    [ChunkLen / GroupLen]midstates
}

// Set stores secret at position i.
func (c *Chunk) Set(i int, secret mtproto.Secret) {
	group, lane := i/GroupLen, i%GroupLen
	for w := range c.secrets[group] {
		c.secrets[group][w][lane] = binary.BigEndian.Uint32(secret[4*w:])
	}
	c.mids[group].inner.setKeyed(lane, secret, innerPad)
	c.mids[group].outer.setKeyed(lane, secret, outerPad)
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
