// Package tagged tests the ways to Telegram from outside: the ad tag through a
// fake middle proxy, the fall back to a fake DC, and SOCKS5.
package tagged

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	tag    = "000102030405060708090a0b0c0d0e0f"
	tagged = `ad_tag = "` + tag + `"` + "\n"

	files = "middle_config = \"list.conf\"\nmiddle_secret = \"secret\"\n"

	edge4 = lab.Edge4 + ":443"
	edge6 = "[" + lab.Edge6 + "]:443"
)

var alice = mt.Secret("alice")

// A rig is a gateway, and an internet that holds its clients, a middle proxy
// and a DC. The list names the middle proxy for DCs 2 and 1.
type rig struct {
	*testbed.Bed
	middle *fakemiddle.Server
	loops  int
	listen string // more lines for the listener
}

// newRig does not start the gateway yet.
func newRig(t *testing.T, o fakemiddle.Options) *rig {
	t.Parallel()
	internet, edge := lab.Pair(t)
	return populate(t, internet, edge, o)
}

func populate(t testing.TB, internet, edge *lab.Host, o fakemiddle.Options) *rig {
	w := &rig{Bed: testbed.On(t, internet, edge, lab.Edge4), loops: 2}
	w.middle = fakemiddle.New(t, internet.Listen(lab.Client4+":8888"), o)
	w.DC = fake.NewDC(t, internet.Listen(lab.Client4+":4430"))
	w.Env = []string{"NO_PROXY=*"}
	w.Write("list.conf", w.middle.List(2, 1))
	w.Write("secret", fakemiddle.Secret)
	return w
}

// configure takes the lines of [telegram], which further tables may follow.
func (w *rig) configure(telegram string) {
	w.Configure(testbed.Config{
		Top: fmt.Sprintf("loops = %d\ndrain_timeout = \"1s\"", w.loops), MTProto: `mask = ""`, Listen: w.listen,
		DCs: testbed.EveryDC(w.DC.Addr()), Telegram: telegram, Users: testbed.Secrets("alice"),
	}.String())
}

func (w *rig) start(telegram string) *rig {
	w.configure(telegram)
	w.Start()
	return w
}

// startTagged starts with the tag and the files, and waits until the tag is on.
func (w *rig) startTagged(more string) *rig {
	w.start(tagged + files + more).waitOn()
	return w
}

func (w *rig) waitOn() {
	w.T.Helper()
	w.WaitMetric(1, "mmgate_ad_tag_on")
}

// waitOff waits until both the metric and the log give the reason.
func (w *rig) waitOff(reason string) {
	w.T.Helper()
	w.WaitMetric(1, "mmgate_ad_tag_off", `reason="`+reason+`"`)
	w.WaitLog("the ad tag is off")
	w.WaitLog("reason=" + reason)
}

// A client has had one echo. Its Visit is nil if it went direct.
type client struct {
	*mt.Conn
	visit *fakemiddle.Visit
}

// connect comes as alice unless o names another secret.
func (w *rig) connect(o mt.Options) client {
	w.T.Helper()
	return w.connectOver(w.Client.Dial(edge4), o)
}

func (w *rig) connectOver(conn net.Conn, o mt.Options) client {
	w.T.Helper()
	if o.Secret == "" {
		o.Secret = alice
	}
	c := mt.Connect(w.T, conn, o)
	return client{c, w.middle.Find(conn.LocalAddr())}
}

// viaMiddle is connect for a client that must go through the middle proxy.
func (w *rig) viaMiddle(o mt.Options) client {
	w.T.Helper()
	c := w.connect(o)
	if c.visit == nil {
		w.T.Fatalf("%v did not come through the middle proxy", c.LocalAddr())
	}
	return c
}

// direct is connect for a client that must go to the DC.
func (w *rig) direct(o mt.Options) client {
	w.T.Helper()
	before := w.DC.Visits.Len()
	c := w.connect(o)
	if c.visit != nil || w.DC.Visits.Len() != before+1 {
		w.T.Fatalf("%v did not go direct", c.LocalAddr())
	}
	return c
}

func (w *rig) wantNotLogged(secret string) {
	w.T.Helper()
	if strings.Contains(w.Log(), secret) {
		w.T.Errorf("the log holds %q", secret)
	}
}
