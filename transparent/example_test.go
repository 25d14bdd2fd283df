package transparent_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"

	"mmgate/transparent"
)

// The backend sees the client's address as its peer. This client is on loopback, so the example
// runs anywhere. Any other needs CAP_NET_ADMIN, and the routing of package netsetup for the replies.
func Example() {
	backend, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	defer backend.Close()

	dialer := transparent.Dialer{From: netip.MustParseAddrPort("127.0.0.7:0")}
	conn, err := dialer.DialContext(context.Background(), backend.Addr().(*net.TCPAddr).AddrPort())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	accepted, err := backend.Accept()
	if err != nil {
		log.Fatal(err)
	}
	defer accepted.Close()
	fmt.Println("the backend's peer is", accepted.RemoteAddr().(*net.TCPAddr).IP)
	// Output: the backend's peer is 127.0.0.7
}
