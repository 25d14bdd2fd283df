package middle

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/gateway/internal/telegram/cbc"
	"mmgate/gateway/internal/telegram/rpc"
)

var testSecret = strings.Repeat("secret\x00\xff", 16)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// behaviour say how a server takes a handshake.
type behaviour struct {
	secret  string
	skew    time.Duration
	sees    netip.Addr // the client's address, as if behind a NAT
	hangsUp bool       // on the nonce
	silent  bool
	says    string // in place of its nonce
}

// A server answers handshakes on loopback, and then keeps the connection open.
type server struct {
	addr      netip.AddrPort
	behaviour atomic.Pointer[behaviour]
}

func newServer(t *testing.T, m behaviour) *server {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { ln.Close() })
	s := &server{addr: ln.Addr().(*net.TCPAddr).AddrPort()}
	s.behaviour.Store(&m)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go s.serve(conn, s.behaviour.Load())
		}
	}()
	return s
}

func (s *server) serve(conn net.Conn, m *behaviour) {
	defer conn.Close()
	frame := make([]byte, rpc.HandshakeLen)
	if _, err := io.ReadFull(conn, frame[:rpc.NonceLen]); err != nil || m.hangsUp {
		return
	}
	if m.silent || m.says != "" {
		_, _ = io.WriteString(conn, m.says)
		_, _ = io.Copy(io.Discard, conn)
		return
	}
	peer := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
	session := rpc.Session{
		Client: netip.AddrPortFrom(cmp.Or(m.sees, peer.Addr()), peer.Port()), Server: s.addr,
		Secret:      []byte(cmp.Or(m.secret, testSecret)),
		ClientNonce: rpc.Nonce{Time: binary.LittleEndian.Uint32(frame[20:]), Random: [16]byte(frame[24:])},
		ServerNonce: rpc.Nonce{Time: uint32(time.Now().Add(m.skew).Unix())},
	}
	if hello, err := exchange(conn, session.ServerNonce.Frame(session.Secret), rpc.HandshakeLen); err == nil {
		cbc.NewDecrypter(session.SendKey()).Decrypt(hello)
		answer := rpc.Handshake(rpc.ProcessID{}, rpc.ProcessID(hello[16:]))
		cbc.NewEncrypter(session.ReceiveKey()).Encrypt(answer)
		_, _ = conn.Write(answer)
		_, _ = io.Copy(io.Discard, conn)
	}
}

// refusing returns an address that is bound, so that nobody else gets it, and does not listen.
func refusing(t *testing.T) netip.AddrPort {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	name, err := unix.Getsockname(fd)
	check(t, err)
	bound := name.(*unix.SockaddrInet4)
	return netip.AddrPortFrom(netip.AddrFrom4(bound.Addr), uint16(bound.Port))
}

func listing(dc int, servers ...netip.AddrPort) (text string) {
	for _, s := range servers {
		text += fmt.Sprintf("proxy_for %d %v;\n", dc, s)
	}
	return text
}

// A rig is a pool whose Carrier and log are the test's.
type rig struct {
	*Pool
	t    *testing.T
	opts Options

	mu    sync.Mutex
	links map[*Link]bool // true until retired
	text  bytes.Buffer
}

// newRig writes the list and the secret to files, and starts nothing.
func newRig(t *testing.T, list string) *rig {
	t.Parallel()
	dir := t.TempDir()
	r := &rig{t: t, links: map[*Link]bool{}, opts: Options{
		Enabled: true, Eager: true, Links: 2, StateDir: t.TempDir(),
		List: filepath.Join(dir, "list"), Secret: filepath.Join(dir, "secret"),
	}}
	r.put(r.opts.List, list)
	r.put(r.opts.Secret, testSecret)
	r.Pool = NewPool(r, slog.New(slog.NewTextHandler(r, nil)))
	t.Cleanup(func() {
		r.Close()
		for l := range r.links {
			unix.Close(l.FD)
		}
	})
	return r
}

func (r *rig) put(path, text string) { check(r.t, save(path, []byte(text))) }
func (r *rig) start() *rig           { r.Configure(r.opts); return r }

func (r *rig) Adopt(l *Link)  { r.mark(l, true) }
func (r *rig) Retire(l *Link) { r.mark(l, false) }

func (r *rig) mark(l *Link, open bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.links[l] = open
}

func (r *rig) held(open bool) (links []*Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		if r.links[l] == open {
			links = append(links, l)
		}
	}
	return links
}

func (r *rig) end(l *Link, err error, clients int) {
	r.mu.Lock()
	delete(r.links, l)
	r.mu.Unlock()
	check(r.t, unix.Close(l.FD))
	l.Ended(err, clients)
}

// waitLinks waits for exactly n open links, all to the given servers.
func (r *rig) waitLinks(n int, servers ...netip.AddrPort) (links []*Link) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " links lead to ", servers), func() bool {
		links = r.held(true)
		return len(links) == n && !slices.ContainsFunc(links, func(l *Link) bool { return !slices.Contains(servers, l.Server) })
	})
	r.Status() // the last link is published before the pool's lock is free
	return links
}

// waitCause waits for a cause, or with "" for the tag to be on.
func (r *rig) waitCause(want Cause) {
	r.t.Helper()
	eventually(r.t, fmt.Sprintf("the cause is %q", want), func() bool {
		s := r.Status()
		return s.Wanted && cmp.Or(s.Fault, new(Fault)).Cause == want
	})
}

func (r *rig) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(b)
}

func (r *rig) logText() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

func (r *rig) waitLog(text string) {
	r.t.Helper()
	eventually(r.t, "the log says "+text, func() bool { return strings.Contains(r.logText(), text) })
}

func (r *rig) kept(k kind) string {
	text, _ := os.ReadFile(filepath.Join(r.opts.StateDir, about[k].cache))
	return string(text)
}
