package sockets

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestAnIdleTimeoutResetsBothSides(t *testing.T) {
	client, backend := newRelay(t, `idle_timeout = "3s"`).open()
	write(t, backend, []byte("half an ans"))
	wantReset(t, client)
	wantReset(t, backend)
}

func TestAKilledGatewayResetsEveryConnection(t *testing.T) {
	eachWay(t, "", func(t *testing.T, r *relay, f flow) {
		transfer(t, f, 100_000)
		newClient, newBackend := r.open()
		r.backend.Nft(`table inet nosyn { chain in { type filter hook input priority 0; tcp flags == syn drop; }; }`)
		waiting := r.Client.Dial(front)
		r.WaitMetric(3, "mmgate_listener_connections")
		r.Kill()
		for _, conn := range []net.Conn{f.to, f.from, newClient, newBackend, waiting} {
			wantReset(t, conn)
		}
	})
}

func TestAClientThatNoBackendTakesIsReset(t *testing.T) {
	r := newRelay(t, "")
	r.listener.Close()
	conn, err := r.Client.TryDial("tcp", "", front) // the reset can overtake the dial's own check
	if err == nil {
		defer conn.Close()
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("error %v, want a reset", err)
	}
}

func TestAResetEndsAUserWhoseWorkerDoesNotAccept(t *testing.T) {
	t.Parallel()
	b, worker := testbed.New(t), lab.NewHost(t)
	lab.Link(b.Edge, worker, "10.0.9.0/24")
	worker.Vanish()
	pool := testbed.Pool("workers", "source = \"gateway\"\nhealth = \"off\"\nconnect_timeout = \"10m\"", backendAddr)
	b.Run(testbed.Config{To: "workers", Tables: pool, Users: testbed.Secrets("alice")}.String())
	conn := b.Client.Dial(front)
	write(t, conn, mt.NewOpening(mt.Options{Secret: mt.Secret("alice")}).Flight)
	conns := func() int { return b.User("alice").Conns }
	lab.EventuallyEqual(t, "alice's connections", 1, conns)
	reset(t, conn)
	lab.EventuallyEqual(t, "alice's connections", 0, conns)
}

func TestAHelloThatWasResetCostsNoScanAndAHalfClosedOneIsAnswered(t *testing.T) {
	t.Parallel()
	const users, hellos = 2000, 50
	names := make([]string, users)
	for i := range names {
		names[i] = fmt.Sprint("user", i)
	}
	b := testbed.New(t).WithTelegram()
	b.Run(testbed.Config{Users: testbed.Secrets(names...)}.String())
	hello := func(user int) *net.TCPConn {
		conn := b.Client.Dial(front)
		write(t, conn, mt.NewOpening(mt.Options{Secret: mt.Secret(names[user])}).Flight)
		return conn
	}
	var halfClosed *net.TCPConn
	whilePaused(b, func() {
		for user := range hellos {
			reset(t, hello(user))
		}
		halfClosed = hello(users - 1)
		lab.Check(t, halfClosed.CloseWrite())
	})
	answer, err := io.ReadAll(halfClosed)
	if len(answer) == 0 || answer[0] != 0x16 {
		t.Errorf("the half-closed client got %d bytes and error %v, want a ServerHello", len(answer), err)
	}
	b.WaitMetric(hellos+1, "mmgate_listener_accepted_total")
	b.WaitMetric(0, "mmgate_connections")
	if scans := b.Metric("mmgate_scans_total"); scans != 1 {
		t.Errorf("%v scans, want 1", scans)
	}
}
