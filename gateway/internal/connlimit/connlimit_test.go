package connlimit

import (
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"
)

type rig struct {
	*testing.T
	*Listener
}

func newRig(t *testing.T, limit int) rig {
	t.Parallel()
	ln, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ln.Close() })
	return rig{t, New(ln, limit)}
}

func (r rig) connect() (client net.Conn, server *Conn) {
	client, err := net.Dial("unix", r.Addr().String())
	if err != nil {
		r.Fatal(err)
	}
	accepted, err := r.Accept()
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() {
		client.Close()
		accepted.Close()
	})
	return client, accepted.(*Conn)
}

func isOpen(c *Conn) bool { return c.SetDeadline(time.Time{}) == nil }

func TestNewcomerReplacesTheLongestIdleAndNoBusyConnection(t *testing.T) {
	r := newRig(t, 3)
	_, busy := r.connect()
	busy.Busy()
	_, used := r.connect()
	idleClient, _ := r.connect()
	used.Busy()
	used.Idle()

	r.connect()
	if !isOpen(busy) || !isOpen(used) {
		t.Fatalf("the busy connection is open: %v; the one used last: %v", isOpen(busy), isOpen(used))
	}
	if _, err := idleClient.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the idle client read %v, want the end", err)
	}
}

func TestNewcomerWaitsWhileAllAreBusy(t *testing.T) {
	r := newRig(t, 1)
	_, busy := r.connect()
	busy.Busy()
	keptItsPlace := make(chan bool, 1)
	time.AfterFunc(2*grace, func() {
		keptItsPlace <- isOpen(busy)
		busy.Close()
	})
	r.connect()
	if isOpen(busy) {
		t.Error("two connections hold one place")
	}
	if !<-keptItsPlace {
		t.Error("the busy connection was closed")
	}
}
