// Package tls tests TLS termination, TLS to backends, and certificate files.
package tls

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/pki"
	"mmgate/test/internal/testbed"
)

const (
	front       = lab.Edge4 + ":443"
	backendAddr = "127.0.0.1:8000"
	siteName    = "www.example.org"
)

// rig is a client, an edge, and an authority that has issued a certificate for siteName.
type rig struct {
	*testbed.Bed
	ca   *pki.CA
	site *pki.Issued
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Bed: testbed.New(t), ca: pki.NewCA(t)}
	r.site = r.ca.For(siteName)
	return r
}

// terminating is a config whose port 443 terminates TLS in front of backendAddr.
func (r *rig) terminating(listener, pool string) string {
	return testbed.Listener(443, "tcp", "main") + "tls = true\n" + listener + "\n" +
		testbed.Pool("main", pool, backendAddr) + "[tls]\ncerts = " + r.site.TOML() + "\n"
}

// encrypting is a config whose plain port 443 leads to backends that speak TLS.
func (r *rig) encrypting(pool string, backends ...string) string {
	return testbed.Listener(443, "tcp", "main") + testbed.Pool("main", "tls = true\n"+pool, backends...)
}

// trusting returns the settings of a pool that trusts the rig's certificate.
func (r *rig) trusting() string {
	return fmt.Sprintf("tls_ca = %q\ntls_name = %q\n", r.ca.File, siteName)
}

func (r *rig) clientConfig() *tls.Config {
	return &tls.Config{ServerName: siteName, RootCAs: r.ca.Pool}
}

func serverConfig(cert *pki.Issued) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{cert.TLS}}
}

// connect makes a handshake that must succeed.
func (r *rig) connect(config *tls.Config) *tls.Conn {
	r.T.Helper()
	conn := tls.Client(strictEnd{r.Client.Dial(front)}, config)
	lab.Check(r.T, conn.Handshake())
	return conn
}

// try makes a handshake and one echo, and leaves.
func (r *rig) try(config *tls.Config) (tls.ConnectionState, error) {
	conn := tls.Client(r.Client.Dial(front), config)
	defer conn.Close()
	err := fake.RoundTrip(conn, []byte("hello"))
	return conn.ConnectionState(), err
}

// visit is try for a client that must be served.
func (r *rig) visit(config *tls.Config) tls.ConnectionState {
	r.T.Helper()
	state, err := r.try(config)
	lab.Check(r.T, err)
	return state
}

func (r *rig) wantRefused(config *tls.Config, alert string) {
	r.T.Helper()
	_, err := r.try(config)
	lab.WantText(r.T, fmt.Sprint(err), alert)
}

// accepting starts a backend, plain if config is nil, whose connections the test drives.
func (r *rig) accepting(config *tls.Config) (accept func() net.Conn) {
	conns, done := make(chan net.Conn), make(chan struct{})
	fake.Serve(r.T, r.Edge.Listen(backendAddr), func(conn net.Conn) {
		if config != nil {
			server := tls.Server(strictEnd{conn}, config)
			_ = server.Handshake() // the test's first read or write reports a failure
			conn = server
		}
		select {
		case conns <- conn:
			<-done
		case <-done:
		}
	})
	r.T.Cleanup(func() { close(done) })
	return func() (conn net.Conn) {
		lab.Eventually(r.T, "a connection at the backend", func() bool {
			select {
			case conn = <-conns:
			default:
			}
			return conn != nil
		})
		conn.SetDeadline(time.Now().Add(lab.Patience))
		return conn
	}
}

var errBareFIN = errors.New("a FIN without close_notify")

// strictEnd makes crypto/tls return io.EOF only after close_notify.
type strictEnd struct{ net.Conn }

func (c strictEnd) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if errors.Is(err, io.EOF) {
		err = errBareFIN
	}
	return n, err
}

// socketOf returns the socket below any TLS.
func socketOf(conn net.Conn) *net.TCPConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn().(strictEnd).Conn
	}
	return conn.(*net.TCPConn)
}

// reset waits until the socket has sent everything, since a reset drops what is unsent.
func reset(t testing.TB, socket *net.TCPConn) {
	t.Helper()
	raw, err := socket.SyscallConn()
	lab.Check(t, err)
	lab.EventuallyEqual(t, "unsent bytes", 0, func() (unsent int) {
		lab.Check(t, raw.Control(func(fd uintptr) { unsent, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD) }))
		lab.Check(t, err)
		return unsent
	})
	lab.Check(t, socket.SetLinger(0))
	socket.Close()
}

// endWriting sends close_notify on TLS, and otherwise a FIN.
func endWriting(conn net.Conn) error { return conn.(interface{ CloseWrite() error }).CloseWrite() }

func wantStream(t testing.TB, conn net.Conn, text string, end error) {
	t.Helper()
	lab.Check(t, fake.Expect(conn, []byte(text)))
	if n, err := conn.Read(make([]byte, 1)); n > 0 || !errors.Is(err, end) {
		t.Fatalf("after the stream came %d bytes and %v, want %v", n, err, end)
	}
}

func wantReset(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	wantStream(t, conn, text, syscall.ECONNRESET)
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func send(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	lab.Check(t, err)
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	lab.Check(t, err)
	return string(text)
}
