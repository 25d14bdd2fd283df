package kernel

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mmgate/gateway/internal/mtproto"
)

// seeded is a repeatable source of test data.
type seeded struct{ *rand.ChaCha8 }

func newSeeded() seeded { return seeded{rand.NewChaCha8([32]byte{7})} }

func (s seeded) bytes(n int) []byte {
	b := make([]byte, n)
	_, _ = s.Read(b)
	return b
}

func (s seeded) chunk(layout Layout) *Chunk {
	secrets := make([]mtproto.Secret, ChunkLen)
	for i := range secrets {
		secrets[i] = mtproto.Secret(s.bytes(secretLen))
	}
	return NewChunk(secrets, layout)
}

// plainKeystream and plainSignature are the oracles: the protocol as it is written down, on the standard library.
func plainKeystream(opening []byte, secret mtproto.Secret) []byte {
	key := sha256.Sum256(slices.Concat(opening[8:40], secret[:]))
	block, _ := aes.NewCipher(key[:])
	stream := make([]byte, 64)
	cipher.NewCTR(block, opening[40:56]).XORKeyStream(stream, stream)
	return stream
}

func plainSignature(hello []byte, secret mtproto.Secret) []byte {
	mac := hmac.New(sha256.New, secret[:])
	mac.Write(slices.Concat(hello[:11], make([]byte, 32), hello[43:]))
	return mac.Sum(nil)
}

// eachKernel runs test on every kernel that the CPU has the instructions for, whatever its self-test said.
func eachKernel(t *testing.T, test func(t *testing.T, set Set)) {
	for _, k := range append(slices.Clone(native), portable) {
		if k.missing {
			t.Logf("%s needs %s", k.name, k.needs)
			continue
		}
		t.Run(k.name, func(t *testing.T) { test(t, Set{k, k}) })
	}
}

// wantLanes checks one batch, whose place and size vary with round.
func wantLanes(t *testing.T, p *Probe, c *Chunk, round int, oracle func(mtproto.Secret) uint32) {
	t.Helper()
	group, n := round%(len(c.secrets)-maxGroups+1), (round%maxGroups+1)*GroupLen
	p.run(c, group, n)
	for lane, got := range p.out[:n] {
		if want := oracle(c.Secret(group*GroupLen + lane)); got != want {
			t.Fatalf("group %d, lane %d, hello of %d bytes: %08x, want %08x", group, lane, len(p.hello), got, want)
		}
	}
}

func TestEveryLaneOfAnOpeningAgreesWithTheStandardLibrary(t *testing.T) {
	eachKernel(t, func(t *testing.T, set Set) {
		source, p := newSeeded(), new(Probe)
		c := source.chunk(Fast)
		for i := range 200 {
			opening := source.bytes(64)
			for at := 56 - i%17; at < 56; at++ { // the counter carries into each of its bytes, and wraps
				opening[at] = 0xff
			}
			p.Opening(set, opening)
			wantLanes(t, p, c, i, func(secret mtproto.Secret) uint32 {
				return binary.LittleEndian.Uint32(plainKeystream(opening, secret)[56:])
			})
		}
	})
}

func TestEveryLaneOfAHelloAgreesWithTheStandardLibrary(t *testing.T) {
	eachKernel(t, func(t *testing.T, set Set) {
		source, p := newSeeded(), new(Probe)
		chunks := []*Chunk{source.chunk(Fast), source.chunk(Compact)}
		for _, sizes := range [][2]int{{1780, 1860}, {43, 200}, {500, 530}, {4080, mtproto.MaxHelloLen}} {
			for size := sizes[0]; size <= sizes[1]; size++ {
				hello := source.bytes(size)
				p.Hello(set, hello)
				wantLanes(t, p, chunks[size%2], size, func(secret mtproto.Secret) uint32 {
					return binary.BigEndian.Uint32(plainSignature(hello, secret))
				})
			}
		}
	})
}

// madeWith returns two probes: of an opening with the given tag byte for DC -203, and of a hello.
func madeWith(set Set, source seeded, secret mtproto.Secret, tag byte) (ofOpening, ofHello *Probe) {
	opening, hello := source.bytes(64), source.bytes(100)
	stream := plainKeystream(opening, secret)
	for i, b := range []byte{tag, tag, tag, tag, 0x35, 0xff} {
		opening[56+i] = b ^ stream[56+i]
	}
	copy(hello[11:39], plainSignature(hello, secret))
	ofOpening, ofHello = new(Probe), new(Probe)
	ofOpening.Opening(set, opening)
	ofHello.Hello(set, hello)
	return ofOpening, ofHello
}

func TestNextFindsASecretOnlyInsideItsRange(t *testing.T) {
	edges := []int{0, 1, 3, 4, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, ChunkLen - 1, ChunkLen}
	eachKernel(t, func(t *testing.T, set Set) {
		source := newSeeded()
		c := source.chunk(Fast)
		for i, owner := range edges[:len(edges)-1] {
			ofOpening, ofHello := madeWith(set, source, c.Secret(owner), []byte{0xef, 0xee, 0xdd}[i%3])
			for _, from := range []int{0, owner, owner + 1} {
				for _, to := range edges {
					want, wantDC := -1, int16(0)
					if from <= owner && owner < to {
						want, wantDC = owner, -203
					}
					inOpening, dc := ofOpening.Next(c, from, to)
					if inHello, _ := ofHello.Next(c, from, to); inOpening != want || dc != wantDC || inHello != want {
						t.Fatalf("secret %d in [%d:%d]: opening at %d with DC %d, hello at %d", owner, from, to, inOpening, dc, inHello)
					}
				}
			}
		}
	})
}

func TestANearMissDoesNotFit(t *testing.T) {
	eachKernel(t, func(t *testing.T, set Set) {
		source := newSeeded()
		c := source.chunk(Fast)
		ofOpening, ofHello := madeWith(set, source, c.Secret(5), 0xcc)
		ofHello.hello[38] ^= 1 // past the word that kernels compare
		for _, p := range []*Probe{ofOpening, ofHello} {
			if at, _ := p.Next(c, 0, ChunkLen); at != -1 {
				t.Errorf("secret %d fits (hello: %v)", at, p.isHello)
			}
		}
	})
}

func TestAScanAllocatesNothing(t *testing.T) {
	eachKernel(t, func(t *testing.T, set Set) {
		source, p := newSeeded(), new(Probe)
		layout := Compact
		if set.hello == portable { // under the race detector, crypto/sha256 allocates for each midstate
			layout = Fast
		}
		c, handshake := source.chunk(layout), source.bytes(517)
		allocations := testing.AllocsPerRun(5, func() {
			if set.opening != portable { // crypto/aes allocates each key schedule
				p.Opening(set, handshake)
				p.Next(c, 0, 2*GroupLen)
			}
			p.Hello(set, handshake)
			p.Next(c, 0, 2*GroupLen)
		})
		if allocations != 0 {
			t.Errorf("%v allocations a scan", allocations)
		}
	})
}

func TestEveryKernelThatTheCPUHasCanBeChosen(t *testing.T) {
	eachKernel(t, func(t *testing.T, want Set) {
		if got, err := Choose(want.String()); err != nil || got.String() != want.String() {
			t.Errorf("chose %+v, error %v", got, err)
		}
	})
	auto, err := Choose("auto")
	if err != nil || !slices.Contains(usable(), auto.opening) || !slices.Contains(usable(), auto.hello) {
		t.Errorf("auto chose %+v, error %v", auto, err)
	}
}

func TestAKernelThatCannotBeUsedIsRefusedWithTheReason(t *testing.T) {
	wrongHello, wrongOpening := *portable, *portable
	wrongHello.name, wrongOpening.name = "wrong-hello", "wrong-opening"
	wrongHello.hello = func(p *Probe, mids []midstates, n int) { portableHello(p, mids, n-1) }
	wrongOpening.opening = func(p *Probe, secrets [][4]lanes, n int) { portableOpening(p, secrets, n-1) }
	known := []*kernel{&wrongHello, &wrongOpening, {name: "exotic", needs: "an abacus", missing: true}}
	for name, want := range map[string]string{
		"wrong-hello":   "gave a wrong answer in its self-test",
		"wrong-opening": "gave a wrong answer in its self-test",
		"exotic":        "needs a CPU with an abacus",
		"turbo":         "is unknown",
	} {
		_, err := choose(name, known, sound(known))
		if err == nil || !strings.HasSuffix(err.Error(), want+": use auto, or one of portable") {
			t.Errorf("%s: error %v, want %q", name, err, want)
		}
	}
}
