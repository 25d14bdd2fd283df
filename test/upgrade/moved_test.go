package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// edited returns the config with each from, which must stand in it once, replaced by the to that follows it.
func edited(t *testing.T, text string, fromTo ...string) string {
	t.Helper()
	for pair := range slices.Chunk(fromTo, 2) {
		if strings.Count(text, pair[0]) != 1 {
			t.Fatalf("%q does not stand once in the config", pair[0])
		}
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return text
}

func TestTheSuccessorShowsTheMovedConnections(t *testing.T) {
	r := start(t, "")
	all := r.connectAll(paths...)
	old, links := r.Pid(), r.middle.Visit(all[slices.Index(paths, tagged)].LocalAddr())
	out := r.Cmd("upgrade")
	r.waitGone(old)
	lab.WantText(t, out, fmt.Sprint("Process ", r.Pid()), "10 moved, 0 closed", ", 0 left")

	for name, want := range map[string]float64{
		"mmgate_connections": 10, "mmgate_listener_connections": 10, "mmgate_masked_connections": 1,
		"mmgate_waiting_connections": 0, "mmgate_tagged_clients": 2, "mmgate_users_online": 2,
	} {
		r.WaitMetric(want, name)
	}
	r.WaitMetric(2, "mmgate_listener_connections", `listener=":445"`)
	lab.WantText(t, r.Cmd("top", "-n", "1", "-i", "100ms", "--json"),
		`"connections":10,`, `"name":"alice","connections":6,`, `"name":"tagged","connections":2,`)
	var backends []api.Backend
	lab.Check(t, json.Unmarshal([]byte(r.Cmd("backend", "ls", "--json")), &backends))
	active := map[string]int{}
	for _, b := range backends {
		active[b.Pool] += b.Active
	}
	if active["workers"] != 2 || active["rekeyed"] != 2 || active["echo"] != 1 {
		t.Errorf("backend ls counts %v", active)
	}

	const size = 16 * unit
	bytes := func() float64 { return r.Metric("mmgate_backend_bytes_total", `pool="echo"`) }
	before := bytes()
	lab.Check(t, all[0].echo(size))
	lab.EventuallyEqual(t, "the echo backend's bytes", before+2*size, bytes)
	r.echoAll(all)
	lab.Check(t, links.Send(mt.Pattern(unit))) // on the link that the old process opened
	packet, err := all[slices.Index(paths, tagged)].telegram.Recv()
	if err != nil || string(packet) != string(mt.Pattern(unit)) {
		t.Errorf("the middle proxy's packet arrived as %x, %v", packet, err)
	}

	r.hangUpAll(all)
	for _, name := range []string{"connections", "listener_connections", "masked_connections", "tagged_clients", "backend_connections", "users_online"} {
		r.WaitMetric(0, "mmgate_"+name)
	}
	r.Stop() // the routing has become the successor's to remove
	if rules := r.Edge.Sh("ip rule"); strings.Contains(rules, "sport") {
		t.Errorf("rules are left:\n%s", rules)
	}
}

func TestLimitsCoverTheMovedConnections(t *testing.T) {
	const quota = 1 << 20
	r := newRig(t, "")
	r.Configure(edited(t, config(""), `to = "paired"`, "to = \"paired\"\nmax_conns_per_ip = 1",
		`["127.0.0.1:8080"]`, `[{ addr = "127.0.0.1:8080", max_conns = 1 }]`))
	r.Start()
	r.AddUser("two", `"max_tcp_conns": 2`)
	r.AddUser("metered", fmt.Sprint(`"data_quota_bytes": `, quota))
	r.AddUser("removed", "")
	r.addTaggedUser()
	client, server := r.pair()
	staying := r.connectAll(direct.as("two"), worker)
	kicked, removed, metered := r.connect(tagged), r.connect(rekeyed.as("removed")), r.connect(direct.as("metered"))
	lab.Check(t, metered.echo(quota/4))
	r.upgrade(6)

	staying = append(staying, r.connect(direct.as("two")))
	r.WantRefused(testbed.Direct, "", "two", "user_connections")
	r.Client.Dial(lab.Addr(lab.Edge4, paired.port))
	r.WaitRefused(1, "address_connections")
	if _, err := r.Dial(testbed.Spliced, "", mt.Secret("alice")); err == nil {
		t.Error("a second client reached a backend with max_conns = 1")
	}

	r.Cmd("user", "kick", tagged.user)
	r.wantReset(kicked)
	r.Cmd("user", "rm", "removed")
	r.wantReset(removed)

	const step = 16 << 10
	var err error
	for n := 0; err == nil && n < quota; n += step {
		err = metered.echo(step)
	}
	if moved := metered.up.Load() + metered.down.Load(); !errors.Is(err, syscall.ECONNRESET) || moved > quota+2*step || moved < quota-2*step {
		t.Errorf("under a quota of %d bytes, the client moved %d and ended with %v", quota, moved, err)
	}
	r.echoAll(staying)
	lab.Check(t, client.sendTo(server, unit))
}

func TestTheConfigChangesInTheUpgrade(t *testing.T) {
	r := start(t, "loops = 3")
	all := r.connectAll(slices.Concat(paths, paths[:6])...)
	client, server := r.pair()
	removed := r.connectAll(direct.as("bob"), worker.as("bob"))

	// As after a reload, a connection outlives its listener and its pool, but not its user.
	const logged = `access_log = "` + accessFile + "\"\n"
	r.Configure(edited(t, config("loops = 1"), testbed.Secrets("bob"), "",
		testbed.Listener(paired.port, "tcp", "paired")+logged, "",
		testbed.Pool("paired", "connect_timeout = \"50s\"\nhealth = \"off\"\n", pairAddr), "",
		"127.0.0.1:8090", "127.0.0.1:8091"))
	fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8091"), mt.Secret("gate"))
	for _, loops := range []string{"loops = 1", "loops = 4"} {
		text, err := os.ReadFile(r.Dir + "/mmgate.toml")
		lab.Check(t, err)
		r.Configure(edited(t, string(text), "loops = 1", loops))
		old := r.Pid()
		got, err := r.tryUpgrade()
		lab.Check(t, err)
		if got.Moved < len(all)+1 || got.Kept != 0 {
			t.Errorf("the upgrade reports %+v", got)
		}
		r.waitGone(old)
		for _, s := range removed {
			testbed.WantCut(t, s.telegram)
		}
		r.echoAll(all)
		lab.Check(t, client.sendTo(server, unit))
		lab.Check(t, server.sendTo(client, unit)) // the removed pool's routing is still there
		r.WaitMetric(float64(len(all)+1), "mmgate_connections")
		for range 6 { // enough to reach each loop's socket
			r.hangUpAll(r.connectAll(plain, rekeyed, direct))
		}
	}
	if r.Edge.Listening("tcp", paired.port) {
		t.Error("the removed listener's port is open")
	}
	r.hangUpAll(all)
}

// beginHandshake exchanges the FakeTLS hellos, and holds the opening back for the first packet.
func (r *rig) beginHandshake(p path) *stream {
	r.T.Helper()
	s := r.silent(p)
	var err error
	s.telegram, err = mt.Handshake(s.socket, mt.Options{Secret: mt.Secret(p.user), Coalesce: true})
	lab.Check(r.T, err)
	return s
}

func TestAHandshakeFinishesFirst(t *testing.T) {
	r := start(t, "")
	var all []*stream
	for _, p := range []path{direct, rekeyed, tagged} {
		all = append(all, r.beginHandshake(p))
	}
	old := r.Pid()
	got, err := r.tryUpgradeWhile(func() { r.echoAll(all) })
	if err != nil || got != (counts{Moved: len(all)}) {
		t.Errorf("the upgrade reports %+v, %v", got, err)
	}
	r.waitGone(old)
	r.hangUpAll(all)
	r.wantBilled()
	r.wantLogged(0)
}

func TestALongMoveIsStillAnswered(t *testing.T) {
	const pastStopGrace = 6 * time.Second // the admin socket's requests get 5 s at a stop
	r := newRig(t, "")
	r.Start()
	r.Edge.Nft("table ip deaf { chain in { type filter hook input priority 0; tcp dport 7 drop; }; }")
	s, old := r.silent(plain), r.Pid()
	r.WaitMetric(1, "mmgate_connections")
	got, err := r.tryUpgradeWhile(func() {
		time.Sleep(pastStopGrace)
		r.Edge.Nft("delete table ip deaf")
	})
	if err != nil || got.Moved+got.Kept != 1 { // it is kept if the kernel repeats its SYN too late
		t.Errorf("the upgrade reports %+v, %v", got, err)
	}
	lab.Check(t, s.open())
	lab.Check(t, s.hangUp())
	r.waitGone(old)
}

func TestAUserWhoseHandshakeStallsIsClosedCleanly(t *testing.T) {
	r := newRig(t, "")
	r.Start()
	s, old := r.beginHandshake(direct), r.Pid()
	lab.WantText(t, r.Cmd("upgrade"), "0 moved, 1 closed", ", 0 left")
	lab.Check(t, s.expectEOF())
	s.Close()
	r.waitGone(old)
	r.wantBilled()
}

func TestReplaysHintsAndDrainsArePassedOn(t *testing.T) {
	r := newRig(t, "")
	r.Start()
	opening, _ := r.openOnce()
	hints := r.Metric("mmgate_hints")
	r.Cmd("backend", "drain", echoAddr)
	r.upgrade(1)
	if got := r.Metric("mmgate_hints"); got != hints || hints == 0 {
		t.Errorf("%v hints became %v", hints, got)
	}
	r.wantReplayCaught(opening)
	r.WaitMetric(1, "mmgate_backend_drained")
}

// openOnce connects as bob, and returns the handshake for a replay.
func (r *rig) openOnce() (*mt.Opening, *mt.Conn) {
	r.T.Helper()
	opening := mt.NewOpening(mt.Options{Secret: mt.Secret("bob")})
	conn, err := opening.Open(r.Client.Dial(lab.Addr(lab.Edge4, direct.port)))
	lab.Check(r.T, err)
	lab.Check(r.T, conn.Echo(unit))
	return opening, conn
}

func (r *rig) wantReplayCaught(opening *mt.Opening) {
	r.T.Helper()
	conn := r.Client.Dial(lab.Addr(lab.Edge4, direct.port))
	defer conn.Close()
	_, err := conn.Write(opening.Flight)
	lab.Check(r.T, err)
	r.WaitRefused(1, "replay")
}

func TestFlagModeUpgradesOnSIGHUP(t *testing.T) {
	t.Parallel()
	r := &rig{Bed: testbed.New(t)}
	backend := fake.NewEcho(t, r.Edge.Listen(echoAddr))
	r.Process = r.Edge.Mmgate("-l", lab.Addr("0.0.0.0", plain.port), "-4", echoAddr, "-allowed-subnets", r.Write("senders", lab.Client4))
	r.Edge.WaitPort(plain.port)
	connect := func(claimed string) *stream {
		s := r.silent(plain)
		t.Cleanup(func() { s.Close() })
		_, err := fmt.Fprintf(s, "PROXY TCP4 %s %s 4000 %d\r\n", claimed, lab.Edge4, plain.port)
		lab.Check(t, err)
		lab.Check(t, s.open())
		if peer := backend.Peers.Last(t); peer != claimed+":4000" {
			t.Errorf("the backend sees %s as %s", claimed, peer)
		}
		return s
	}
	var all []*stream
	for i := range 2 {
		s := connect(fmt.Sprint("203.0.113.", 10+i))
		all = append(all, s)
		end, old := s.begin(1<<20), r.Pid()
		r.Signal(syscall.SIGHUP)
		r.waitGone(old)
		lab.Check(t, s.finish(end))
		r.echoAll(all)
	}
	r.hangUpAll(append(all, connect("203.0.113.20")))
}
