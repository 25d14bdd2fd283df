package fake_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

var secret = mt.Secret("alice")

func TestWorkerServesEveryKindOfClient(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	worker := fake.NewWorker(t, host.Listen("127.0.0.1:443"), mt.Secret("bob"), secret)
	for _, mode := range mt.Modes {
		for i, framing := range mt.Framings {
			conn := host.Dial(worker.Addr())
			c := mt.Connect(t, conn, mt.Options{Secret: secret, Mode: mode, Framing: framing, DC: -203, Coalesce: i == 1})
			lab.Check(t, errors.Join(c.Echo(1000), c.Download(300_001), c.Upload(300_001)))
			got := worker.Visits.Last(t)
			if got.Peer != conn.LocalAddr().String() || got.Framing != framing || got.DC != -203 || got.Secret != secret {
				t.Errorf("%v %v: the worker saw %+v", mode, framing, got)
			}
		}
	}
}

func TestWorkerReadsAHeader(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	worker := fake.NewHeaderWorker(t, host.Listen("127.0.0.1:443"), secret)
	conn := host.Dial(worker.Addr())
	fmt.Fprint(conn, "PROXY TCP4 192.0.2.7 192.0.2.1 4000 443\r\n")
	mt.Connect(t, conn, mt.Options{Secret: secret})
	if got := worker.Visits.Last(t); got.Claimed != "192.0.2.7:4000" || got.HeaderVersion != 1 {
		t.Errorf("the worker saw %+v", got)
	}
}

// The real clients check the server half of package mt, which checks its client
// half.
func TestRealClientsPingTheWorker(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	fake.NewWorker(t, host.Listen("127.0.0.1:443"), secret)
	for _, mode := range mt.Modes {
		if result := host.TDLib("127.0.0.1", 443, mode.LinkSecret(secret)); result.Code != 0 {
			t.Errorf("TDLib, %v: %s", mode, result.Output())
		}
	}
	if result := host.Telethon("127.0.0.1", 443, secret, "abridged"); result.Code != 0 {
		t.Errorf("Telethon: %s", result.Output())
	}
	if result := host.TDLib("127.0.0.1", 443, mt.TLS.LinkSecret(mt.Secret("nobody"))); result.Code != 1 {
		t.Errorf("TDLib with a wrong secret: exit %d, %s", result.Code, result.Output())
	}
}

func TestSite(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	site := fake.NewSite(t, host.Listen("127.0.0.1:443"))
	for request, want := range map[string]string{"GET / HTTP/1.0\r\n\r\n": fake.SitePage, "hello": fake.BadRequest} {
		conn := host.Dial(site.Addr())
		fmt.Fprint(conn, request)
		got, err := io.ReadAll(conn)
		if err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v", request, got, err)
		}
	}
	for _, size := range []int{517, 1900} {
		opening := mt.NewOpening(mt.Options{Secret: secret, HelloSize: size})
		c, err := opening.Open(host.Dial(site.Addr()))
		if len(opening.Flight) != size || !errors.Is(err, mt.ErrNotProxy) || len(c.Hello) == 0 {
			t.Errorf("a hello of %d bytes: got %v after %d bytes, want a real server's hello", len(opening.Flight), err, len(c.Hello))
		}
		site.WaitFor(t, opening.Flight)
	}
}
