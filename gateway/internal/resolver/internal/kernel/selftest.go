package kernel

import (
	"crypto/sha256"
	"math/rand/v2"
	"time"

	"mmgate/gateway/internal/mtproto"
)

// trial is a fixed handshake of each kind and one group of secrets.
type trial struct {
	chunk     Chunk
	probe     Probe
	handshake [1000]byte // between the two usual lengths of a hello
}

func newTrial() *trial {
	t := new(trial)
	source := rand.NewChaCha8(sha256.Sum256([]byte("mmgate kernel self-test")))
	_, _ = source.Read(t.handshake[:]) // never fails
	for lane := range GroupLen {
		var secret mtproto.Secret
		_, _ = source.Read(secret[:])
		t.chunk.Set(lane, secret)
	}
	return t
}

// start returns k's output for the group, and leaves the probe ready to run again.
func (t *trial) start(k *kernel, isHello bool) lanes {
	if isHello {
		t.probe.Hello(Set{k, k}, t.handshake[:])
	} else {
		t.probe.Opening(Set{k, k}, t.handshake[:])
	}
	t.probe.workspace = new(workspace) // with no other kernel's answer in it
	t.probe.run(&t.chunk, 0, GroupLen)
	return t.probe.out
}

// passesSelfTest reports whether k gives the standard library's answer in every lane.
// A kernel that missed a secret would turn a customer away with no other symptom.
func (k *kernel) passesSelfTest() bool {
	t := newTrial()
	return t.start(k, false) == t.start(portable, false) && t.start(k, true) == t.start(portable, true)
}

// timeKernels returns each kernel's best time for one group. The best of many short runs,
// taken in turns, is not thrown by a busy machine.
func timeKernels(kernels []*kernel, isHello bool) map[*kernel]time.Duration {
	const turns, runs = 4, 8
	t := newTrial()
	times := make(map[*kernel]time.Duration)
	for range turns {
		for _, k := range kernels {
			t.start(k, isHello)
			for range runs {
				began := time.Now()
				t.probe.run(&t.chunk, 0, GroupLen)
				if took := time.Since(began); times[k] == 0 || took < times[k] {
					times[k] = took
				}
			}
		}
	}
	return times
}
