package fake

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"mmgate/test/internal/lab"
)

func TestAClosedServerRefusesThoughItsSocketHasACopy(t *testing.T) {
	host := lab.NewHost(t)
	ln := host.Listen("127.0.0.1:8080")
	held, err := ln.(*net.TCPListener).File()
	lab.Check(t, err)
	defer held.Close()
	Serve(t, ln, func(net.Conn) {}).Close()
	if _, err := host.TryDial("tcp", "", "127.0.0.1:8080"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a dial gave %v, want a refusal", err)
	}
}
