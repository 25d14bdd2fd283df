package presence

import (
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// Addresses of the client host.
const (
	wifi   = "203.0.113.1"
	mobile = "203.0.113.2"
	cafe   = "203.0.113.3"
)

// Members of a user's JSON.
const (
	oneAddress    = `"max_unique_ips": 1`
	oneConnection = `"max_tcp_conns": 1`
	withTag       = `, "user_ad_tag": "000102030405060708090a0b0c0d0e0f"`
)

// balanced is a listener behind a balancer.
var balanced = testbed.Path{Name: "balanced", Port: 446, Mode: mt.TLS}

// rig is a gateway with every path: testbed's three, the balanced one, and the ad tag for users who have one.
type rig struct {
	*testbed.Bed
	worker *fake.Telegram
	middle *fakemiddle.Server
}

// newRig takes the users whom its worker knows.
func newRig(t *testing.T, names ...string) *rig {
	t.Parallel()
	r := &rig{Bed: testbed.New(t).WithTelegram()}
	r.Client.Own(wifi, mobile, cafe)
	secrets := []string{mt.Secret("gate")}
	for _, name := range names {
		secrets = append(secrets, mt.Secret(name))
	}
	r.worker = fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8080"), secrets...)
	r.middle = fakemiddle.New(t, r.Client.Listen(lab.Client4+":8888"), fakemiddle.Options{})
	r.Write("list.conf", r.middle.List(2, 1))
	r.Write("secret", fakemiddle.Secret)
	const patient = "connect_timeout = \"1m\"\nhealth = \"off\"\n"
	r.Run(testbed.Config{
		Top:      "loops = 2\ndrain_timeout = \"1s\"",
		Listen:   `handshake_timeout = "1m"`,
		Telegram: "middle_config = \"list.conf\"\nmiddle_secret = \"secret\"",
		Tables: testbed.Listener(testbed.Spliced.Port, "mtproto", "workers") + testbed.Listener(testbed.Rekeyed.Port, "mtproto", "rekeyed") +
			testbed.Listener(balanced.Port, "mtproto", "telegram") + fmt.Sprintf("proxy_protocol = [%q]\n", lab.Client4) +
			testbed.Pool("workers", patient, "127.0.0.1:8080") +
			testbed.Pool("rekeyed", patient+fmt.Sprintf("rekey = %q", mt.Secret("gate")), "127.0.0.1:8080"),
	}.String())
	return r
}

// handshake shakes hands as a user from an address. Any goroutine may call it.
func handshake(b *testbed.Bed, path testbed.Path, from, name string) (*mt.Conn, error) {
	source, header := from, ""
	if path == balanced {
		source, header = lab.Client4, fmt.Sprintf("PROXY TCP4 %s %s 4000 443\r\n", from, b.EdgeIP)
	}
	edge := b.EdgeIP
	if addr, _ := netip.ParseAddr(source); addr.Is6() {
		edge = lab.Edge6
	}
	conn, err := b.Client.TryDial("tcp", source, lab.Addr(edge, path.Port))
	if err != nil {
		return nil, err
	}
	b.T.Cleanup(func() { conn.Close() })
	if _, err := fmt.Fprint(conn, header); err != nil {
		return nil, err
	}
	return mt.Handshake(conn, mt.Options{Secret: mt.Secret(name), Mode: path.Mode})
}

// try is handshake and one echo.
func try(b *testbed.Bed, path testbed.Path, from, name string) (*mt.Conn, error) {
	c, err := handshake(b, path, from, name)
	if err == nil {
		err = c.Echo(100)
	}
	return c, err
}

func connect(b *testbed.Bed, path testbed.Path, from, name string) *mt.Conn {
	b.T.Helper()
	c, err := try(b, path, from, name)
	if err != nil {
		b.T.Fatalf("%s from %s: %v", name, from, err)
	}
	return c
}

// wantIn checks that a newcomer gets in at the first attempt. Any goroutine may call it.
func wantIn(b *testbed.Bed, path testbed.Path, from, name string) {
	start := time.Now()
	if _, err := try(b, path, from, name); err != nil {
		b.T.Errorf("%s is locked out: %v", name, err)
	}
	b.T.Logf("%s: answered after %v", name, time.Since(start).Round(time.Millisecond))
}

// wantOut checks that a newcomer is refused. Any goroutine may call it.
func wantOut(b *testbed.Bed, path testbed.Path, from, name string) {
	if _, err := try(b, path, from, name); err == nil {
		b.T.Errorf("%s got in past the limit", name)
	}
}

func atOnce[T any](all []T, f func(T)) {
	var wg sync.WaitGroup
	for _, v := range all {
		wg.Go(func() { f(v) })
	}
	wg.Wait()
}

// keepEchoing moves bytes until the function that it returns is called.
func keepEchoing(t *testing.T, c *mt.Conn) (stop func()) {
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-tick:
			}
			if err := c.Echo(100); err != nil {
				t.Errorf("a busy holder was cut: %v", err)
				return
			}
		}
	})
	return func() {
		close(done)
		wg.Wait()
	}
}
