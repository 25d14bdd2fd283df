package tagged

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// wantRecovery checks that a client goes direct for a reason, and that after the
// fix the tag comes back with no further help.
func (w *rig) wantRecovery(reason string, fix func()) {
	w.T.Helper()
	w.waitOff(reason)
	missed := w.Metric("mmgate_ad_tag_missed_total")
	meanwhile := w.direct(mt.Options{})
	w.WaitMetric(missed+1, "mmgate_ad_tag_missed_total")
	w.WaitMetric(0, "mmgate_ad_tag_on")
	fix()
	w.waitOn()
	w.WaitLog("the ad tag is on")
	w.WaitMetric(0, "mmgate_ad_tag_off")
	w.viaMiddle(mt.Options{})
	lab.Check(w.T, meanwhile.Echo(64))
}

func TestAWrongClockOrSecretTurnsTheTagOffForAWhile(t *testing.T) {
	t.Parallel()
	for reason, o := range map[string]fakemiddle.Options{
		"clock":           {Skew: -time.Minute, Lenient: true},
		"secret":          {Secret: strings.Repeat("another ", 16), Lenient: true},
		"clock_or_secret": {Skew: -time.Minute},
	} {
		t.Run(reason, func(t *testing.T) {
			w := newRig(t, o).start(tagged + files)
			w.wantRecovery(reason, func() { w.middle.Set(fakemiddle.Options{}) })
		})
	}
}

func TestTheTagComesBackWithItsServer(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("")
	c := w.viaMiddle(mt.Options{})
	w.middle.Close()
	testbed.WantCut(w.T, c.Conn)
	w.wantRecovery("unreachable", func() {
		w.middle = fakemiddle.New(t, w.Client.Listen(w.middle.Addr()), fakemiddle.Options{})
	})
}

// Clients that come at once wait for a link, and then go direct with the bytes
// that they have already sent.
func TestClientsDoNotWaitForASilentServer(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.Write("list.conf", "proxy_for 2 "+w.Client.Listen(lab.Client4+":9999").Addr().String()+";")
	w.start(tagged + files)
	var conns []*mt.Conn
	for i := range 6 {
		c, err := mt.Handshake(w.Client.Dial(edge4), mt.Options{Secret: alice, Mode: mt.Modes[i/2], Coalesce: i%2 == 0})
		lab.Check(t, err)
		lab.Check(t, c.AskDownload(1000))
		conns = append(conns, c)
	}
	for _, c := range conns {
		lab.Check(t, c.ReadDownload(1000))
		lab.Check(t, c.Echo(64))
	}
	w.WaitMetric(float64(len(conns)), "mmgate_ad_tag_missed_total")
}

func TestDeadServersInTheListArePassedOver(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	silent := w.Client.Listen(lab.Client4 + ":9999").Addr().String()
	w.Write("list.conf", "proxy_for 2 "+silent+";\nproxy_for 2 "+lab.Client4+":9998;\n"+w.middle.List(2))
	w.startTagged("links = 3")
	lab.EventuallyEqual(t, "the links", 3, w.middle.Links)
	w.viaMiddle(mt.Options{})
}

// The edge is behind a router that maps lab.Edge4 to it, one to one.
func TestBehindANAT(t *testing.T) {
	t.Parallel()
	lab.Need(t, "nft")
	internet, router := lab.Pair(t)
	edge := lab.NewHost(t)
	gate, inside := lab.Link(router, edge, "10.0.0.0/24")
	edge.DefaultRoute(gate)
	router.Sysctl("net.ipv4.ip_forward", "1")
	router.Sh(`nft 'add table ip nat
		add chain ip nat in { type nat hook prerouting priority -100; }
		add chain ip nat out { type nat hook postrouting priority 100; }
		add rule ip nat in ip daddr ` + lab.Edge4 + ` dnat to ` + inside.IP4 + `
		add rule ip nat out ip saddr ` + inside.IP4 + ` snat to ` + lab.Edge4 + `'`)

	w := populate(t, internet, edge, fakemiddle.Options{}).start(tagged + files)
	w.wantRecovery("nat", func() {
		w.WaitLog("telegram.public_ip")
		w.configure(tagged + files + `public_ip = "` + lab.Edge4 + `"`)
		w.Signal(syscall.SIGHUP)
	})
	if v := w.viaMiddle(mt.Options{}).visit; v.Proxy.String() != edge4 {
		t.Errorf("the middle proxy saw %+v", v)
	}
}

func TestANATThatChangesOurAddressForAWhile(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	lab.Need(t, "nft")
	w.Client.DefaultRoute(lab.End{IP4: lab.Edge4})
	w.Edge.Sh(`nft 'add table ip nat
		add chain ip nat out { type nat hook postrouting priority 100; }
		add rule ip nat out tcp dport 8888 snat to 203.0.113.9'`)
	w.start(tagged + files)
	w.wantRecovery("nat", func() { w.Edge.Sh("nft flush chain ip nat out") })
}
