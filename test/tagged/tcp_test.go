package tagged

import (
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// An urgentConn, once armed, puts a TCP urgent byte in the middle of each write. Corked, all of it
// arrives in one segment, so no later epoll event makes up for a read that stops short.
type urgentConn struct {
	*net.TCPConn
	armed bool
}

func (c *urgentConn) Write(b []byte) (int, error) {
	raw, err := c.SyscallConn()
	if !c.armed || err != nil {
		return c.TCPConn.Write(b)
	}
	_ = raw.Control(func(fd uintptr) { // a failure shows as a missing answer
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1)
		_, _ = unix.Write(int(fd), b[:len(b)/2])
		_ = unix.Send(int(fd), []byte{'!'}, unix.MSG_OOB)
		_, _ = unix.Write(int(fd), b[len(b)/2:])
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 0)
	})
	return len(b), nil
}

func TestAnUrgentByteIsLeftOut(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	conn := &urgentConn{TCPConn: w.Client.Dial(edge4)}
	c := w.connectOver(conn, mt.Options{})
	conn.armed = true
	for range 20 {
		lab.Check(t, c.Echo(1000))
	}
	w.middle.Visit(c.LocalAddr())
}

func TestAClientThatVanishesWithBytesOnTheWayIsEnded(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.listen = `keepalive = "1s"`
	w.startTagged("links = 1")
	c := w.viaMiddle(mt.Options{})
	w.Client.Nft(`table inet gone { chain in { type filter hook input priority 0; tcp sport 443 drop; }; }`) // not Vanish: the middle proxy is on this host too
	lab.Check(t, c.visit.Send(mt.Pattern(100_000)))
	w.WaitRefused(1, "peer_lost")
	lab.EventuallyEqual(t, "the clients that the middle proxy knows", 0, w.middle.Clients)
}

func TestAClientThatStopsReadingIsBilledForWhatLeft(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	c := w.viaMiddle(w.AddUser("bob", ""))
	lab.Check(t, c.AskDownload(8<<20))
	lab.Eventually(t, "all but 1 MiB to wait outside the kernel", func() bool { return w.Metric("mmgate_tagged_held_bytes") > 7<<20 })
	w.Call(http.MethodPatch, "/v1/users/bob", `{"enabled": false}`)
	w.WaitMetric(0, "mmgate_tagged_clients")
	rest, err := io.Copy(io.Discard, c.Conn.Conn)
	if !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("the cut ended with %v, want a reset", err)
	}
	const billedAhead = 32 << 10
	received := testbed.WireBytes(c.Conn) + rest
	if billed := w.User("bob").Total; billed < received || billed > received+billedAhead {
		t.Errorf("%d bytes are billed for %d", billed, received)
	}
}

// A clean end would make a transfer that was cut look whole.
func TestAKilledGatewayResetsItsClients(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	moved := w.viaMiddle(mt.Options{})
	w.upgrade()
	up, down, leaving := w.viaMiddle(mt.Options{}), w.viaMiddle(mt.Options{}), w.viaMiddle(mt.Options{})
	lab.Check(t, errors.Join(up.Upload(100_000), down.Download(100_000), leaving.Download(100_000), leaving.visit.Close()))
	if _, err := io.Copy(io.Discard, leaving.Conn.Conn); err != nil {
		t.Errorf("a client that the server closed saw %v, want a clean end", err)
	}
	arrived := w.viaMiddle(mt.Options{})
	w.Kill()
	for name, c := range map[string]client{"just arrived": arrived, "moved": moved, "uploaded": up, "downloaded": down} {
		c.SetDeadline(time.Now().Add(lab.Patience))
		if _, err := io.Copy(io.Discard, c.Conn.Conn); !errors.Is(err, unix.ECONNRESET) {
			t.Errorf("a client that had %s saw %v, want a reset", name, err)
		}
	}
}
