package sockets

import (
	"bytes"
	"io"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// urgentConn puts one urgent byte into its stream, after so many ordinary ones.
type urgentConn struct {
	net.Conn
	after  int
	around func(write func()) // if not nil, it runs the write that has the urgent byte
}

func (c *urgentConn) Write(p []byte) (n int, err error) {
	at := c.after
	c.after -= len(p)
	if at < 0 || at >= len(p) {
		return c.Conn.Write(p)
	}
	write := func() {
		if _, err = c.Conn.Write(p[:at]); err != nil {
			return
		}
		if err = control(c.Conn, func(fd int) error { return unix.Send(fd, []byte{'!'}, unix.MSG_OOB) }); err != nil {
			return
		}
		_, err = c.Conn.Write(p[at:])
	}
	if c.around != nil {
		c.around(write)
	} else {
		write()
	}
	return len(p), err
}

type urgentListener struct {
	net.Listener
	after int
}

func (l urgentListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &urgentConn{Conn: conn, after: l.after}, nil
}

func TestAHelloWithAnUrgentByteIsServed(t *testing.T) {
	t.Parallel()
	b := testbed.EveryPath(t, "[users.secrets]\n"+testbed.Secrets("alice"))
	b.Start()
	paused := func(write func()) { whilePaused(b, write) }
	for _, path := range testbed.Paths {
		for _, after := range []int{0, 1, 3, 63} {
			conn := &urgentConn{Conn: b.Client.Dial(lab.Addr(lab.Edge4, path.Port)), after: after, around: paused}
			mt.Connect(t, conn, mt.Options{Secret: mt.Secret("alice"), Mode: path.Mode})
		}
	}
	b.WaitMetric(0, "mmgate_refused_total")
}

func TestATCPStreamPassesAnUrgentByte(t *testing.T) {
	eachWay(t, "", func(t *testing.T, r *relay, f flow) {
		transfer(t, f, 4<<20)
		tail := mt.Pattern(40_000)
		whilePaused(r.Bed, func() {
			write(t, &urgentConn{Conn: f.from, after: len(tail) / 2}, tail)
			lab.Check(t, f.from.CloseWrite())
		})
		got, err := io.ReadAll(f.to)
		if err != nil || !bytes.Equal(got, tail) {
			t.Errorf("got %d bytes of %d, error %v", len(got), len(tail), err)
		}
	})
}

func TestTelegramTransfersPassAnUrgentByte(t *testing.T) {
	t.Parallel()
	const size = 2 << 20
	b := testbed.New(t)
	listen := func(addr string) net.Listener { return urgentListener{b.Edge.Listen(addr), size - 5000} }
	fake.NewDC(t, listen(testbed.DCAddr))
	for port := 8080; port <= 8083; port++ {
		fake.NewWorker(t, listen(lab.Addr("127.0.0.1", port)), mt.Secret("alice"))
	}
	fake.NewWorker(t, listen("127.0.0.1:8090"), mt.Secret("gate"))
	b.Run(testbed.EveryPathConfig("[users.secrets]\n" + testbed.Secrets("alice")))
	for _, path := range testbed.Paths {
		conn := &urgentConn{Conn: b.Client.Dial(lab.Addr(lab.Edge4, path.Port)), after: size - 5000}
		c := mt.Connect(t, conn, mt.Options{Secret: mt.Secret("alice"), Mode: path.Mode})
		if err := c.Upload(size); err != nil {
			t.Fatalf("%s, upload: %v", path.Name, err)
		}
		if err := c.Download(size); err != nil {
			t.Fatalf("%s, download: %v", path.Name, err)
		}
	}
}
