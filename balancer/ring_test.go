package balancer

import (
	"net/netip"
	"testing"
)

func TestANamesAddressesShareItsPlaceOnTheRing(t *testing.T) {
	one, several := new(Pool), new(Pool)
	other := Settings{Target: at("10.0.1.1:80"), Name: "other:80"}
	one.Set(HashIP, []Settings{other, {Target: at("10.0.0.9:80"), Name: "app:80"}})
	several.Set(HashIP, []Settings{other, {Target: at("10.0.0.1:80"), Name: "app:80"}, {Target: at("10.0.0.2:80"), Name: "app:80"}})
	shares := map[Target]int{}
	for i := range 1000 {
		client := netip.AddrFrom4([4]byte{203, 0, byte(i >> 8), byte(i)})
		before, after := one.Pick(&Request{Client: client}), several.Pick(&Request{Client: client})
		want(t, "the name", after.Status().Name, before.Status().Name)
		want(t, "the address at a second visit", several.Pick(&Request{Client: client}), after)
		shares[after.Target()]++
	}
	if a, b := shares[at("10.0.0.1:80")], shares[at("10.0.0.2:80")]; a > 2*b || b > 2*a || a == 0 {
		t.Errorf("the name's addresses got %d and %d clients", a, b)
	}
}
