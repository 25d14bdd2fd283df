package stream

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// ends starts a gateway, and returns a function that opens a connection through it and gives both its ends.
func (r *rig) ends(listener string) func() (client, backend *net.TCPConn) {
	ln := r.Edge.Listen("127.0.0.1:8000").(*net.TCPListener)
	if r.Process == nil {
		r.start(listener, onePort)
	}
	return func() (client, backend *net.TCPConn) {
		r.T.Helper()
		client = r.Client.Dial(front4)
		ln.SetDeadline(time.Now().Add(lab.Patience))
		backend, err := ln.AcceptTCP()
		lab.Check(r.T, err)
		r.T.Cleanup(func() { backend.Close() })
		backend.SetDeadline(time.Now().Add(lab.Patience))
		return client, backend
	}
}

// eachWay runs test on two connections: from the client's end, and from the backend's.
func eachWay(open func() (client, backend *net.TCPConn), test func(from, to *net.TCPConn)) {
	test(open())
	client, backend := open()
	test(backend, client)
}

// sendAndClose sends data and then the end of the stream, and checks that just that arrives.
func sendAndClose(t *testing.T, from, to *net.TCPConn, data []byte) {
	t.Helper()
	go func() {
		_, _ = from.Write(data) // a failure shows at the other end
		from.CloseWrite()
	}()
	got, err := io.ReadAll(to)
	if err != nil || !bytes.Equal(got, data) {
		t.Fatalf("got %d bytes of %d, error %v", len(got), len(data), err)
	}
}

func TestTheReplyArrivesAfterAHalfClose(t *testing.T) {
	r := newRig(t)
	open := r.ends("")
	for _, size := range []int{0, 5, 3 << 20} {
		eachWay(open, func(from, to *net.TCPConn) {
			sendAndClose(t, from, to, mt.Pattern(size))
			sendAndClose(t, to, from, mt.Pattern(size+1))
		})
	}
	r.WaitMetric(0, "mmgate_connections")
}

func TestAResetTravelsAsAReset(t *testing.T) {
	r := newRig(t)
	eachWay(r.ends(""), func(from, to *net.TCPConn) {
		send(t, from, "hello")
		lab.Check(t, fake.Expect(to, []byte("hello")))
		lab.Check(t, from.SetLinger(0))
		from.Close()
		if _, err := to.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("error %v, want a reset", err)
		}
	})
}

func TestOneIdleTimerServesBothDirections(t *testing.T) {
	const idle = 3 * time.Second
	r := newRig(t)
	open := r.ends(`idle_timeout = "3s"`)
	uploader, sink := open()
	downloader, source := open()
	for began := time.Now(); time.Since(began) < idle*3/2; time.Sleep(20 * time.Millisecond) {
		send(t, uploader, "u")
		send(t, source, "d")
		lab.Check(t, fake.Expect(sink, []byte("u")))
		lab.Check(t, fake.Expect(downloader, []byte("d")))
	}
	for _, conn := range []net.Conn{uploader, sink, downloader, source} {
		testbed.WantEnd(t, conn)
	}
	r.WaitRefused(2, "idle")
}

func TestAReceiverThatStopsHoldsTheSenderBackAndMemoryStaysFlat(t *testing.T) {
	const most = 128 << 20 // far more than the sockets' buffers hold
	r := newRig(t)
	r.Configure(tcpConfig("", onePort))
	r.Binary = lab.Release(t)
	r.Start()
	before, block := r.RSS(), mt.Pattern(1<<20)
	eachWay(r.ends(""), func(from, to *net.TCPConn) {
		sent := 0
		for stalled := false; !stalled; {
			from.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
			n, err := from.Write(block[sent%len(block):])
			if stalled = errors.Is(err, os.ErrDeadlineExceeded); !stalled {
				lab.Check(t, err)
			}
			if sent += n; sent > most {
				t.Fatalf("%d bytes were taken with nobody reading", sent)
			}
		}
		if grown := r.RSS() - before; grown > 32<<20 {
			t.Errorf("the gateway grew by %d bytes", grown)
		}
		for ; sent > 0; sent -= len(block) {
			lab.Check(t, fake.Expect(to, block[:min(sent, len(block))]))
		}
	})
}

func TestClientsPastTheDescriptorLimitAreRefusedAndOldClientsGoOn(t *testing.T) {
	for name, limits := range map[string]string{"default limit": "", "limit set too high": "\n[limits]\nconnections = 10000"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			fake.NewBanner(t, r.Edge.Listen("127.0.0.1:8000"))
			r.Configure("loops = 2\n" + tcpConfig("", onePort+limits))
			r.Wrap = []string{"prlimit", "--nofile=200"}
			r.Start()
			_, old := r.hold("")
			var conns []net.Conn
			for range 150 {
				if conn, err := r.Client.TryDial("tcp", "", front4); err == nil {
					conns = append(conns, conn)
				}
			}
			r.WaitLog("descriptor limit")
			lab.Check(t, fake.RoundTrip(old, mt.Pattern(1<<20)))
			for _, conn := range conns {
				conn.Close()
			}
			lab.Eventually(t, "recovery", func() bool { return r.served("", front4) })
			r.waitBackend(0, "failures_total", "127.0.0.1:8000") // the lack was ours
		})
	}
}

func TestWithNoDescriptorLeftNewClientsWaitAndTheLoopRests(t *testing.T) {
	r := newRig(t)
	r.startBanner("")
	_, old := r.hold("")
	var limit unix.Rlimit
	lab.Check(t, unix.Prlimit(r.Pid(), unix.RLIMIT_NOFILE, nil, &limit))
	lab.Check(t, unix.Prlimit(r.Pid(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
	waiting := r.Client.Dial(front4)
	r.WaitLog("failed to accept")
	lab.Eventually(t, "a quiet half second", func() bool {
		before := r.CPU()
		time.Sleep(500 * time.Millisecond)
		return r.CPU()-before < 50*time.Millisecond
	})
	lab.Check(t, fake.RoundTrip(old, mt.Pattern(3<<20))) // with no pipe to be had either
	lab.Check(t, unix.Prlimit(r.Pid(), unix.RLIMIT_NOFILE, &limit, nil))
	want(t, "peer", fake.ReadBanner(t, waiting), waiting.LocalAddr().String())
}

func TestAPortThatCannotBeBorrowedMovesAndTheAddressStays(t *testing.T) {
	r := newRig(t)
	fake.NewBanner(t, r.Edge.Listen("127.0.0.1:8000"))
	r.start(trustClient, onePort)
	peerOf := func(port uint16) netip.AddrPort {
		conn := r.Client.Dial(front4)
		send(t, conn, v1(port))
		peer := netip.MustParseAddrPort(fake.ReadBanner(t, conn))
		want(t, "address", peer.Addr().String(), "203.0.113.7")
		return peer
	}
	want(t, "a free port", peerOf(5000).Port(), 5000)
	want(t, "a port in use moves", peerOf(5000).Port() != 5000, true)
	r.WaitMetric(1, "mmgate_moved_ports_total")
	if low := peerOf(80); low.Port() != 80 { // which it can keep with CAP_NET_BIND_SERVICE
		r.WaitMetric(2, "mmgate_moved_ports_total")
	}
}

func TestATakenPortEndsTheStartAndIsNamed(t *testing.T) {
	r := newRig(t)
	r.Edge.Listen(":443")
	gw := r.Another(r.Edge, tcpConfig("", onePort))
	want(t, "exit status", gw.Launch().Wait(), 1)
	want(t, "the port is named in "+gw.Log(), strings.Contains(gw.Log(), ":443"), true)
}
