// Package tagged tests the ways to Telegram from outside: the ad tag through a
// fake middle proxy, the fall back to a fake DC, and SOCKS5.
package tagged

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const (
	tag    = "000102030405060708090a0b0c0d0e0f"
	tagged = `ad_tag = "` + tag + `"` + "\n"

	files = "middle_config = \"list.conf\"\nmiddle_secret = \"secret\"\n"

	edge4 = lab.Edge4 + ":443"
	edge6 = "[" + lab.Edge6 + "]:443"
)

var alice = mt.Secret("alice")

// A world is a gateway, and an internet that holds its clients, a middle proxy
// and a DC. The list names the middle proxy for DCs 2 and 1.
type world struct {
	*lab.Gateway
	t              testing.TB
	internet, edge *lab.Host
	middle         *fakemiddle.Server
	dc             *fake.Telegram
	loops          int
}

// newWorld does not start the gateway yet.
func newWorld(t *testing.T, o fakemiddle.Options) *world {
	t.Parallel()
	internet, edge := lab.Pair(t)
	return populate(t, internet, edge, o)
}

func populate(t testing.TB, internet, edge *lab.Host, o fakemiddle.Options) *world {
	w := &world{t: t, internet: internet, edge: edge, loops: 2, Gateway: edge.NewGateway("")}
	w.middle = fakemiddle.New(t, internet.Listen(lab.Client4+":8888"), o)
	w.dc = fake.NewDC(t, internet.Listen(lab.Client4+":4430"))
	w.Env = []string{"NO_PROXY=*"}
	w.Write("list.conf", w.middle.List(2, 1))
	w.Write("secret", fakemiddle.Secret)
	return w
}

// configure takes the lines of [telegram], which further tables may follow.
func (w *world) configure(telegram string) {
	w.Configure(fmt.Sprintf(`loops = %d
drain_timeout = "1s"
[[listen]]
addr = ":443"
to = "telegram"
[mtproto]
modes = ["tls", "secure", "classic"]
domain = %q
mask = ""
public_host = %q
[users.secrets]
alice = %q
[telegram]
dc = { 1 = %q, 2 = %[5]q }
%s`, w.loops, mt.Domain, lab.Edge4, alice, w.dc.Addr(), telegram))
}

func (w *world) start(telegram string) *world {
	w.configure(telegram)
	w.Start()
	return w
}

// startTagged starts with the tag and the files, and waits until the tag is on.
func (w *world) startTagged(more string) *world {
	w.start(tagged + files + more).waitOn()
	return w
}

func (w *world) waitOn() {
	w.t.Helper()
	w.WaitMetric(1, "mmgate_ad_tag_on")
}

// waitOff waits until both the metric and the log give the reason.
func (w *world) waitOff(reason string) {
	w.t.Helper()
	w.WaitMetric(1, "mmgate_ad_tag_off", `reason="`+reason+`"`)
	w.WaitLog("the ad tag is off")
	w.WaitLog("reason=" + reason)
}

func (w *world) waitRefused(n float64, reason string) {
	w.t.Helper()
	w.WaitMetric(n, "mmgate_refused_total", `reason="`+reason+`"`)
}

// A client has had one echo. Its Visit is nil if it went direct.
type client struct {
	*mt.Conn
	visit *fakemiddle.Visit
}

// connect comes as alice unless o names another secret.
func (w *world) connect(o mt.Options) client {
	w.t.Helper()
	return w.connectOver(w.internet.Dial(edge4), o)
}

func (w *world) connectOver(conn net.Conn, o mt.Options) client {
	w.t.Helper()
	if o.Secret == "" {
		o.Secret = alice
	}
	c := mt.Connect(w.t, conn, o)
	return client{c, w.middle.Find(conn.LocalAddr())}
}

// viaMiddle is connect for a client that must go through the middle proxy.
func (w *world) viaMiddle(o mt.Options) client {
	w.t.Helper()
	c := w.connect(o)
	if c.visit == nil {
		w.t.Fatalf("%v did not come through the middle proxy", c.LocalAddr())
	}
	return c
}

// direct is connect for a client that must go to the DC.
func (w *world) direct(o mt.Options) client {
	w.t.Helper()
	before := w.dc.Visits.Len()
	c := w.connect(o)
	if c.visit != nil || w.dc.Visits.Len() != before+1 {
		w.t.Fatalf("%v did not go direct", c.LocalAddr())
	}
	return c
}

// waitEnd reads until the gateway ends the connection, and returns how much came.
func (w *world) waitEnd(c client) int64 {
	w.t.Helper()
	n, err := io.Copy(io.Discard, c.Conn.Conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("%v is still open", c.LocalAddr())
	}
	return n
}

// addUser makes a user with these JSON fields.
func (w *world) addUser(name, fields string) mt.Options {
	w.t.Helper()
	w.call(http.MethodPost, "/v1/users", fmt.Sprintf(`{"username": %q, "secret": %q, %s}`, name, mt.Secret(name), fields))
	return mt.Options{Secret: mt.Secret(name)}
}

func (w *world) call(method, path, body string) string {
	w.t.Helper()
	status, answer := w.API(method, path, body)
	if status >= http.StatusMultipleChoices {
		w.t.Fatalf("%s %s: %d %s", method, path, status, answer)
	}
	return answer
}

func (w *world) wantNotLogged(secret string) {
	w.t.Helper()
	if strings.Contains(w.Log(), secret) {
		w.t.Errorf("the log holds %q", secret)
	}
}
