package tagged

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/ctr"
	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/middle"
	"mmgate/gateway/internal/telegram/rpc"
)

const patience = 60 * time.Second

var le = binary.LittleEndian

// A rig is a carrier on two loops. The test plays both clients and servers, over
// socket pairs, and decides what the Finder says.
type rig struct {
	*Carrier
	t     testing.TB
	tcp   bool // in place of unix sockets, whose edges ignore a low-water mark
	route atomic.Pointer[middle.Route]
}

func newRig(t testing.TB) *rig { return newRigOf(t, 2) }

func newRigOf(t testing.TB, count int) *rig {
	loops := make([]*relay.Loop, count)
	for i := range loops {
		l, err := relay.NewLoop(relay.Options{Index: i})
		check(t, err)
		go l.Run()
		t.Cleanup(l.Stop)
		loops[i] = l
	}
	r := &rig{Carrier: New(loops), t: t}
	r.Finder = r
	r.route.Store(new(middle.Route))
	return r
}

func (r *rig) Find(int) middle.Route { return *r.route.Load() }

func (r *rig) Inherit(l *middle.Link, retired bool) {
	l.Ended = func(error, int) {}
	if !retired {
		r.route.Store(&middle.Route{DC: l.DC, Slots: 1 << l.Slot})
	}
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func (r *rig) eventually(what string, ok func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !ok(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (r *rig) pair() (fd int, peer *os.File) {
	fds := r.connected()
	peer = os.NewFile(uintptr(fds[1]), "peer")
	check(r.t, peer.SetDeadline(time.Now().Add(patience)))
	r.t.Cleanup(func() { peer.Close() })
	return fds[0], peer
}

func (r *rig) connected() (fds [2]int) {
	if !r.tcp {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		check(r.t, err)
		return fds
	}
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(r.t, err)
	defer ln.Close()
	near, err := net.DialTCP("tcp", nil, ln.Addr().(*net.TCPAddr))
	check(r.t, err)
	far, err := ln.AcceptTCP()
	check(r.t, err)
	for i, conn := range []*net.TCPConn{near, far} {
		fds[i], err = telegram.Detach(conn)
		check(r.t, err)
	}
	return fds
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

// A server is the far end of a link.
type server struct {
	*os.File
	t       testing.TB
	link    *middle.Link
	ended   chan error
	crypto  middle.Crypto
	writer  rpc.Writer
	seq     uint32 // of the next frame to come
	in, out []byte
}

func newCrypto() middle.Crypto {
	return middle.Crypto{Send: cbc.NewEncrypter([32]byte{}, [16]byte{}), Receive: cbc.NewDecrypter([32]byte{}, [16]byte{})}
}

// server opens a link, and makes it the one that clients are sent to.
func (r *rig) server(slot int) *server {
	s := &server{t: r.t, crypto: newCrypto(), ended: make(chan error, 1), in: make([]byte, 1<<20)}
	s.link = &middle.Link{Crypto: newCrypto(), DC: 2, Slot: slot, Ended: func(err error, _ int) { s.ended <- err }}
	s.link.FD, s.File = r.pair()
	r.Adopt(s.link)
	r.route.Store(&middle.Route{DC: 2, Slots: 1 << slot})
	return s
}

// recv returns the next payload. Our frames all start on a block boundary.
func (s *server) recv() []byte {
	s.fill(s.in[:cbc.BlockLen])
	n := int(le.Uint32(s.in))
	s.fill(s.in[cbc.BlockLen : (n+cbc.BlockLen-1)&^(cbc.BlockLen-1)])
	if rpc.CRC32.Update(0, s.in[:n-4]) != le.Uint32(s.in[n-4:]) {
		s.t.Fatal("wrong checksum")
	}
	if got := le.Uint32(s.in[4:]); got != s.seq {
		s.t.Fatalf("got frame %d, want %d", got, s.seq)
	}
	s.seq++
	return s.in[8 : n-4]
}

func (s *server) fill(b []byte) {
	_, err := io.ReadFull(s.File, b)
	check(s.t, err)
	s.crypto.Receive.Decrypt(b)
}

// request returns the conn and packet of the next frame, which must be a Request.
func (s *server) request() (conn uint64, packet []byte) {
	p := s.recv()
	if rpc.Type(le.Uint32(p)) != rpc.Request {
		s.t.Fatalf("got %x, want a request", p)
	}
	return le.Uint64(p[8:]), p[rpc.RequestHead-8:]
}

func answer(conn uint64, packet []byte) []byte {
	return append(le.AppendUint64(le.AppendUint64(nil, uint64(rpc.Answer)), conn), packet...)
}

func (s *server) send(payload []byte) {
	s.out = s.writer.Append(s.out[:0], payload)
	s.crypto.Send.Encrypt(s.out)
	_, err := s.Write(s.out)
	check(s.t, err)
}

// A user is the far end of a client's connection, with intermediate framing, and its Owner.
type user struct {
	*os.File
	t        testing.TB
	client   *Client
	up, down ctr.Stream
	buf      []byte
	placed   atomic.Int32
	done     chan reason.Reason
	direct   chan struct{}
	home     *relay.Loop
	fd       int
	meter    relay.BillingMeter // for the process that it moves to
	refused  bool               // by that process
}

func (u *user) Placed()                { u.placed.Add(1) }
func (u *user) Done(why reason.Reason) { u.done <- why }

func (u *user) Direct() {
	u.home.Close(u.fd)
	close(u.direct)
}

// user brings a client to loop 0.
func (r *rig) user(change ...func(*Plan)) *user {
	u := &user{t: r.t, done: make(chan reason.Reason, 1), direct: make(chan struct{}), home: r.shards[0].loop}
	u.fd, u.File = r.pair()
	plan := Plan{
		FD: u.fd, Session: mtproto.Session{DC: 2, Framing: mtproto.Intermediate}, Owner: u,
		Remote: netip.MustParseAddrPort("192.0.2.1:1"), Local: netip.MustParseAddrPort("192.0.2.2:2"),
	}
	for _, f := range change {
		f(&plan)
	}
	var err error
	u.home.Do(func() {
		if err = u.home.Watch(u.fd, nil); err == nil {
			u.client = r.Carry(u.home, &plan)
		}
	})
	check(r.t, err)
	return u
}

// frame returns a packet as it goes on the wire, good until the next call.
func (u *user) frame(packet []byte) []byte {
	u.buf = append(le.AppendUint32(u.buf[:0], uint32(len(packet))), packet...)
	u.up.XOR(u.buf, u.buf)
	return u.buf
}

func (u *user) write(b []byte) {
	_, err := u.Write(b)
	check(u.t, err)
}

func (u *user) send(packet []byte) { u.write(u.frame(packet)) }

// expect reads one packet, which must be want.
func (u *user) expect(want []byte) {
	u.buf = append(append(u.buf[:0], 0, 0, 0, 0), want...)
	_, err := io.ReadFull(u.File, u.buf)
	check(u.t, err)
	if u.down.XOR(u.buf, u.buf); int(le.Uint32(u.buf)) != len(want) || string(u.buf[4:]) != string(want) {
		u.t.Fatalf("a packet of %d bytes came back changed", len(want))
	}
}

// greet sends a first packet, and returns the client's conn.
func (u *user) greet(s *server) uint64 {
	u.send(noise(64))
	conn, _ := s.request()
	return conn
}

func (u *user) wantDone(want reason.Reason) {
	u.t.Helper()
	if got := receive(u.t, u.done); got != want {
		u.t.Fatalf("the client ended with %v, want %v", got, want)
	}
}

func receive[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return v
}
