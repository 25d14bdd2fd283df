package tagged

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// open finishes a handshake, and sends no packet.
func (w *rig) open(o mt.Options) *mt.Conn {
	w.T.Helper()
	o.Secret = alice
	c, err := mt.Handshake(w.Client.Dial(edge4), o)
	lab.Check(w.T, err)
	return c
}

// timed connects a client, and logs how long it waited for its first answer.
func (w *rig) timed(what string, o mt.Options) client {
	w.T.Helper()
	began := time.Now()
	c := w.connect(o)
	w.T.Logf("%s: the first answer took %v", what, time.Since(began).Round(time.Millisecond))
	return c
}

func TestNoClientSeesAProxyDieAndItIsTakenBack(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{refusing, hanging, dropping, closing} {
		t.Run(mode, func(t *testing.T) {
			w := newRig(t, fakemiddle.Options{})
			first, second := w.startWithProxies("")
			first.mode.Store(mode)
			var wire int64
			for i, m := range mt.Modes {
				c := w.timed(mode, mt.Options{Mode: m, Coalesce: i != 1})
				lab.Check(t, c.Upload(100_000))
				lab.Check(t, c.Download(100_000))
				wire += testbed.WireBytes(c.Conn)
			}
			lab.EventuallyEqual(t, "alice's bytes", wire, func() int64 { return w.billed("alice") })
			if got := w.took(second.name); got != 3 {
				t.Errorf("%v of 3 clients took the second way", got)
			}
			keys := slices.Sorted(slices.Values(slices.Concat(first.keys(), second.keys())))
			if n := len(keys); len(slices.Compact(keys)) != n {
				t.Error("two connections to the DC had the same key")
			}

			w.waitDC2(first.name, false)
			w.timed(mode+", known", mt.Options{})
			status := w.Try("status").Output()
			lab.WantText(t, status, "ways out", second.name+": ", `the way out "`+first.name+`" does not reach DC`)
			if strings.Contains(status+w.Metrics()+w.Log()+w.Try("status", "--json").Output(), "swordfish") {
				t.Error("the proxy's password is shown")
			}
			first.mode.Store(passing)
			w.waitDC2(first.name, true)
			w.waitTaken(first.name)
		})
	}
}

func TestABlockPageIsNoAnswer(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	first, second := w.newProxy(1), w.newProxy(2)
	first.mode.Store(blockPage)
	w.start(files + egress(first.way, second.way))
	w.waitDC2(first.name, false)
	w.waitTaken(second.name)
	if got := w.Metric("mmgate_egress_up", `way="`+first.name+`"`); got != 0 {
		t.Errorf("the metrics have it up for %v DCs", got)
	}
	lab.WantText(t, w.Try("doctor").Output(), `by the way out "`+first.name+`" opens, but`, `it answers at `+w.DC.Addr()+` by the way out "`+second.name)
}

// Both ways deliver the first packet, and both answers come back to the gateway's sockets.
func TestOnlyOneWaysAnswerReachesTheClient(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	first, _ := w.startWithProxies("")
	first.mode.Store(answerLate)
	c := w.connect(mt.Options{})
	for size, until := 100, time.Now().Add(2500*time.Millisecond); time.Now().Before(until); size += 4 {
		lab.Check(t, c.Echo(size))
		time.Sleep(50 * time.Millisecond)
	}
}

func TestALargeFirstPacketIsKeptWhole(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	first, _ := w.startWithProxies("")
	first.mode.Store(dropping)
	c := w.open(mt.Options{Coalesce: true})
	lab.Check(t, c.Echo(512<<10))
	lab.EventuallyEqual(t, "alice's bytes", testbed.WireBytes(c), func() int64 { return w.billed("alice") })
}

func TestASilentClientBlamesNoWayAndStillFailsOver(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	first, second := w.startWithProxies("")
	before := w.DC.Visits.Len()
	c := w.open(mt.Options{})
	lab.Eventually(t, "the DC to get the opening", func() bool { return w.DC.Visits.Len() > before })
	misses := w.Metric("mmgate_egress_misses_total")
	time.Sleep(1500 * time.Millisecond)
	if got := w.Metric("mmgate_egress_misses_total"); got != misses || w.took(first.name)+w.took(second.name) != 0 {
		t.Errorf("a silent client was moved %v times, or is no longer kept", got-misses)
	}
	first.mode.Store(dropping)
	lab.Check(t, c.Echo(100))
}

// The fake DC answers no upload, as Telegram answers no acknowledgement.
func TestAClientThatGetsNoAnswerStaysConnected(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.startWithProxies("")
	c := w.open(mt.Options{})
	lab.Check(t, c.Send(append([]byte("upload.."), mt.Pattern(64)...)))
	w.WaitMetric(1, "mmgate_egress_clients_total")
	lab.Check(t, c.Echo(100))
}

func TestAnUpgradeWhileClientsAwaitTheirFirstAnswer(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	first, _ := w.startWithProxies("")
	silent := w.open(mt.Options{})
	w.DC.Freeze()
	asking := w.open(mt.Options{Mode: mt.Secure})
	lab.Check(t, asking.Send(mt.Pattern(100)))
	w.upgrade()
	w.DC.Thaw()
	lab.Check(t, asking.Expect(100))
	for _, c := range []*mt.Conn{silent, asking} {
		lab.Check(t, c.Download(100_000))
	}
	lab.EventuallyEqual(t, "alice's bytes", testbed.WireBytes(silent)+testbed.WireBytes(asking), func() int64 { return w.billed("alice") })
	w.waitTaken(first.name)
}

func TestWhenNoWayWorksEachIsNamed(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	first, second := w.startWithProxies("")
	first.mode.Store(refusing)
	second.mode.Store(refusing)
	if err := w.Visit(edge4, mt.Options{Secret: alice}); err == nil {
		t.Error("the client got through")
	}
	w.WaitRefused(1, "no_backend")
	w.WaitLog(second.name + ": socks connect")
	w.waitDC2(first.name, false)
	w.waitDC2(second.name, false)
	lab.WantText(t, w.Try("status").Output(), "Outage: no way out reaches DC")
	second.mode.Store(passing)
	w.connect(mt.Options{}) // a way that is down is still the last resort
}

func TestNoClientSeesAnInterfaceDie(t *testing.T) {
	t.Parallel()
	for name, rule := range map[string]string{
		refusing: "meta l4proto tcp reject with tcp reset", hanging: "drop", dropping: "tcp flags & psh == psh drop",
	} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t, fakemiddle.Options{})
			wg := w.newTunnel()
			w.start(files + egress(wg.way, "{}"))
			w.waitDC2(wg.name, true)
			w.waitTaken(wg.name)
			if !w.dcSaw(tunnelPublic) {
				t.Error("the DC has not seen the tunnel's address")
			}
			wg.block(rule)
			lab.Check(t, w.timed(name, mt.Options{}).Download(100_000))
			w.waitDC2(wg.name, false)
		})
	}
}

func TestASingleWayIsNotProbed(t *testing.T) {
	const from = "198.51.100.9"
	w := newRig(t, fakemiddle.Options{})
	w.Edge.Sh("ip address add " + from + "/32 dev lo")
	w.start(files + egress(`{ from = "`+from+`" }`))
	w.connect(mt.Options{})
	if visits := w.DC.Visits.All(); len(visits) != 1 || !w.dcSaw(from) {
		t.Errorf("the DC saw %+v", visits)
	}
	if s := w.way("from " + from); s.State != api.EgressUnknown {
		t.Errorf("the way is %+v", s)
	}
}

// waitTagged connects clients until one is carried with the tag by the named way.
func (w *rig) waitTagged(name string) client {
	w.T.Helper()
	var c client
	lab.Eventually(w.T, "a tagged client by "+name, func() bool {
		links := w.Metric("mmgate_egress_links", `way="`+name+`"`)
		if links == 0 || links != w.Metric("mmgate_egress_links") {
			return false
		}
		c = w.connect(mt.Options{})
		return c.visit != nil
	})
	return c
}

// The fake middle proxy derives its keys from the address that it sees, so a link proves that the
// gateway knew that address.
func TestTheTagFollowsTheWayInUse(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(2))
	wg, proxy := w.newTunnel(), w.newProxy(1)
	w.startWithSTUN(tagged + files + "links = 1\n" + egress(wg.way, proxy.way))
	w.waitTagged(wg.name)

	wg.block("drop")
	var wire int64
	bob := w.AddUser("bob", `"enabled": true`)
	for i, mode := range mt.Modes {
		c := w.timed("a link that drops everything", mt.Options{Secret: bob.Secret, Mode: mode, Coalesce: i != 1})
		lab.Check(t, c.Download(100_000))
		wire += testbed.WireBytes(c.Conn)
	}
	lab.EventuallyEqual(t, "bob's bytes", wire, func() int64 { return w.billed("bob") })
	c := w.waitTagged(proxy.name)

	w.upgrade()
	lab.Check(t, c.Download(100_000))
	wg.block("")
	w.waitTagged(wg.name)
	lab.Check(t, c.Echo(100))
}

func TestAProxyThatHidesItsAddressCarriesClientsUntagged(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	proxy := w.newProxy(1)
	proxy.reports.Store(netip.MustParseAddr("10.0.0.7"))
	w.start(tagged + files + "links = 1\n" + egress(proxy.way, "{}")).waitOff("socks5")
	w.waitTaken(proxy.name)
	lab.WantText(t, w.Try("status").Output(), "does not carry the tag", "from 10.0.0.7, which is not its public address")
	lab.WantText(t, w.Try("doctor").Output(), "by "+proxy.name, "by direct")

	w.configure(tagged + files + "links = 1\n" + egress(strings.Replace(proxy.way, " }", `, public_ip = "`+proxy.source+`" }`, 1), "{}"))
	w.Cmd("reload")
	w.waitTagged(proxy.name)
}

func TestTheListsAreFetchedAroundABlock(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.publish(0)
	proxy := w.newProxy(1)
	w.Edge.Nft("table ip wall { chain out { type filter hook output priority 0; tcp dport { 80, 4430, 8888 } drop; }; }")
	w.start(tagged + urls + "links = 1\n" + egress("{}", proxy.way))
	w.waitTagged(proxy.name)
}
