// Package kernel tries many secrets against one handshake, with the fastest instructions that the CPU has.
//
// The kernels save work in four ways:
//
//   - For an obfuscated2 opening, the first 8 rounds of SHA-256 are the same for all secrets, and only
//     the keystream block with the tag is encrypted.
//   - For a FakeTLS hello, the message schedule is computed once for all secrets, and the HMAC key blocks
//     can be hashed ahead of the scan.
//   - Each round of SHA-256 waits for the one before, so the rounds of several vectors are interleaved.
//   - A kernel yields one 32-bit word for each secret. The ordinary handshake code confirms its hits.
//
// The assembly is generated from _asm by make generate. Seeded tests compare every lane with the standard
// library, for each kernel that the CPU has and for arm64 under qemu. BenchmarkKernels times them.
package kernel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A kernel computes one word for each of the first n secrets of a batch, into Probe.out: for an opening
// the keystream over the tag (little-endian), for a hello the start of the HMAC (big-endian).
// Kernels of one name are variants, which differ in how many secrets' rounds they interleave.
type kernel struct {
	name      string
	needs     string // the CPU features, for an error message
	missing   bool   // this CPU lacks some of them
	opening   func(p *Probe, secrets [][4]lanes, n int)
	midstates func(p *Probe, secrets [][4]lanes, n int) // into Probe.mids
	hello     func(p *Probe, mids []midstates, n int)

	// What a batch takes on this CPU, for an opening and for each block of a hello. See timeKernels.
	openingTime, blockTime time.Duration
}

// Set is the kernel to use for each kind of handshake.
type Set struct{ opening, hello *kernel }

// String returns the kernel's name, or "opening's/hello's" when they differ.
func (s Set) String() string {
	if s.opening == s.hello {
		return s.opening.name
	}
	return s.opening.name + "/" + s.hello.name
}

// usable holds the fastest variant of each sound kernel. Speed is measured, not ranked, since the
// order differs between CPUs with the same instructions.
var usable = sync.OnceValue(func() (best []*kernel) {
	variants := sound(native)
	timeKernels(variants)
	for _, k := range variants {
		if last := len(best) - 1; last < 0 || best[last].name != k.name {
			best = append(best, k)
		} else if k.blockTime < best[last].blockTime {
			best[last] = k
		}
	}
	return best
})

// sound returns the kernels that this CPU has the instructions for and that pass the self-test, and the portable one.
func sound(known []*kernel) []*kernel {
	t := newTrial()
	want := t.answers(portable)
	// A kernel that missed a secret would turn a customer away with no other symptom.
	passed := slices.DeleteFunc(slices.Clone(known), func(k *kernel) bool { return k.missing || t.answers(k) != want })
	return append(passed, portable)
}

func fastest() Set {
	return Set{
		opening: slices.MinFunc(usable(), func(a, b *kernel) int { return cmp.Compare(a.openingTime, b.openingTime) }),
		hello:   slices.MinFunc(usable(), func(a, b *kernel) int { return cmp.Compare(a.blockTime, b.blockTime) }),
	}
}

// Names lists the kernels that can run on this CPU.
func Names() []string { return namesOf(usable()) }

func namesOf(kernels []*kernel) (names []string) {
	for _, k := range kernels {
		names = append(names, k.name)
	}
	return names
}

// Choose returns the named kernel, or for "" and "auto" the fastest for each kind of handshake.
func Choose(name string) (Set, error) {
	if name == "" || name == "auto" {
		return fastest(), nil
	}
	return choose(name, native, usable())
}

func choose(name string, known, usable []*kernel) (Set, error) {
	named := func(k *kernel) bool { return k.name == name }
	if i := slices.IndexFunc(usable, named); i >= 0 {
		return Set{usable[i], usable[i]}, nil
	}
	problem := "is unknown"
	if i := slices.IndexFunc(known, named); i >= 0 && known[i].missing {
		problem = "needs a CPU with " + known[i].needs
	} else if i >= 0 {
		problem = "gave a wrong answer in its self-test"
	}
	return Set{}, fmt.Errorf("scan kernel %q %s: use auto, or one of %s", name, problem, strings.Join(namesOf(usable), ", "))
}
