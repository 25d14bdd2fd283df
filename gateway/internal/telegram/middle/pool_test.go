package middle

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/gateway/internal/telegram"
	"mmgate/gateway/internal/telegram/rpc"
)

func TestFindPicksTheListedDC(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, "default 2;"+listing(1, s)+listing(2, s)+listing(-2, s)).start()
	r.waitLinks(6, s)
	for asked, want := range map[int]int{1: 1, -1: 1, 2: 2, -2: -2, 5: 2, 77: 2} {
		if got := r.Find(asked); got != (Route{DC: want, Slots: 0b11}) {
			t.Errorf("DC %d: %+v, want both links of DC %d", asked, got, want)
		}
	}
	if got := r.Find(10002); got != (Route{}) {
		t.Errorf("a test DC goes to the production network: %+v", got)
	}
}

func TestLinksAreSpreadOverTheServers(t *testing.T) {
	a, b := newServer(t, behaviour{}).addr, newServer(t, behaviour{}).addr
	r := newRig(t, "")
	k := &dcPool{pool: r.Pool, servers: []netip.AddrPort{a, b}}
	if k.order(0)[0] != a || k.order(1)[0] != b {
		t.Errorf("slot 0 tries %v and slot 1 %v", k.order(0), k.order(1))
	}
	if k.failedAt = (map[netip.AddrPort]time.Time{a: time.Now()}); !slices.Equal(k.order(0), []netip.AddrPort{b, a}) {
		t.Errorf("with %v suspect, slot 0 tries %v", a, k.order(0))
	}
}

func TestBadServersArePassedOver(t *testing.T) {
	good := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, refusing(t), newServer(t, behaviour{silent: true}).addr, newServer(t, behaviour{hangsUp: true}).addr, good))
	if l := r.start().waitLinks(2, good)[0]; l.Checksum != rpc.CRC32C || l.NAT || l.Public != good.Addr() {
		t.Errorf("link %+v", l)
	}
	if log := r.logText(); strings.Contains(log, "is off") {
		t.Error(log)
	}
}

func TestEachFaultIsNamedAndPasses(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		behaviour
		cause Cause
	}{
		"clock ahead":  {behaviour{skew: time.Hour}, Clock},
		"clock behind": {behaviour{skew: -time.Minute}, Clock},
		"secret":       {behaviour{secret: strings.ToUpper(testSecret)}, Secret},
		"hang-up":      {behaviour{hangsUp: true}, ClockOrSecret},
		"NAT":          {behaviour{sees: netip.MustParseAddr("192.0.2.9")}, NAT},
		"web server":   {behaviour{says: strings.Repeat("HTTP/1.1 400 Bad Request\r\n", 2)}, Unreachable},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, c.behaviour)
			r := newRig(t, listing(2, s.addr)).start()
			r.waitCause(c.cause)
			if got := r.Find(2); got != (Route{DC: 2}) {
				t.Errorf("clients do not go direct at once: %+v", got)
			}
			s.behaviour.Store(new(behaviour))
			r.waitLinks(2, s.addr)
			if log := r.logText(); !strings.Contains(log, "reason="+string(c.cause)) || !strings.Contains(log, c.cause.Fix()) ||
				strings.Count(log, "the ad tag is off") != 1 || strings.Count(log, "the ad tag is on") != 1 {
				t.Error(log)
			}
		})
	}
}

func TestThePublicAddressGoesIntoTheKeys(t *testing.T) {
	public := netip.MustParseAddr("192.0.2.9")
	s := newServer(t, behaviour{sees: public}).addr
	r := newRig(t, listing(2, s))
	r.opts.PublicIP = public
	if l := r.start().waitLinks(2, s)[0]; !l.NAT || l.Public != public {
		t.Errorf("link %+v", l)
	}
}

func TestOneDCCanBeOffAlone(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(1, refusing(t))+listing(2, s)).start()
	r.waitLinks(2, s)
	r.waitLog("dcs=[1]")
	if off, on := r.Find(1), r.Find(2); off.Slots != 0 || on.Slots == 0 {
		t.Errorf("routes %+v and %+v", off, on)
	}
}

func TestADeadLinkIsReplaced(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s)).start()
	r.end(r.waitLinks(2, s)[0], errors.New("reset"), 7)
	r.waitLinks(2, s)
	r.waitLog("clients=7")
}

func TestFetchesAndLinksWaitForTheFirstTag(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s)+listing(telegram.CDN, s))
	r.opts.Eager = false
	r.start()
	if status := r.Status(); status.Wanted || r.feeds != [kinds]*feed{} {
		t.Errorf("without a tag: %+v, and the feeds are %v", status, r.feeds)
	}
	r.Find(2)
	r.waitLinks(4, s)
}

func TestAReloadKeepsLinksAndRetiresTheSurplus(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s)).start()
	before := r.waitLinks(2, s)
	r.opts.Links = 1
	if after := r.start().waitLinks(1, s); !slices.Contains(before, after[0]) || len(r.held(false)) != 1 {
		t.Errorf("%v became %v", before, after)
	}
	r.opts.Enabled = false
	r.start().waitLinks(0)
	if got := r.Find(2); got != (Route{}) {
		t.Errorf("route %+v", got)
	}
}

// The rig never ends a retired link, as if its clients stayed.
func TestRetiredLinksDoNotCount(t *testing.T) {
	r := newRig(t, "")
	r.opts.Links = MaxLinks
	for range 3 {
		s := newServer(t, behaviour{}).addr
		r.put(r.opts.List, listing(2, s))
		r.start().waitLinks(MaxLinks, s)
	}
	retired := r.held(false)
	for _, l := range retired {
		r.end(l, nil, 0)
	}
	if got := r.Find(2); len(retired) != 2*MaxLinks || got.Slots != 1<<MaxLinks-1 {
		t.Errorf("after %d retired links have ended, the route is %+v", len(retired), got)
	}
}

func TestAnIdleLinkServesUntilItsReplacementIsUp(t *testing.T) {
	s := newServer(t, behaviour{})
	r := newRig(t, listing(2, s.addr)).start()
	old := r.waitLinks(2, s.addr)[0]
	s.behaviour.Store(&behaviour{hangsUp: true})
	old.Idle()
	eventually(t, "a dial fails", func() bool {
		r.Pool.mu.Lock()
		defer r.Pool.mu.Unlock()
		return r.dcPools[2].fault != errStarting
	})
	if got := r.Find(2); got.Slots != 0b11 || len(r.held(false)) > 0 {
		t.Errorf("with no replacement, the route is %+v", got)
	}
	s.behaviour.Store(new(behaviour))
	eventually(t, "the idle link is retired", func() bool { return slices.Equal(r.held(false), []*Link{old}) })
	r.waitLinks(2, s.addr)
	if log := r.logText(); strings.Contains(log, "WARN") {
		t.Error(log)
	}
}

func TestAServerThatClosesIdleLinksEarlyGetsThemReplacedEarlier(t *testing.T) {
	const closesAfter = 3 * time.Second
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(2, s)).start()
	for _, l := range r.waitLinks(2, s) {
		if l.MaxIdle <= closesAfter || l.MaxIdle > defaultMaxIdle {
			t.Errorf("at first a link may be idle for %v", l.MaxIdle)
		}
		r.end(l, IdleCloseError{closesAfter}, 0)
	}
	for _, l := range r.waitLinks(2, s) {
		if l.MaxIdle <= 0 || l.MaxIdle >= closesAfter {
			t.Errorf("a replacement may be idle for %v", l.MaxIdle)
		}
	}
}

func TestCheckReportsEachDCAndWritesNothing(t *testing.T) {
	s := newServer(t, behaviour{}).addr
	r := newRig(t, listing(1, refusing(t))+listing(2, s))
	got := Check(t.Context(), r.opts)
	if len(got.DCs) != 2 || got.DCs[0].Fault.Cause != Unreachable || got.DCs[1] != (DCReport{DC: 2, Server: s, Public: s.Addr()}) {
		t.Errorf("report %+v", got)
	}
	if r.kept(list4) != "" || r.kept(secret) != "" {
		t.Error("the state folder was written to")
	}
	r.opts.List += ".missing"
	if got := Check(t.Context(), r.opts); got.Fault.Cause != NoList {
		t.Errorf("report %+v", got)
	}
}
