package balancer_test

import (
	"fmt"
	"net/netip"
	"time"

	"mmgate/balancer"
)

// The first client finds a backend dead and moves on to the next. Later clients skip the dead one.
func Example() {
	dead := balancer.Target{Addr: netip.MustParseAddrPort("10.0.0.1:80")}
	alive := balancer.Target{Addr: netip.MustParseAddrPort("10.0.0.2:80")}
	var pool balancer.Pool
	pool.Set(balancer.RoundRobin, []balancer.Settings{
		{Target: dead, MaxFails: 1, FailTimeout: time.Hour},
		{Target: alive, MaxFails: 1, FailTimeout: time.Hour},
	})

	serve := func(client string) {
		r := balancer.Request{Client: netip.MustParseAddr(client)}
		for b := pool.Pick(&r); b != nil; b = pool.Pick(&r) {
			if b.Target() == dead { // a real caller dials b.Target() here
				fmt.Println(client, "cannot reach", b.Target())
				b.Failed()
				b.Release()
				continue
			}
			b.Succeeded()
			fmt.Println(client, "is served by", b.Target())
			b.Release() // when the connection ends
			return
		}
	}
	serve("192.0.2.1")
	serve("192.0.2.2")
	// Output:
	// 192.0.2.1 cannot reach 10.0.0.1:80
	// 192.0.2.1 is served by 10.0.0.2:80
	// 192.0.2.2 is served by 10.0.0.2:80
}
