// Package dropin tests that mmgate can stand where go-mmproxy or nginx stood,
// mostly by giving both the same traffic, and the commands that get it there.
//
//	client 198.51.100.2   ---- veth ----   edge 198.51.100.1
//	visitors 203.0.113.0/24,               the program under test,
//	2001:db8:2::/64, header senders        and backends on loopback
package dropin

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/testbed"
)

const (
	port  = 8443
	edge4 = lab.Edge4 + ":8443"
	edge6 = "[" + lab.Edge6 + "]:8443"

	visitor4 = "203.0.113.7:4000"
	visitor6 = "[2001:db8:2::7]:4000"

	// closed is the answer of a connection that ends without a line.
	closed = "closed"
)

// classicRouting is what go-mmproxy's unit files install.
const classicRouting = `
	ip rule add from 127.0.0.1/8 iif lo table 123
	ip route add local 0.0.0.0/0 dev lo table 123
	ip -6 rule add from ::1/128 iif lo table 123
	ip -6 route add local ::/0 dev lo table 123`

type rig struct {
	*testbed.Bed
	proxy *lab.Process // the program under test
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{Bed: testbed.New(t)}
	r.Client.Own("203.0.113.0/24", "2001:db8:2::/64")
	return r
}

// backend starts a server that says its name and its peer's address, and then echoes.
func (r *rig) backend(name string, addrs ...string) {
	for _, addr := range addrs {
		r.serve(name, r.Edge.Listen(addr))
	}
}

func (r *rig) serve(name string, ln net.Listener) {
	fake.Serve(r.T, ln, func(conn net.Conn) {
		fmt.Fprintln(conn, name, conn.RemoteAddr())
		_, _ = io.Copy(conn, conn) // the client sees any loss
	})
}

// send dials from an address ("" for any) and writes text, if the other side lets it.
func (r *rig) send(from, to, text string) net.Conn {
	r.T.Helper()
	conn, err := r.Client.TryDial("tcp", from, to)
	if err != nil && strings.Contains(err.Error(), "reset") { // refused before connect returned
		conn, other := net.Pipe()
		other.Close()
		return conn
	}
	lab.Check(r.T, err)
	r.T.Cleanup(func() { conn.Close() })
	_, _ = io.WriteString(conn, text) // a refusal shows in the answer
	return conn
}

// answer returns the next line, or closed.
func (r *rig) answer(conn net.Conn) string {
	r.T.Helper()
	var line []byte
	for next := make([]byte, 1); ; line = append(line, next[0]) {
		switch _, err := io.ReadFull(conn, next); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			r.T.Fatalf("neither an answer nor a close, after %q", line)
		case err != nil:
			return string(line) + closed
		case next[0] == '\n':
			return strings.TrimSpace(string(line))
		}
	}
}

// ask returns the first line that comes back, and closes.
func (r *rig) ask(from, to, text string) string {
	r.T.Helper()
	conn := r.send(from, to, text)
	defer conn.Close()
	return r.answer(conn)
}

// exchange sends a datagram and returns the one that comes back.
func (r *rig) exchange(conn net.Conn, text string) string {
	r.T.Helper()
	_, err := io.WriteString(conn, text)
	lab.Check(r.T, err)
	reply := make([]byte, 2048)
	n, err := conn.Read(reply)
	lab.Check(r.T, err)
	return string(reply[:n])
}

func (r *rig) want(got, want string) {
	r.T.Helper()
	if got != want {
		r.T.Errorf("got %q, want %q", got, want)
	}
}

// nameIn returns the backend's name in an answer, and hostIn the answer without its port.
func nameIn(answer string) string { return strings.Fields(answer)[0] }

func hostIn(answer string) string {
	return strings.TrimSuffix(strings.TrimRight(answer, "0123456789"), ":")
}

// header returns a PROXY header for a "tcp" or "udp" client.
func header(version byte, network, source, destination string) string {
	addr := func(text string) net.Addr {
		if network == "udp" {
			return net.UDPAddrFromAddrPort(netip.MustParseAddrPort(text))
		}
		return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text))
	}
	wire, err := proxyproto.HeaderProxyFromAddrs(version, addr(source), addr(destination)).Format()
	if err != nil {
		panic(err)
	}
	return string(wire)
}

func v1(source, destination string) string { return header(1, "tcp", source, destination) }
func v2(source, destination string) string { return header(2, "tcp", source, destination) }
