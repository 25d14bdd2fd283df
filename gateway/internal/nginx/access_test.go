package nginx

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"mmgate/gateway/internal/limit"
)

// firstMatch is how nginx judges an address.
func firstMatch(rules []accessRule, ip netip.Addr) bool {
	for _, r := range rules {
		if r.prefix.Contains(ip) {
			return r.allow
		}
	}
	return true
}

func TestAccessListsJudgeAsOrderedRulesDo(t *testing.T) {
	const bits = 4 // prefixes this short make rules overlap often
	var addrs []netip.Addr
	for i := range byte(1 << bits) {
		addrs = append(addrs, netip.AddrFrom4([4]byte{i << bits, 0, 0, 1}), netip.AddrFrom16([16]byte{i << bits, 1}))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		rules := make([]accessRule, random.IntN(10))
		for i := range rules {
			prefix := netip.PrefixFrom(addrs[random.IntN(len(addrs))], random.IntN(bits+1))
			rules[i] = accessRule{prefix.Masked(), random.IntN(2) == 0}
		}
		allow, deny := accessLists(rules)
		admitted := limit.Allowed(allow, deny)
		for _, ip := range addrs {
			if got, want := admitted.Contains(ip), firstMatch(rules, ip); got != want {
				t.Fatalf("rules %v became allow %v, deny %v: %v admitted %v, want %v", rules, allow, deny, ip, got, want)
			}
		}
	}
}
