package ctr

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
)

func standard(key [32]byte, iv [16]byte) cipher.Stream {
	block, _ := aes.NewCipher(key[:])
	return cipher.NewCTR(block, iv[:])
}

// check passes pieces of the given lengths through every kernel: in place, to another slice, or skipped.
func check(t *testing.T, key [32]byte, iv [16]byte, lengths []int) {
	t.Helper()
	for k := range supported + 1 {
		s, oracle := New(key, iv), standard(key, iv)
		for i, n := range lengths {
			src, want := make([]byte, n), make([]byte, n)
			_, _ = rand.NewChaCha8(key).Read(src)
			oracle.XORKeyStream(want, src)
			dst := src
			switch i % 5 {
			case 1, 3:
				dst = make([]byte, n)
			case 4:
				s.Skip(n)
				continue
			}
			if s.xor(k, dst, src); !bytes.Equal(dst, want) {
				t.Fatalf("kernel %d, IV %x: piece %d of %v differs", k, iv, i, lengths)
			}
		}
	}
}

func TestAgreesWithTheStandardLibrary(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for i := range 500 {
		var key [32]byte
		var iv [16]byte
		_, _ = source.Read(key[:])
		_, _ = source.Read(iv[:])
		// A client chooses the IV, so the counter may carry out of 32, 64 or all 128 bits.
		if ones := []int{0, 4, 8, 16}[i%4]; ones > 0 {
			copy(iv[blockLen-ones:], bytes.Repeat([]byte{0xff}, ones-1))
		}
		lengths := make([]int, 8)
		for j := range lengths {
			lengths[j] = random.IntN(1 << random.IntN(13))
		}
		check(t, key, iv, lengths)
	}
	check(t, [32]byte{2}, [16]byte{}, []int{200_000, 3, 65_536})
}

func TestEveryLengthAtEveryOffsetNearACarry(t *testing.T) {
	for offset := range blockLen + 1 {
		for n := range 300 {
			var iv [16]byte
			binary.BigEndian.PutUint64(iv[8:], -uint64((n*7+offset)%21))
			check(t, [32]byte{3}, iv, []int{offset, n})
		}
	}
}

// The data lies against pages that cannot be touched.
func TestStaysInsideItsSlices(t *testing.T) {
	page := unix.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 3*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	usable := memory[page : 2*page]
	if err := unix.Mprotect(usable, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	for k := range supported + 1 {
		for n := 1; n < 1600; n++ {
			there, back := New([32]byte{4}, [16]byte{}), New([32]byte{4}, [16]byte{})
			there.xor(k, usable[:n], usable[page-n:])
			back.xor(k, usable[page-n:], usable[:n])
			if clear(usable[:n]); !bytes.Equal(usable, make([]byte, page)) {
				t.Fatalf("kernel %d, %d bytes: other bytes changed", k, n)
			}
		}
	}
}

func TestNoAllocs(t *testing.T) {
	for k := portable + 1; k <= supported; k++ {
		allocs := testing.AllocsPerRun(100, func() {
			var b [1000]byte
			s := New([32]byte{5}, [16]byte{})
			s.Skip(3)
			s.xor(k, b[:], b[:])
		})
		if allocs != 0 {
			t.Errorf("kernel %d allocates %v times", k, allocs)
		}
	}
}

func FuzzXOR(f *testing.F) {
	f.Add([]byte("key"), uint64(1<<64-1), uint64(1<<64-9), uint16(5), uint16(700))
	f.Fuzz(func(t *testing.T, seed []byte, hi, lo uint64, first, second uint16) {
		var key [32]byte
		copy(key[:], seed)
		iv := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, hi), lo)
		check(t, key, [16]byte(iv), []int{int(first), int(second)})
	})
}

// BenchmarkXOR counts our key schedule on every call, and the standard library's not at all.
func BenchmarkXOR(b *testing.B) {
	for _, n := range []int{200, 1400, 16 << 10} {
		data := make([]byte, n)
		b.Run(fmt.Sprintf("%d/standard", n), func(b *testing.B) {
			stream := standard([32]byte{}, [16]byte{})
			for b.SetBytes(int64(n)); b.Loop(); {
				stream.XORKeyStream(data, data)
			}
		})
		for k := range supported + 1 {
			b.Run(fmt.Sprintf("%d/kernel%d", n, k), func(b *testing.B) {
				var s Stream
				for b.SetBytes(int64(n)); b.Loop(); {
					s.xor(k, data, data)
				}
			})
		}
	}
}
