package transfer

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func connPair(t *testing.T) (a, b *Conn) {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	a, b = must(New(os.NewFile(uintptr(fds[0]), "a"))), must(New(os.NewFile(uintptr(fds[1]), "b")))
	for _, c := range []*Conn{a, b} {
		c.SetTimeout(time.Minute)
		t.Cleanup(c.Close)
	}
	return a, b
}

// tcpPair is a loopback connection: one end for the test, and the other as a bare descriptor.
func tcpPair(t *testing.T) (peer net.Conn, fd int) {
	ln := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer ln.Close()
	peer = must(net.Dial("tcp", ln.Addr().String()))
	t.Cleanup(func() { peer.Close() })
	_ = peer.SetDeadline(time.Now().Add(time.Minute))
	far := must(ln.AcceptTCP())
	defer far.Close()
	_ = must(far.SyscallConn()).Control(func(raw uintptr) { fd = must(unix.FcntlInt(raw, unix.F_DUPFD_CLOEXEC, 0)) })
	return peer, fd
}

// Both messages are queued before the first is read, so reading ahead would lose sockets.
func TestSocketsKeepTheirNamesAcrossChunksAndMessages(t *testing.T) {
	sender, receiver := connPair(t)
	var peers []net.Conn
	for _, n := range []int{maxChunk + 1, 2} {
		var files Files
		var names []File
		for range n {
			peer, fd := tcpPair(t)
			peers, names = append(peers, peer), append(names, files.Add(fd))
		}
		if err := sender.Send(names, &files); err != nil {
			t.Fatal(err)
		}
	}
	for len(peers) > 0 {
		var names []File
		files := must(receiver.Receive(&names))
		for _, name := range names {
			fd, want := files.Take(name), strconv.Itoa(len(peers))
			must(unix.Write(fd, []byte(want)))
			got := make([]byte, len(want))
			must(io.ReadFull(peers[0], got))
			if string(got) != want {
				t.Fatalf("peer %s got %s", want, got)
			}
			peers = peers[1:]
			_ = unix.Close(fd)
		}
	}
}

func TestSocketsInFlightAreResetWhenEitherSideEnds(t *testing.T) {
	for name, fail := range map[string]func(sender, receiver *Conn, files *Files) error{
		"the receiver, before the message": func(sender, receiver *Conn, files *Files) error {
			receiver.Close()
			return sender.Send(1, files)
		},
		"the receiver, with the message unread": func(sender, receiver *Conn, files *Files) error {
			_ = sender.Send(1, files)
			receiver.Close()
			_, err := sender.Receive(new(int))
			return err
		},
		"the sender, between the sockets and the state": func(sender, receiver *Conn, files *Files) error {
			_ = sender.sendSockets(files.fds)
			files.Close()
			sender.Close()
			_, err := receiver.Receive(new(int))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			sender, receiver := connPair(t)
			peer, fd := tcpPair(t)
			var files Files
			files.Add(fd)
			if err := fail(sender, receiver, &files); !errors.Is(err, ErrEnded) {
				t.Errorf("the survivor got %v", err)
			}
			if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNRESET) {
				t.Errorf("the peer got %v, not a reset", err)
			}
		})
	}
}

func TestPendingSeesAMessageAndTheEnd(t *testing.T) {
	a, b := connPair(t)
	if b.Pending() {
		t.Error("pending on a new stream")
	}
	if err := a.Send(1, nil); err != nil || !b.Pending() {
		t.Errorf("not pending after a message: %v", err)
	}
	must(b.Receive(new(int)))
	if b.Pending() {
		t.Error("pending after the message was read")
	}
	a.Close()
	if !b.Pending() {
		t.Error("not pending after the end")
	}
}
