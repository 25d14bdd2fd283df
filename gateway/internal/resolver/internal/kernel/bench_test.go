package kernel

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/mtproto"
)

// A plainLoop is the search on the standard library, with its buffers reused. It returns the work for one secret.
type plainLoop func(handshake []byte) func(secret []byte)

func plainHMAC(hello []byte) func([]byte) {
	out := make([]byte, sha256.Size)
	return func(secret []byte) {
		mac := hmac.New(sha256.New, secret)
		mac.Write(hello)
		mac.Sum(out[:0])
	}
}

// plainAES decrypts the opening as proxies do, or if lean computes only the keystream block with the tag.
func plainAES(lean bool) plainLoop {
	return func(opening []byte) func([]byte) {
		input, out := slices.Clone(opening[8:56]), make([]byte, len(opening))
		return func(secret []byte) {
			copy(input[32:], secret)
			key := sha256.Sum256(input)
			block, _ := aes.NewCipher(key[:])
			if lean {
				block.Encrypt(out, opening[40:56])
			} else {
				cipher.NewCTR(block, opening[40:56]).XORKeyStream(out, opening)
			}
		}
	}
}

// threadTime leaves out other work on the machine, and with it most of the collector's work for the plain loop.
func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // never fails
	return time.Duration(now.Nano())
}

// BenchmarkKernels scans 2,688 secrets for a stranger with each variant of each kernel, in turns with the plain
// loop. It reports the median CPU time of each.
func BenchmarkKernels(b *testing.B) {
	source := newSeeded()
	var chunks []*Chunk
	var secrets []mtproto.Secret
	for range 7 {
		chunks = append(chunks, source.chunk(Fast))
		for i := range ChunkLen {
			secrets = append(secrets, chunks[len(chunks)-1].Secret(i))
		}
	}
	perSecret := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2]) / float64(len(secrets))
	}
	p := new(Probe)
	for _, c := range []struct {
		name  string
		size  int
		begin func(Set, []byte)
		plain plainLoop
	}{
		{"obfuscated2", mtproto.HeaderLen, p.Opening, plainAES(false)},
		{"obfuscated2-lean", mtproto.HeaderLen, p.Opening, plainAES(true)},
		{"hello517", 517, p.Hello, plainHMAC},
		{"hello1800", 1800, p.Hello, plainHMAC},
	} {
		handshake := source.bytes(c.size)
		try := c.plain(handshake)
		for _, k := range sound(native) {
			b.Run(c.name+"/"+k.name, func(b *testing.B) {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				var plain, ours []time.Duration
				for b.Loop() {
					start := threadTime()
					for i := range secrets {
						try(secrets[i][:])
					}
					middle := threadTime()
					c.begin(Set{k, k}, handshake)
					for _, chunk := range chunks {
						p.Next(chunk, 0, ChunkLen)
					}
					plain, ours = append(plain, middle-start), append(ours, threadTime()-middle)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(perSecret(ours), "ns/secret")
				b.ReportMetric(perSecret(plain), "plain-ns/secret")
				b.ReportMetric(perSecret(plain)/perSecret(ours), "x-faster")
			})
		}
	}
}
