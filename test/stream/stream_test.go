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
)

const (
	front4 = lab.Edge4 + ":443"
	front6 = "[" + lab.Edge6 + "]:443"
)

// rig is a client and an edge whose gateway listens on port 443.
type rig struct {
	t            *testing.T
	client, edge *lab.Host
	gw           *lab.Gateway
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	client, edge := lab.Pair(t)
	client.Own("203.0.113.0/24", "2001:db8:7::/48")
	return &rig{t: t, client: client, edge: edge}
}

// tcpConfig has one TCP listener in front of the pool "main", each with more settings.
func tcpConfig(listener, pool string) string {
	return fmt.Sprintf("[[listen]]\naddr = \":443\"\nprotocol = \"tcp\"\nto = \"main\"\n%s\n[pool.main]\n%s\n", listener, pool)
}

// onePort is a pool of port 8000 in both families.
const onePort = `backends = ["127.0.0.1:8000", "[::1]:8000"]`

func (r *rig) start(listener, pool string) { r.gw = r.edge.Start(tcpConfig(listener, pool)) }

// startBanner puts a gateway in front of backends that say their peer's address, and then echo.
func (r *rig) startBanner(listener string) (backend4 *fake.Echo) {
	backend4 = fake.NewBanner(r.t, r.edge.Listen("127.0.0.1:8000"))
	fake.NewBanner(r.t, r.edge.Listen("[::1]:8000"))
	r.start(listener, onePort)
	return backend4
}

// named starts a backend that says its name, and then echoes.
func (r *rig) named(name, addr string) *fake.Server {
	return fake.Serve(r.t, r.edge.Listen(addr), func(conn net.Conn) {
		fmt.Fprintln(conn, name)
		_, _ = io.Copy(conn, conn)
	})
}

// hold connects from an address, or "" for the usual one, and returns the backend's first line.
func (r *rig) hold(from string) (string, *net.TCPConn) {
	r.t.Helper()
	front := front4
	if strings.Count(from, ":") > 1 {
		front = front6
	}
	conn := r.client.DialFrom(from, front)
	return fake.ReadBanner(r.t, conn), conn
}

// visit is hold for a client that leaves at once.
func (r *rig) visit(from string) string {
	r.t.Helper()
	line, conn := r.hold(from)
	conn.Close()
	return line
}

// visits returns the first lines that n clients in a row are told, joined.
func (r *rig) visits(n int) (all string) {
	r.t.Helper()
	for range n {
		all += r.visit("")
	}
	return all
}

// served reports whether a client from an address hears from a backend.
func (r *rig) served(from, front string) bool {
	r.t.Helper()
	conn, err := r.client.TryDial("tcp", from, front)
	if err == nil {
		defer conn.Close()
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil && !isEnd(err) {
		r.t.Fatal(err)
	}
	return err == nil
}

func (r *rig) waitRefused(n int, reason string) {
	r.t.Helper()
	r.gw.WaitMetric(float64(n), "mmgate_refused_total", `reason="`+reason+`"`)
}

func (r *rig) waitBackend(want float64, metric, backend string) {
	r.t.Helper()
	r.gw.WaitMetric(want, "mmgate_backend_"+metric, `backend="`+backend+`"`)
}

func isEnd(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// wantEnd checks that the other side closes or resets, with nothing more to say.
func wantEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 1)); !isEnd(err) {
		t.Fatalf("read %d bytes with error %v, want the end", n, err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	lab.Check(t, err)
}
