package relay

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func startLoop(t *testing.T, opts Options) *Loop {
	l := must(NewLoop(opts))
	go l.Run()
	t.Cleanup(l.Stop)
	return l
}

// tcpPair is a loopback connection: one end for the test, and the other as a bare descriptor.
func tcpPair(t *testing.T) (*net.TCPConn, int) {
	ln := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer ln.Close()
	near := must(net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr)))
	t.Cleanup(func() { near.Close() })
	_ = near.SetDeadline(time.Now().Add(patience))
	far := must(ln.AcceptTCP())
	defer far.Close()
	var fd int
	_ = must(far.SyscallConn()).Control(func(raw uintptr) { fd = must(unix.FcntlInt(raw, unix.F_DUPFD_CLOEXEC, 0)) })
	return near, fd
}

// rig is client <-> pipe <-> server.
type rig struct {
	loop           *Loop
	pipe           Pipe
	client, server *net.TCPConn
	ended          chan Outcome
}

func (r *rig) Ended(how Outcome) { r.ended <- how }

func newRig(t *testing.T, l *Loop, plan Plan) *rig {
	r := &rig{loop: l, ended: make(chan Outcome, 1)}
	r.client, plan.Client.FD = tcpPair(t)
	r.server, plan.Server.FD = tcpPair(t)
	plan.Owner = r
	l.Do(func() {
		if l.Watch(plan.Client.FD, &r.pipe) != nil || l.Watch(plan.Server.FD, &r.pipe) != nil {
			t.Error("cannot watch the sockets")
		}
		r.pipe.Start(l, &plan)
	})
	return r
}

func (r *rig) wantEnd(t *testing.T, want Outcome) {
	t.Helper()
	select {
	case got := <-r.ended:
		if got != want {
			t.Fatalf("the pipe ended with outcome %d, want %d", got, want)
		}
	case <-time.After(patience):
		t.Fatal("the pipe did not end")
	}
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

// pour writes b in pieces of seeded sizes, then shuts the writing side.
func pour(c *net.TCPConn, b []byte) {
	sizes := rand.New(rand.NewPCG(1, uint64(len(b))))
	for len(b) > 0 {
		n := min(len(b), 1+sizes.IntN(1<<sizes.IntN(21)))
		if _, err := c.Write(b[:n]); err != nil {
			return
		}
		b = b[n:]
	}
	_ = c.CloseWrite()
}

func readAll(t *testing.T, c net.Conn) []byte {
	t.Helper()
	b, err := io.ReadAll(c)
	if err != nil {
		t.Fatalf("after %d bytes: %v", len(b), err)
	}
	return b
}

var testFraming = &Framing{Prefix: [3]byte{1, 2, 3}}

func unframe(t *testing.T, b []byte) (bodies []byte) {
	t.Helper()
	for len(b) > 0 {
		n := int(binary.BigEndian.Uint16(b[3:]))
		if !bytes.HasPrefix(b, testFraming.Prefix[:]) || n == 0 || n > 16384 {
			t.Fatalf("bad frame header % x after %d bytes", b[:5], len(bodies))
		}
		bodies, b = append(bodies, b[5:5+n]...), b[5+n:]
	}
	return bodies
}

// counting adds its position to each byte, so that a byte seen twice or never spoils the rest.
type counting struct{ at byte }

func (c *counting) Recode(b []byte) ([]byte, bool) {
	for i := range b {
		b[i] += c.at
		c.at++
	}
	return b, true
}

type codecFunc func([]byte) ([]byte, bool)

func (f codecFunc) Recode(b []byte) ([]byte, bool) { return f(b) }

// allowance is a meter that gives out a fixed number of bytes.
type allowance struct{ left, up, down int }

func (a *allowance) Allow(_ bool, want int) (int, time.Duration) {
	return max(0, min(want, a.left)), time.Millisecond
}

func (a *allowance) Spend(up bool, n int) {
	a.Hold(up, n)
	a.Bill(up, n)
}

func (a *allowance) Hold(_ bool, n int) { a.left -= n }

func (a *allowance) Bill(up bool, n int) {
	if up {
		a.up += n
	} else {
		a.down += n
	}
}

// await polls cond on the loop.
func await(t *testing.T, l *Loop, what string, cond func() bool) {
	t.Helper()
	for start, ok := time.Now(), false; !ok; time.Sleep(time.Millisecond) {
		l.Do(func() { ok = cond() })
		if time.Since(start) > patience {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
