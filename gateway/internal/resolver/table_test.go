package resolver

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"mmgate/gateway/internal/mtproto"
)

func TestTheTableFollowsEveryChange(t *testing.T) {
	const all = 430 // around the end of a chunk
	r, random := newResolver(t, Options{}, 0), rand.New(rand.NewPCG(1, 2))
	var present [all]bool
	for step := range 600 {
		switch i := random.IntN(all); {
		case step%200 == 0:
			r.Load(withoutDomains(append(secrets(385), secret(0))))
			for i := range present {
				present[i] = i < 385
			}
		case step%2 == 0:
			r.Set(secret(i), "")
			present[i] = true
		default:
			r.Remove(secret(i))
			present[i] = false
		}
		if step%100 != 99 {
			continue
		}
		for i, is := range present {
			if res := r.Find(t.Context(), handshake(kinds[i%2], secret(i), inPrefix(i))); is {
				wantFound(t, res, secret(i))
			} else {
				wantVerdict(t, res, Stranger)
			}
		}
	}
}

func TestARemovedCustomersRetriesCostLittle(t *testing.T) {
	r := newResolver(t, Options{}, 2500)
	r.Remove(secret(2000))
	h := handshake(Hello, secret(2000), home)
	for _, most := range []int{maxRemoved, 1} {
		res := r.Find(t.Context(), h)
		wantVerdict(t, res, Stranger)
		wantTried(t, res, most)
	}
	r.Set(secret(2000), "")
	wantFound(t, r.Find(t.Context(), h), secret(2000))
}

// twins returns two secrets that both fit any opening made with either: about 80,000 secrets hold such a pair.
func twins() (a, b mtproto.Secret) {
	seen := map[[4]byte]int{}
	for i := 0; ; i++ {
		tag := [4]byte(opening(secret(i), 2)[56:])
		if other, ok := seen[tag]; ok {
			return secret(other), secret(i)
		}
		seen[tag] = i
	}
}

func TestOfTwoSecretsThatFitTheOneWithAKnownDCWins(t *testing.T) {
	wrong, right := twins()
	h := Handshake{Kind: Opening, Bytes: opening(right, 2)}
	r := newResolver(t, Options{}, 0)
	r.Load(withoutDomains([]mtproto.Secret{wrong, right}))
	wantFound(t, r.Find(t.Context(), h), right)

	r.Load(withoutDomains([]mtproto.Secret{right, secret(-1)}))
	h.Bytes = opening(right, 777)
	wantFound(t, r.Find(t.Context(), h), right) // an unknown DC alone turns nobody away
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryAndSearchWithAMillionUsers(t *testing.T) {
	const bytesPerUser = 256
	users := 1_000_000
	if race || testing.Short() {
		users = 70_000 // still more than the default hints serve
	}
	r := newResolver(t, Options{}, 0)
	before := heapInUse()
	r.Load(withoutDomains(secrets(users)))
	if each := (heapInUse() - before) / users; each > bytesPerUser {
		t.Errorf("%d bytes a user, want at most %d", each, bytesPerUser)
	}

	res := r.Find(t.Context(), Handshake{Hello, hello(secret(users-1), 1800), home})
	if wantFound(t, res, secret(users-1)); res.Tried != users {
		t.Errorf("tried %d of %d", res.Tried, users)
	}

	for i := range users {
		r.Remember(inPrefix(i), secret(i))
	}
	s, hinted := r.NewSearcher(), 0
	for i := range 1000 { // the oldest
		if res := s.Try(handshake(Opening, secret(i), inPrefix(i))); res.Verdict == Found && res.Tried == 1 {
			hinted++
		}
	}
	if hinted < 950 {
		t.Errorf("%d of 1,000 returning clients took one try", hinted)
	}
}
