package fleet

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users"
	"mmgate/gateway/internal/users/presence"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// server is a real Redis on a unix socket.
type server struct {
	*redis.Client
	t   testing.TB
	dir string
	cmd *exec.Cmd
}

func newServer(t testing.TB) *server {
	t.Helper()
	if _, err := exec.LookPath("redis-server"); err != nil && os.Getenv("CI") == "" {
		t.Skip("redis-server is missing: apt-get install redis-server")
	}
	dir, err := os.MkdirTemp("", "redis") // short enough for a socket
	check(t, err)
	quiet()
	s := &server{t: t, dir: dir}
	s.Client = redis.NewClient(&redis.Options{Network: "unix", Addr: s.socket(), ReadTimeout: time.Minute})
	s.start()
	t.Cleanup(func() {
		s.Close()
		s.kill()
		check(t, os.RemoveAll(dir))
	})
	return s
}

func (s *server) socket() string { return filepath.Join(s.dir, "redis.sock") }
func (s *server) url() string    { return "unix://" + s.socket() }

// start brings the server up with what it last saved.
func (s *server) start() {
	s.t.Helper()
	s.cmd = exec.Command("redis-server", "--port", "0", "--unixsocket", s.socket(), "--dir", s.dir, "--save", "")
	check(s.t, s.cmd.Start())
	eventually(s.t, "Redis answers", func() bool { return s.DBSize(context.Background()).Err() == nil })
}

func (s *server) kill() {
	_ = s.cmd.Process.Kill() // it may be dead already
	_ = s.cmd.Wait()
}

func (s *server) signal(sig syscall.Signal) { check(s.t, s.cmd.Process.Signal(sig)) }

// lossy returns the URL of a way to the server that, while lose is set, hangs up in place of every second round's answer.
func (s *server) lossy(lose *atomic.Bool, lost *atomic.Int64) string {
	path := filepath.Join(s.dir, "lossy.sock")
	ln, err := net.Listen("unix", path)
	check(s.t, err)
	s.t.Cleanup(func() { ln.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		conn, err := net.Dial("unix", s.socket())
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(conn, client); conn.Close() }()
		for buf, answers := make([]byte, 1<<16), 0; err == nil; {
			var n int
			if n, err = conn.Read(buf); bytes.Contains(buf[:n], []byte("\r\nok\r\n")) && lose.Load() {
				if answers++; answers == 2 {
					lost.Add(1)
					return
				}
			}
			_, _ = client.Write(buf[:n]) // the copy above notices a failure
		}
	}
	go func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			go relay(client)
		}
	}()
	return "unix://" + path
}

// edge is one gateway process, as far as users go.
type edge struct {
	*users.Directory
	*Fleet
	t    testing.TB
	path string
	stop func()
}

// lone opens the store at path, or a new one.
func lone(t testing.TB, path string) *edge {
	t.Helper()
	if path == "" {
		path = filepath.Join(t.TempDir(), "users.db")
	}
	dir, err := users.Open(users.Options{Path: path})
	check(t, err)
	dir.Start()
	e := &edge{Directory: dir, t: t, path: path}
	e.stop = sync.OnceFunc(func() {
		if e.Fleet != nil {
			e.Fleet.Close()
		}
		check(t, dir.Close())
	})
	t.Cleanup(e.stop)
	return e
}

func (e *edge) join(url, name string) *edge { return e.joinWith(url, name, time.Minute).online() }

func (e *edge) joinWith(url, name string, wait time.Duration) *edge {
	e.t.Helper()
	var err error
	e.Fleet, err = New(e.Directory, Options{URL: url, Prefix: "test", Name: name, ReplayWait: wait, Info: func() []byte { return []byte("about " + name) }})
	check(e.t, err)
	e.Fleet.Start()
	return e
}

func (s *server) edge(name string) *edge { return lone(s.t, "").join(s.url(), name) }

// online waits until the edge has caught up.
func (e *edge) online() *edge {
	e.t.Helper()
	eventually(e.t, "the edge is in touch", func() bool { _, err := e.CatchUp(e.t.Context()); return err == nil })
	return e
}

func secretOf(text string) mtproto.Secret {
	sum := sha256.Sum256([]byte(text))
	return mtproto.Secret(sum[:16])
}

func (e *edge) add(u record.User) {
	e.t.Helper()
	if u.Secret == (mtproto.Secret{}) {
		u.Secret = secretOf(u.Name)
	}
	_, err := e.Create(e.t.Context(), u, "")
	check(e.t, err)
}

func (e *edge) await(name, what string, ok func(users.View) bool) {
	e.t.Helper()
	eventually(e.t, name+" "+what, func() bool { v, err := e.View(name); return err == nil && ok(v) })
}

func (e *edge) awaitBytes(name string, n int64) {
	e.t.Helper()
	e.await(name, "is billed in full", func(v users.View) bool { return v.Total.Bytes() >= n })
	if v, _ := e.View(name); v.Total.Bytes() != n {
		e.t.Fatalf("%s is billed for %d bytes, want %d", name, v.Total.Bytes(), n)
	}
}

func (e *edge) awaitConns(name string, n int) {
	e.t.Helper()
	e.await(name, "has the right count", func(v users.View) bool { return v.Conns == n })
}

// history returns the fleet's bytes by user.
func (e *edge) history() map[string]int64 {
	e.t.Helper()
	rows, err := e.online().Fleet.Usage(e.t.Context(), store.Query{ByUser: true})
	check(e.t, err)
	sums := map[string]int64{}
	for _, row := range rows {
		sums[row.Name] = row.Bytes()
	}
	return sums
}

type conn struct {
	presence.Lease
	cut atomic.Uint32
}

func (c *conn) Cut(why reason.Reason) { c.cut.Store(uint32(why)) }
func (c *conn) why() reason.Reason    { return reason.Reason(c.cut.Load()) }

// connect fails the test unless the outcome is want.
func (e *edge) connect(name string, host byte, want reason.Reason) *conn {
	e.t.Helper()
	e.await(name, "is known", func(users.View) bool { return true })
	c := new(conn)
	v, _ := e.View(name)
	if why := e.ByName(name).Admit(&c.Lease, netip.AddrFrom4([4]byte{192, 0, 2, host}), v.Secret, c); why != want {
		e.t.Fatalf("%s got %v, want %v", name, why, want)
	}
	return c
}

func (e *edge) move(name string, n int) {
	e.t.Helper()
	c := e.connect(name, 1, reason.None)
	c.Spend(false, n)
	c.Release()
	check(e.t, e.Flush())
}

func wantCut(t testing.TB, c *conn, want reason.Reason) {
	t.Helper()
	eventually(t, "the connection is cut", func() bool { return c.why() != reason.None })
	if c.why() != want {
		t.Fatalf("cut for %v, want %v", c.why(), want)
	}
}
