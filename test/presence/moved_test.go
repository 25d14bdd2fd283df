package presence

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// phone is a user who is at a limit with one connection.
type phone struct {
	name    string
	path    testbed.Path
	members string
	conn    *mt.Conn
}

// phones returns one for each limit on each path, and their names.
func phones() (all []*phone, names []string) {
	for limit, members := range map[string]string{"address": oneAddress, "connection": oneConnection} {
		for _, path := range testbed.Paths {
			all = append(all, &phone{name: path.Name + " " + limit, path: path, members: members})
		}
		all = append(all, &phone{name: "tagged " + limit, path: testbed.Direct, members: members + withTag})
	}
	for _, p := range all {
		names = append(names, p.name)
	}
	return all, names
}

// openLinks waits for the middle proxy links, which the first client with a tag brings up.
func (r *rig) openLinks() {
	r.AddUser("first", oneAddress+withTag)
	lab.Eventually(r.T, "a client to get the tag", func() bool {
		c := connect(r.Bed, testbed.Direct, cafe, "first")
		defer c.Close()
		return r.middle.Find(c.LocalAddr()) != nil
	})
}

func (r *rig) connectAll(all []*phone) {
	for _, p := range all {
		r.AddUser(p.name, p.members)
		p.conn = connect(r.Bed, p.path, wifi, p.name)
		if tagged := r.middle.Find(p.conn.LocalAddr()) != nil; tagged != strings.HasSuffix(p.members, withTag) {
			r.T.Fatalf("%s: through the middle proxy: %v", p.name, tagged)
		}
	}
}

// stall makes a client ask for more than its socket holds, and waits until its window has closed.
func (r *rig) stall(c *mt.Conn) {
	lab.Check(r.T, c.AskDownload(8<<20))
	lab.Eventually(r.T, "the window to close", func() bool {
		return strings.Contains(r.Edge.Sh("ss -Htno dst "+c.LocalAddr().String()), "persist")
	})
}

func TestAPhoneThatChangesNetworkGetsIn(t *testing.T) {
	all, names := phones()
	r := newRig(t, names...)
	r.openLinks()
	r.connectAll(all)
	add := func(name string, path testbed.Path) {
		r.AddUser(name, oneAddress)
		names = append(names, name)
		all = append(all, &phone{name: name, path: path})
	}

	add("in set-up", testbed.Direct)
	_, err := handshake(r.Bed, testbed.Direct, wifi, "in set-up")
	lab.Check(t, err)

	add("stalled", testbed.Direct)
	connect(r.Bed, testbed.Direct, wifi, "stalled")
	r.stall(connect(r.Bed, testbed.Direct, wifi, "stalled"))

	add("unacknowledged", testbed.Rekeyed)
	c := connect(r.Bed, testbed.Rekeyed, wifi, "unacknowledged")
	r.worker.Freeze()
	lab.Check(t, c.AskDownload(50_000))

	r.Client.Vanish(wifi)
	r.worker.Thaw()
	atOnce(all, func(p *phone) { wantIn(r.Bed, p.path, mobile, p.name) })
	r.WaitRefused(len(all)+1, "displaced")
	lab.WantText(t, r.Cmd("user", "why", "stalled"), "displaced", wifi)
}

func TestALiveHolderKeepsItsPlace(t *testing.T) {
	all, names := phones()
	r := newRig(t, names...)
	r.openLinks()
	r.connectAll(all)
	stalled := &phone{name: "stalled", path: testbed.Direct, members: oneAddress}
	r.connectAll([]*phone{stalled})
	r.stall(stalled.conn)

	atOnce(append(all, stalled), func(p *phone) { wantOut(r.Bed, p.path, mobile, p.name) })
	lab.Check(t, stalled.conn.ReadDownload(8<<20))
	for _, p := range all {
		lab.Check(t, p.conn.Echo(100))
	}
	if n := r.Refused("displaced"); n != 0 {
		t.Errorf("%v holders were displaced", n)
	}
}

// keepalives returns how many probes the host's kernel has sent.
func keepalives(t *testing.T, h *lab.Host) int {
	lines := strings.Split(h.Sh("cat /proc/net/netstat"), "\n")
	n, err := strconv.Atoi(strings.Fields(lines[1])[slices.Index(strings.Fields(lines[0]), "TCPKeepAlive")])
	lab.Check(t, err)
	return n
}

func TestAHolderIsProbedOnceHoweverManyNewcomersTry(t *testing.T) {
	r := newRig(t)
	r.AddUser("ann", oneAddress)
	holder := connect(r.Bed, testbed.Direct, wifi, "ann")
	start := time.Now()
	wantOut(r.Bed, testbed.Direct, mobile, "ann")
	first := keepalives(t, r.Edge)
	if first == 0 {
		t.Fatal("the holder was not probed")
	}
	// These take over a second, after which a socket that still had the probing settings would probe again.
	for range 12 {
		wantOut(r.Bed, testbed.Direct, mobile, "ann")
	}
	const interval, perRound = 10 * time.Second, 5
	if more := keepalives(t, r.Edge) - first; more > perRound*int(time.Since(start)/interval) {
		t.Errorf("%d more probes", more)
	}
	lab.Check(t, holder.Echo(100))
}

func TestAnIPv6NetworkIsOneAddress(t *testing.T) {
	r := newRig(t)
	r.Client.Own("2001:db8:5::1", "2001:db8:5::ffff:2", "2001:db8:5:1::1")
	r.AddUser("ann", oneAddress)
	connect(r.Bed, testbed.Direct, "2001:db8:5::1", "ann")
	connect(r.Bed, testbed.Direct, "2001:db8:5::ffff:2", "ann")
	wantOut(r.Bed, testbed.Direct, "2001:db8:5:1::1", "ann")
}

func TestAHalfClosedConnectionYieldsOnceItIsSilent(t *testing.T) {
	r := newRig(t, "address", "connection")
	all := []*phone{{name: "address", members: oneAddress}, {name: "connection", members: oneConnection}}
	for _, p := range all {
		r.AddUser(p.name, p.members)
		p.conn = connect(r.Bed, testbed.Spliced, wifi, p.name)
	}
	// This uses up the round of probes, which a half-closed connection must not depend on.
	atOnce(all, func(p *phone) { wantOut(r.Bed, testbed.Direct, mobile, p.name) })
	r.worker.Freeze()
	for _, p := range all {
		lab.Check(t, p.conn.AskDownload(100))
		lab.Check(t, p.conn.CloseWrite())
	}
	atOnce(all, func(p *phone) { wantIn(r.Bed, testbed.Direct, mobile, p.name) })
	r.WaitRefused(len(all), "displaced")
}

func TestAHalfClosedConnectionKeepsItsPlaceWhileBytesMove(t *testing.T) {
	const size = 1_000_000
	r := newRig(t)
	r.AddUser("ann", oneConnection+`, "rate_limit_down_bps": 2400000`)
	c := connect(r.Bed, testbed.Direct, wifi, "ann")
	lab.Check(t, c.AskDownload(size))
	lab.Check(t, c.CloseWrite())
	read := make(chan error)
	go func() { read <- c.ReadDownload(size) }()
	for {
		select {
		case err := <-read:
			lab.Check(t, err)
			r.WaitMetric(0, "mmgate_refused_total", `reason="displaced"`)
			if r.Refused("user_connections") == 0 {
				t.Error("no newcomer was refused")
			}
			return
		default:
			_, _ = try(r.Bed, testbed.Direct, mobile, "ann") // the last one comes after the download
		}
	}
}

func TestBehindABalancerTheLongestSilentAddressYields(t *testing.T) {
	r := newRig(t)
	r.AddUser("two", `"max_unique_ips": 2`)
	r.AddUser("busy", oneAddress)
	r.AddUser("same", oneConnection)
	older, longestSilent := connect(r.Bed, balanced, cafe, "two"), connect(r.Bed, balanced, wifi, "two")
	same := connect(r.Bed, balanced, wifi, "same")
	stop := keepEchoing(t, connect(r.Bed, balanced, wifi, "busy"))
	defer stop()
	wantOut(r.Bed, balanced, mobile, "busy")
	lab.Check(t, older.Echo(100))

	atOnce([]func(){
		func() { wantIn(r.Bed, balanced, mobile, "two") },
		func() { wantOut(r.Bed, balanced, wifi, "same") },
	}, func(f func()) { f() })
	testbed.WantCut(t, longestSilent)
	lab.Check(t, older.Echo(100))
	lab.Check(t, same.Echo(100))
}

func TestAcrossAnUpgrade(t *testing.T) {
	t.Parallel()
	b := testbed.EveryPath(t, "")
	b.Client.Own(wifi, mobile, cafe)
	b.Start()
	for _, name := range []string{"moved", "live", "kicked"} {
		b.AddUser(name, oneAddress)
	}
	connect(b, testbed.Direct, wifi, "moved")
	live, kicked := connect(b, testbed.Direct, cafe, "live"), connect(b, testbed.Direct, cafe, "kicked")
	b.Cmd("upgrade")
	b.Client.Vanish(wifi)
	atOnce([]func(){
		func() { wantIn(b, testbed.Direct, mobile, "moved") },
		func() { wantOut(b, testbed.Direct, mobile, "live") },
	}, func(f func()) { f() })

	b.Cmd("user", "kick", "kicked")
	testbed.WantCut(t, kicked)
	connect(b, testbed.Direct, cafe, "kicked")
	lab.Check(t, live.Echo(100))
}

func TestOnAPoorPath(t *testing.T) {
	t.Parallel()
	const users = 12
	internet := lab.NewInternet(t)
	home, _ := internet.Subscriber(lab.MobilePath)
	street, _ := internet.Subscriber(lab.MobilePath)
	atHome := testbed.On(t, home, internet.CloudVM(), lab.Edge4).WithTelegram()
	atHome.Run(testbed.Config{Top: `drain_timeout = "1s"`}.String())
	outside := *atHome
	outside.Client = street

	var all []*phone
	for i := range users {
		all = append(all, &phone{name: fmt.Sprint("phone", i)})
		atHome.AddUser(all[i].name, oneAddress)
	}
	atOnce(all, func(p *phone) { wantIn(atHome, testbed.Direct, "", p.name) })
	atOnce(all[:users/2], func(p *phone) { wantOut(&outside, testbed.Direct, "", p.name) })
	home.Vanish()
	atOnce(all[users/2:], func(p *phone) { wantIn(&outside, testbed.Direct, "", p.name) })
	atHome.WaitRefused(users/2, "displaced")
}
