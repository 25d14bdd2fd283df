package resolver

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"testing"
	"time"

	"mmgate/gateway/internal/mtproto"
)

const perDomain = 60

func domainOf(user int) string { return fmt.Sprintf("n%d.example.org", user/perDomain) }

func withDomains(users int) iter.Seq2[mtproto.Secret, string] {
	return func(yield func(mtproto.Secret, string) bool) {
		var domain string
		for i := range users {
			if i%perDomain == 0 {
				domain = domainOf(i)
			}
			if !yield(secret(i), domain) {
				return
			}
		}
	}
}

// ask searches as the gateway does, within the budget.
func ask(r *Resolver, h Handshake) Result {
	s, loop, answer := r.NewSearcher(), new(testLoop), make(chan Result, 1)
	quick := s.Try(h)
	if quick.Verdict != NeedsScan {
		return quick
	}
	s.Submit(loop, h, false, func(res Result) { answer <- res })
	loop.drain()
	res := <-answer
	res.Tried += quick.Tried
	return res
}

func spendBudget(r *Resolver) { r.budget.take(placeUnknown, time.Hour, time.Now()) }

func TestAHellosNamePicksTheUsersToTry(t *testing.T) {
	const users = 20_000 // more domains than a page holds
	r := newResolver(t, Options{}, 0)
	r.Load(withDomains(users))
	s := r.NewSearcher()
	for user := 0; user < users; user += 97 {
		res := s.Try(namedHello(secret(user), domainOf(user), inPrefix(user)))
		wantFound(t, res, secret(user))
		if wantTried(t, res, perDomain); !res.ByDomain {
			t.Fatal("it was not found by its domain")
		}
	}
	wantFound(t, s.Try(namedHello(secret(61), "N1.Example.ORG.", home)), secret(61))
}

func TestUnderAnotherNameAUserWithADomainIsTriedOnlyWithinTheBudget(t *testing.T) {
	const user, plain, ofLargeDomain = 2999, 5099, 6999
	r := newResolver(t, Options{}, 0)
	r.Load(withDomains(3000))
	for i := 5000; i <= plain; i++ {
		r.Set(secret(i), "")
	}
	for i := ofLargeDomain - 2*smallDomain; i <= ofLargeDomain; i++ {
		r.Set(secret(i), "large.example.org")
	}
	others := []Handshake{
		namedHello(secret(user), "example.org", home), namedHello(secret(user), "", home),
		handshake(Hello, secret(user), home), handshake(Opening, secret(user), home),
		namedHello(secret(user), domainOf(0), home),
	}
	for _, h := range others {
		wantFound(t, ask(r, h), secret(user))
	}

	spendBudget(r)
	for _, h := range others[3:] { // for the rest, the decoy may happen to be the user's table
		wantVerdict(t, ask(r, h), Stranger)
		wantFound(t, r.Find(t.Context(), h), secret(user))
	}
	if got := r.Stats().Skipped; got != 2 {
		t.Errorf("%d scans were skipped, want 2", got)
	}
	wantFound(t, ask(r, namedHello(secret(ofLargeDomain), "large.example.org", home)), secret(ofLargeDomain))
	for _, name := range []string{"example.org", domainOf(0), "large.example.org"} {
		wantFound(t, ask(r, namedHello(secret(plain), name, home)), secret(plain))
	}
	r.Remember(home, secret(user))
	for _, h := range others {
		h.From = nextDoor
		wantFound(t, ask(r, h), secret(user))
	}
}

func TestAStrangerCostsTheSameUnderANameInUseAndAnyOther(t *testing.T) {
	r := newResolver(t, Options{}, 0)
	r.Load(withDomains(50 * perDomain))
	for _, budget := range []string{"full", "spent"} {
		inUse := ask(r, namedHello(secret(-1), domainOf(0), inPrefix(1)))
		if other := ask(r, namedHello(secret(-1), "www.example.org", inPrefix(2))); other != inUse || other.Verdict != Stranger {
			t.Errorf("with the budget %s: %+v under a name in use, and %+v under another", budget, inUse, other)
		}
		spendBudget(r)
	}
}

func TestTheBudgetHoldsAFloodToItsShareAndKeepsAReserve(t *testing.T) {
	const cost, lasts = 200 * time.Millisecond, 100 * time.Second
	for _, prefixes := range []int{1, 100_000} {
		now := time.Unix(0, 0)
		b := newBudget(2, now)
		var spent time.Duration
		for i := range int(lasts / time.Millisecond) {
			if now = now.Add(time.Millisecond); b.take(place(i%prefixes+1), cost, now) {
				spent += cost
			}
		}
		if share := 2 * lasts * 5 / 100; spent < share || spent > share+budgetBurst+cost {
			t.Errorf("a flood from %d prefixes took %v, want about %v", prefixes, spent, share)
		}
		if prefixes == 1 && !b.take(2, cost, now) {
			t.Error("a flood from one prefix left nothing for another")
		}
	}
}

func TestDomainsFollowEveryChange(t *testing.T) {
	const users = 400
	r, random := newResolver(t, Options{}, 0), rand.New(rand.NewPCG(3, 4))
	model := map[int]string{}
	for step := range 6000 {
		i := random.IntN(users)
		if random.IntN(3) == 0 {
			r.Remove(secret(i))
			delete(model, i)
		} else {
			model[i] = []string{"", "shared.example.org", domainOf(perDomain * random.IntN(600))}[min(2, random.IntN(8))]
			r.Set(secret(i), model[i])
		}
		if step%1000 != 999 {
			continue
		}
		if got := r.Stats().Secrets; got != len(model) {
			t.Fatalf("%d secrets, want %d", got, len(model))
		}
		for i := range users {
			domain, present := model[i]
			if r.secrets.has(secret(i)) != present {
				t.Fatalf("step %d: user %d should be present: %v", step, i, present)
			}
			if !present {
				continue
			}
			res := r.Find(t.Context(), namedHello(secret(i), domain, home))
			if wantFound(t, res, secret(i)); res.ByDomain != (domain != "") {
				t.Fatalf("step %d: user %d with domain %q: %+v", step, i, domain, res)
			}
		}
	}
}

func TestMemoryOfUsersWithDomains(t *testing.T) {
	const users, bytesPerUser = 200_000, 40
	r := newResolver(t, Options{}, 0)
	before := heapInUse()
	r.Load(withDomains(users))
	if each := (heapInUse() - before) / users; each > bytesPerUser {
		t.Errorf("%d bytes a user, want at most %d", each, bytesPerUser)
	}
}
