package kernel

import (
	"crypto/sha256"
	"math/rand/v2"
	"time"

	"mmgate/gateway/internal/mtproto"
)

// trial is a fixed handshake of each kind and one batch of secrets.
type trial struct {
	fast, compact *Chunk
	probe         Probe
	handshake     [1000]byte // between the two usual lengths of a hello
}

func newTrial() *trial {
	t := new(trial)
	source := rand.NewChaCha8(sha256.Sum256([]byte("mmgate kernel self-test")))
	_, _ = source.Read(t.handshake[:]) // never fails
	secrets := make([]mtproto.Secret, BatchLen)
	for i := range secrets {
		_, _ = source.Read(secrets[i][:])
	}
	t.fast, t.compact = NewChunk(secrets, Fast), NewChunk(secrets, Compact)
	t.probe.workspace = new(workspace)
	return t
}

func (t *trial) begin(k *kernel, isHello bool) {
	if isHello {
		t.probe.Hello(Set{k, k}, t.handshake[:])
	} else {
		t.probe.Opening(Set{k, k}, t.handshake[:])
	}
}

// answers returns k's output for an opening, and for a hello at each size of a batch and in each layout.
func (t *trial) answers(k *kernel) (all [maxGroups + 2][BatchLen]uint32) {
	answer := func(isHello bool, c *Chunk, n int) [BatchLen]uint32 {
		t.begin(k, isHello)
		*t.probe.workspace = workspace{} // with no earlier answer in it
		t.probe.run(c, 0, n)
		return t.probe.out
	}
	for i := range maxGroups {
		all[i] = answer(true, t.fast, (i+1)*GroupLen)
	}
	all[maxGroups], all[maxGroups+1] = answer(true, t.compact, BatchLen), answer(false, t.fast, BatchLen)
	return all
}

// timeKernels notes in each kernel its best times for one batch. The best of many short runs,
// taken in turns, is not thrown by a busy machine.
func timeKernels(kernels []*kernel) {
	const turns, runs = 4, 4
	t := newTrial()
	improve := func(best *time.Duration, parts int) {
		for range runs {
			began := time.Now()
			t.probe.run(t.fast, 0, BatchLen)
			if took := max(1, time.Since(began)/time.Duration(parts)); *best == 0 || took < *best {
				*best = took
			}
		}
	}
	for range turns {
		for _, k := range kernels {
			t.begin(k, false)
			improve(&k.openingTime, 1)
			t.begin(k, true)
			improve(&k.blockTime, hmacBlocks(len(t.handshake)))
		}
	}
}
