// Package stream tests what mmgate does with plain TCP: pools, health, SNI, access, PROXY headers and closing.
package stream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	front4 = lab.Edge4 + ":443"
	front6 = "[" + lab.Edge6 + "]:443"
)

// rig is a client and an edge whose gateway listens on port 443.
type rig struct{ *testbed.Bed }

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{testbed.New(t)}
	r.Client.Own("203.0.113.0/24", "2001:db8:7::/48")
	return r
}

// tcpConfig has one TCP listener in front of the pool "main", each with more settings.
func tcpConfig(listener, pool string) string {
	return testbed.Listener(443, "tcp", "main") + listener + "\n[pool.main]\n" + pool + "\n"
}

// onePort is a pool of port 8000 in both families.
const onePort = `backends = ["127.0.0.1:8000", "[::1]:8000"]`

func (r *rig) start(listener, pool string) { r.Run(tcpConfig(listener, pool)) }

// startBanner puts a gateway in front of backends that say their peer's address, and then echo.
func (r *rig) startBanner(listener string) (backend4 *fake.Echo) {
	backend4 = fake.NewBanner(r.T, r.Edge.Listen("127.0.0.1:8000"))
	fake.NewBanner(r.T, r.Edge.Listen("[::1]:8000"))
	r.start(listener, onePort)
	return backend4
}

// named starts a backend that says its name, and then echoes.
func (r *rig) named(name, addr string) *fake.Server {
	return fake.Serve(r.T, r.Edge.Listen(addr), func(conn net.Conn) {
		fmt.Fprintln(conn, name)
		_, _ = io.Copy(conn, conn)
	})
}

// hold connects from an address, or "" for the usual one, and returns the backend's first line.
func (r *rig) hold(from string) (string, *net.TCPConn) {
	r.T.Helper()
	front := front4
	if strings.Count(from, ":") > 1 {
		front = front6
	}
	conn := r.Client.DialFrom(from, front)
	return fake.ReadBanner(r.T, conn), conn
}

// visit is hold for a client that leaves at once.
func (r *rig) visit(from string) string {
	r.T.Helper()
	line, conn := r.hold(from)
	conn.Close()
	return line
}

// visits returns the first lines that n clients in a row are told, joined.
func (r *rig) visits(n int) (all string) {
	r.T.Helper()
	for range n {
		all += r.visit("")
	}
	return all
}

// served reports whether a client from an address hears from a backend.
func (r *rig) served(from, front string) bool {
	r.T.Helper()
	conn, err := r.Client.TryDial("tcp", from, front)
	if err == nil {
		defer conn.Close()
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil && !isEnd(err) {
		r.T.Fatal(err)
	}
	return err == nil
}

func (r *rig) waitBackend(want float64, metric, backend string) {
	r.T.Helper()
	r.WaitMetric(want, "mmgate_backend_"+metric, `backend="`+backend+`"`)
}

func isEnd(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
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
