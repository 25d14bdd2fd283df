package netsetup_test

import (
	"fmt"
	"log"
	"net/netip"

	"mmgate/netsetup"
)

// A plan can be printed without any capability. Plan.Up or Keeper.Hold installs it.
func Example() {
	backend := netsetup.Backend{Prefix: netip.MustParsePrefix("127.0.0.1/32"), Port: 8080}
	plan, err := netsetup.NewPlan([]netsetup.Backend{backend}, 0)
	if err != nil {
		log.Fatal(err)
	}
	for _, command := range plan.Commands() {
		fmt.Println(command)
	}
	// Output:
	// ip route add local 0.0.0.0/0 dev lo table 28013
	// ip rule add pref 100 from 127.0.0.1/32 ipproto tcp sport 8080 lookup 28013 protocol 110
}
