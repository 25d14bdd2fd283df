package mask

import (
	"crypto/rand"
	"encoding/binary"
	"math/bits"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
)

// Replier answers users' hellos. Each loop has its own, since it is not safe for concurrent use.
type Replier struct {
	keys  keySource
	noise ctr.Stream
	share [mtproto.MLKEMShareLen]byte
}

// NewReplier takes a few milliseconds.
func NewReplier() *Replier {
	r := new(Replier)
	r.keys.seed()
	var key [32]byte
	_, _ = rand.Read(key[:]) // never fails
	r.noise = ctr.New(key, [16]byte{})
	return r
}

// Append appends the signed answer to hello, in the site's shape: at most mtproto.MaxReplyLen bytes.
func (r *Replier) Append(dst []byte, site *Site, hello mtproto.ClientHello, secret mtproto.Secret) []byte {
	shape := site.Shape(hello.Offer())
	return mtproto.AppendReply(dst, hello, secret, shape, r.keyShare(shape.Group))
}

// keyShare returns a fresh share, valid until the next call.
func (r *Replier) keyShare(group mtproto.Group) []byte {
	share := r.share[len(r.share)-group.ShareLen():]
	if group == mtproto.MLKEM {
		r.fillCiphertext((*[ciphertextLen]byte)(share))
	}
	copy(share[len(share)-mtproto.X25519ShareLen:], r.keys.next()[:])
	return share
}

// An ML-KEM-768 ciphertext (FIPS 203) is 768 numbers below q rounded to 10 bits, then 256 rounded to 4.
// Rounding makes some values a third likelier than others, so plain random bytes would stand out.
const (
	mlkemQ        = 3329
	wideQuads     = 768 / 4
	narrowQuads   = 256 / 4
	ciphertextLen = wideQuads*5 + narrowQuads*2
)

// The tables are longer than q so that an index of 12 bits needs no bounds check.
var roundedWide, roundedNarrow = roundingTable(10), roundingTable(4)

func roundingTable(width int) (table [1 << 12]uint16) {
	for x := range mlkemQ {
		table[x] = uint16((x<<width + mlkemQ/2) / mlkemQ % (1 << width))
	}
	return table
}

func (r *Replier) fillCiphertext(out *[ciphertextLen]byte) {
	var random [(wideQuads + narrowQuads) * 8]byte
	r.noise.XOR(random[:], random[:])
	for i := range wideQuads {
		a, b, c, d := drawFour(binary.LittleEndian.Uint64(random[i*8:]))
		packed := uint64(roundedWide[a]) | uint64(roundedWide[b])<<10 | uint64(roundedWide[c])<<20 | uint64(roundedWide[d])<<30
		binary.LittleEndian.PutUint64(out[i*5:], packed) // the next write covers the three spare bytes
	}
	for i := range narrowQuads {
		a, b, c, d := drawFour(binary.LittleEndian.Uint64(random[(wideQuads+i)*8:]))
		packed := roundedNarrow[a] | roundedNarrow[b]<<4 | roundedNarrow[c]<<8 | roundedNarrow[d]<<12
		binary.LittleEndian.PutUint16(out[wideQuads*5+i*2:], packed)
	}
}

// drawFour reads random as a fraction, and returns its first four digits in base q.
func drawFour(random uint64) (a, b, c, d uint64) {
	const mask = 1<<12 - 1
	a, random = bits.Mul64(random, mlkemQ)
	b, random = bits.Mul64(random, mlkemQ)
	c, random = bits.Mul64(random, mlkemQ)
	d, _ = bits.Mul64(random, mlkemQ)
	return a & mask, b & mask, c & mask, d & mask
}
