package kernel

import (
	"crypto/aes"
	"crypto/sha256"
	"encoding"
	"encoding/binary"
	"hash"
)

// portable is the kernel for any CPU: the standard library, one secret at a time.
var portable = &kernel{name: "portable", opening: portableOpening, midstates: portableMidstates, hello: portableHello}

// The form in which crypto/sha256 saves a state, which package hash promises to keep readable.
const (
	savedMagic   = "sha\x03"
	savedStateAt = len(savedMagic)
	savedCountAt = savedStateAt + sha256.Size + sha256.BlockSize
	savedLen     = savedCountAt + 8
)

// resumer hashes from stored midstates. It holds what would escape to the heap through the hash's interfaces.
type resumer struct {
	hash  resumableHash
	saved [savedLen]byte
	sum   [sha256.Size]byte
}

type resumableHash interface {
	hash.Hash
	encoding.BinaryUnmarshaler
}

// finish hashes message, starting from one lane's midstate, into s.sum.
func (s *resumer) finish(mid *state, lane int, message []byte) {
	if s.hash == nil {
		s.hash = sha256.New().(resumableHash)
	}
	copy(s.saved[:], savedMagic)
	for w := range mid {
		binary.BigEndian.PutUint32(s.saved[savedStateAt+4*w:], mid[w][lane])
	}
	binary.BigEndian.PutUint64(s.saved[savedCountAt:], sha256.BlockSize)
	if err := s.hash.UnmarshalBinary(s.saved[:]); err != nil {
		panic("kernel: crypto/sha256 refuses its own saved form: " + err.Error())
	}
	s.hash.Write(message)
	s.hash.Sum(s.sum[:0])
}

func portableOpening(p *Probe, secrets [][4]lanes, n int) {
	var input [ivAt - materialAt + secretLen]byte
	salt := input[copy(input[:], p.opening[materialAt:ivAt]):]
	for i := range n {
		secret := secretAt(&secrets[i/GroupLen], i%GroupLen)
		copy(salt, secret[:])
		key := sha256.Sum256(input[:])
		block, _ := aes.NewCipher(key[:]) // fails only for a key of the wrong length
		block.Encrypt(p.resumer.sum[:], p.counters[0][:])
		p.out[i] = binary.LittleEndian.Uint32(p.resumer.sum[tagAt%aes.BlockSize:])
	}
}

func portableMidstates(p *Probe, secrets [][4]lanes, n int) {
	for i := range n {
		p.mids[i/GroupLen].set(i%GroupLen, secretAt(&secrets[i/GroupLen], i%GroupLen))
	}
}

func portableHello(p *Probe, mids []midstates, n int) {
	s := &p.resumer
	for i := range n {
		group, lane := &mids[i/GroupLen], i%GroupLen
		s.finish(&group.inner, lane, p.message)
		s.finish(&group.outer, lane, s.sum[:])
		p.out[i] = binary.BigEndian.Uint32(s.sum[:])
	}
}
