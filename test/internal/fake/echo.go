package fake

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"testing"
)

// An Echo backend sends back what it gets, and closes after the client has.
type Echo struct {
	*Server
	Peers Record[string] // ip:port, as getpeername gives it
}

// NewEcho starts an echo backend.
func NewEcho(t testing.TB, ln net.Listener) *Echo {
	return newEcho(t, ln, false)
}

// NewBanner starts an echo backend that speaks first: a line with its peer's
// ip:port. ReadBanner reads it.
func NewBanner(t testing.TB, ln net.Listener) *Echo {
	return newEcho(t, ln, true)
}

func newEcho(t testing.TB, ln net.Listener, banner bool) *Echo {
	e := new(Echo)
	e.Server = Serve(t, ln, func(conn net.Conn) {
		e.Peers.add(conn.RemoteAddr().String())
		if banner {
			fmt.Fprintln(conn, conn.RemoteAddr())
		}
		// The wrappers keep io.Copy from holding a pipe for each connection.
		_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 16<<10))
	})
	return e
}

// ReadBanner returns the next line without its end, and reads no further.
func ReadBanner(t testing.TB, conn io.Reader) string {
	t.Helper()
	var line []byte
	for next := make([]byte, 1); ; line = append(line, next[0]) {
		if _, err := io.ReadFull(conn, next); err != nil {
			t.Fatalf("read the banner: %v after %q", err, line)
		}
		if next[0] == '\n' {
			return string(line)
		}
	}
}

// RoundTrip sends data to an echo backend, and checks that it comes back.
func RoundTrip(conn io.ReadWriter, data []byte) error {
	sent := make(chan error, 1)
	go func() {
		_, err := conn.Write(data)
		sent <- err
	}()
	if err := Expect(conn, data); err != nil {
		return err
	}
	return <-sent
}

// Expect checks that the next bytes are want.
func Expect(conn io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); err != nil {
		return fmt.Errorf("after %d of %d bytes: %w", n, len(want), err)
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("got %.64q, want %.64q (%d bytes)", got, want, len(want))
	}
	return nil
}

// NewUDPEcho sends every datagram back, and lists the sender of each.
func NewUDPEcho(t testing.TB, conn net.PacketConn) *Record[string] {
	peers, done := new(Record[string]), make(chan struct{})
	go func() {
		defer close(done)
		for buffer := make([]byte, 1<<16); ; {
			n, peer, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			peers.add(peer.String())
			_, _ = conn.WriteTo(buffer[:n], peer) // the client sees the loss
		}
	}()
	t.Cleanup(func() {
		conn.Close()
		<-done
	})
	return peers
}
