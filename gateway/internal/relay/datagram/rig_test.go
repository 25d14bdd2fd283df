package datagram

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/transparent"
)

const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func await(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for start := time.Now(); !ok(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// rig is a listener on two loops, and its own Policy and every flow's Session.
// Its header is "@" and a byte that names the client; "@!" makes it panic.
type rig struct {
	t       *testing.T
	listen  netip.AddrPort
	proxied bool
	route   Route          // but for FD
	first   netip.AddrPort // where flows go; by default, to backend
	spare   netip.AddrPort // where they go after a refusal, if anywhere

	backend peer
	table   *Table
	loops   []*relay.Loop
	sockets []*Socket
	fds     []int

	opened, up, down, lost, unreachable, panics atomic.Int64
	refused, ended                              [reason.Max]atomic.Int64
}

func (r *rig) start(t *testing.T) *rig {
	if os.Getenv("MMGATE_NETNS") == "" {
		t.Skip("needs a namespace of its own: run make test, or go test -exec $PWD/test/netns.sh")
	}
	r.t, r.table = t, NewTable(1000)
	if r.backend.UDPConn == nil {
		r.backend = newPeer(t, "127.0.0.1:0")
	}
	if !r.first.IsValid() {
		r.first = r.backend.addr()
	}
	if r.route.Idle == 0 {
		r.route.Idle = time.Hour
	}
	if r.fds == nil {
		r.fds = must(transparent.ListenConfig{Addr: r.listen, UDP: true}.Listen(2))
		t.Cleanup(func() { unix.Close(r.fds[0]); unix.Close(r.fds[1]) })
	}
	listener := r.table.NewListener()
	listener.SetPolicy(r)
	for i, fd := range r.fds {
		loop := must(relay.NewLoop(relay.Options{Index: i, OnPanic: func(any, []byte) { r.panics.Add(1) }}))
		r.loops, r.sockets = append(r.loops, loop), append(r.sockets, listener.NewSocket(loop, fd))
		must(0, r.sockets[i].StartReading())
		go loop.Run()
	}
	t.Cleanup(r.stop)
	return r
}

func (r *rig) stop() {
	for _, loop := range r.loops {
		loop.Stop()
	}
}

// at returns the listener's port at one of loopback's addresses.
func (r *rig) at(ip string) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(ip), must(transparent.LocalAddr(r.fds[0])).Port())
}

// exchange sends a request, checks what the backend gets, and answers "pong".
// It returns the flow's address as the backend sees it.
func (r *rig) exchange(from peer, to netip.AddrPort, request, arrives string) netip.AddrPort {
	r.t.Helper()
	from.send(to, request)
	flow := r.backend.want(arrives)
	r.backend.send(flow, "pong")
	if source := from.want(string(r.route.Down) + "pong"); source != to {
		r.t.Fatalf("wrote to %v, and the reply is from %v", to, source)
	}
	return flow
}

func (r *rig) Proxied(netip.Addr) bool { return r.proxied }

func (r *rig) Parse(data []byte, _ Path, last Origin) (Origin, int, reason.Reason) {
	switch {
	case bytes.HasPrefix(data, []byte("@!")):
		panic("a bug")
	case len(data) >= 2 && data[0] == '@':
		return Origin{Client: netip.AddrPortFrom(netip.IPv6Loopback(), uint16(data[1])), Form: 1}, 2, reason.None
	case last != Origin{}:
		return last, 0, reason.None
	}
	return Origin{}, 0, reason.BadHeader
}

func (r *rig) routeTo(addr netip.AddrPort) Route {
	route := r.route
	var err error
	if route.FD, _, err = (transparent.Dialer{}).UDP(addr); err != nil {
		r.t.Error(err)
	}
	return route
}

func (r *rig) Open(int, Origin, Path) (Session, Route, reason.Reason) {
	r.opened.Add(1)
	return r, r.routeTo(r.first), reason.None
}

func (r *rig) Unreachable(int, Origin) (Route, bool) {
	defer r.unreachable.Add(1)
	if !r.spare.IsValid() {
		return Route{}, false
	}
	return r.routeTo(r.spare), true
}

func (r *rig) Count(_ int, up bool, size int) {
	if up {
		r.up.Add(int64(size))
	} else {
		r.down.Add(int64(size))
	}
}

func (r *rig) Refused(_ int, _ Path, why reason.Reason) { r.refused[why].Add(1) }
func (r *rig) Lost(_, datagrams int)                    { r.lost.Add(int64(datagrams)) }
func (r *rig) End(_ int, _ Origin, why reason.Reason)   { r.ended[why].Add(1) }

func (r *rig) awaitCount(what string, counter *atomic.Int64, want int64) {
	r.t.Helper()
	await(r.t, what+" are counted", func() bool { return counter.Load() >= want })
	if got := counter.Load(); got != want {
		r.t.Fatalf("%d %s, want %d", got, what, want)
	}
}

// peer is a client, a balancer or a backend.
type peer struct {
	*net.UDPConn
	t *testing.T
}

func newPeer(t *testing.T, addr string) peer {
	conn := must(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(addr))))
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(patience))
	return peer{conn, t}
}

func (p peer) addr() netip.AddrPort { return netip.MustParseAddrPort(p.LocalAddr().String()) }

func (p peer) send(to netip.AddrPort, text string) { must(p.WriteToUDPAddrPort([]byte(text), to)) }

func (p peer) read() (string, netip.AddrPort) {
	p.t.Helper()
	buffer := make([]byte, 1<<16)
	n, from, err := p.ReadFromUDPAddrPort(buffer)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(buffer[:n]), from
}

func (p peer) want(text string) netip.AddrPort {
	p.t.Helper()
	got, from := p.read()
	if got != text {
		p.t.Fatalf("got %.40q (%d bytes), want %.40q (%d bytes)", got, len(got), text, len(text))
	}
	return from
}
