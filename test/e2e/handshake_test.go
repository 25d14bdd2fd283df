package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// The fake worker, like mtprotoproxy, takes a hello only as one record.
func TestOddHellosAreAccepted(t *testing.T) {
	forEachDestination(t, config{Listen: `handshake_timeout = "2m"`}, func(t *testing.T, r *rig, _ *fake.Telegram) {
		for name, o := range map[string]mt.Options{
			"517 bytes":                  {HelloSize: 517},
			"1,900 bytes":                {HelloSize: 1900},
			"the start byte by byte":     {Pieces: slices.Repeat([]int{1}, 12)},
			"two segments":               {HelloSize: 1900, Pieces: []int{1448}},
			"all but the last byte":      {HelloSize: 1900, Pieces: []int{1899}},
			"cut at an opening's length": {Pieces: []int{63, 1, 1}},
			"two records":                {HelloRecords: 2},
			"ten records in pieces":      {HelloSize: 1900, HelloRecords: 10, Pieces: []int{3, 193, 2, 700}},
			"no SNI":                     {NoSNI: true},
			"another SNI":                {Domain: "other.example"},
			"broken extensions":          {BrokenExtensions: true},
			"tiny records afterwards":    {RecordSize: 7},
			"iOS's long records":         {RecordSize: 16408},
			"dd in pieces":               {Mode: mt.Secure, Pieces: []int{1, 2, 53, 7}},
		} {
			t.Run(name, func(t *testing.T) {
				o.Secret = alice
				lab.Check(t, mt.Connect(t, r.Client.With(t).Dial(edge4), o).Echo(40_000))
			})
		}
	})
}

func TestClocks(t *testing.T) {
	r := newRig(t).start(config{})
	for _, skew := range []time.Duration{4 * time.Second, -4 * time.Second, 5 * time.Minute, -5 * time.Minute} {
		r.connect(mt.Options{Time: time.Now().Add(skew)})
	}
	r.connect(mt.Options{Time: time.Unix(86_400, 0)}) // seconds since boot

	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		r.wantMasked(edge4, mt.NewOpening(mt.Options{Secret: alice, Time: time.Now().Add(skew)}).Flight)
	}
	r.WaitRefused(2, "clock")
	why := r.Cmd("user", "why", "alice")
	if !strings.Contains(why, "clock") || !strings.Contains(why, "behind") {
		t.Errorf("user why does not name the clock:\n%s", why)
	}
}

func TestOnlyTheChosenModesAreServed(t *testing.T) {
	t.Parallel()
	for _, served := range mt.Modes {
		t.Run(served.String(), func(t *testing.T) {
			r := newRig(t).start(config{MTProto: fmt.Sprintf("modes = [%q]", served)})
			for _, mode := range mt.Modes {
				if o := (mt.Options{Secret: alice, Mode: mode}); mode == served {
					r.connect(o)
				} else {
					r.wantMasked(edge4, mt.NewOpening(o).Flight)
				}
			}
			if visits := r.DC.Visits.Len(); visits != 1 {
				t.Errorf("%d clients reached the DC, want 1", visits)
			}
		})
	}
}

func TestWrongSecretIsMasked(t *testing.T) {
	forEachDestination(t, config{}, func(t *testing.T, r *rig, far *fake.Telegram) {
		for _, mode := range mt.Modes {
			// Not even the pool's own secret is a user's.
			r.wantMasked(edge4, mt.NewOpening(mt.Options{Secret: gate, Mode: mode}).Flight)
		}
		r.WaitRefused(len(mt.Modes), "stranger")
		if n := far.Visits.Len() + far.Strangers.Len() + far.Probes.Len(); n > 0 {
			t.Errorf("%d strangers got past the gateway", n)
		}
	})
}

func TestOneUsersHelloCannotWrapAnothersOpening(t *testing.T) {
	t.Parallel()
	for _, d := range destinations {
		if d.name == "worker" {
			continue // there it is the worker that ends FakeTLS
		}
		t.Run(d.name, func(t *testing.T) {
			r := newRig(t)
			far := d.start(r, config{})
			c, err := mt.Handshake(r.Client.Dial(edge4), mt.Options{Secret: alice, InnerSecret: bob})
			lab.Check(t, err)
			testbed.WantEnd(t, c)
			r.WaitRefused(1, "bad_protocol")
			if far.Visits.Len() > 0 {
				t.Error("the client got through")
			}
		})
	}
}

// Apps open connections long before they use them.
func TestSilenceDoesNotCountAgainstTheHandshake(t *testing.T) {
	r := newRig(t).start(config{Listen: `handshake_timeout = "500ms"`})
	silent := r.Client.Dial(edge4)
	r.WaitMetric(1, "mmgate_waiting_connections")
	for round := range 2 { // two whole deadlines pass
		slow := r.Client.Dial(edge4)
		_, err := slow.Write([]byte("\x16\x03\x01"))
		lab.Check(t, err)
		r.WaitRefused(round+1, "handshake_timeout")
	}
	mt.Connect(t, silent, mt.Options{Secret: alice, Mode: mt.Secure})
}

func TestSilentClientsAreCappedAndKeepNobodyOut(t *testing.T) {
	const limit, silent = 16, 100
	r := newRig(t).start(config{Top: "loops = 1", Tables: fmt.Sprintf("[limits]\nwaiting = %d", limit)})
	var conns []net.Conn
	for range silent {
		conns = append(conns, r.Client.Dial(edge4))
	}
	r.WaitRefused(silent-limit, "too_many_waiting")
	r.WaitMetric(limit, "mmgate_waiting_connections")
	testbed.WantEnd(t, conns[0])
	r.connect(mt.Options{})
}

func TestReplayIsMaskedOnEveryLoopAndListener(t *testing.T) {
	const tries = 6 // each from another port, which picks the loop
	r := newRig(t).start(config{Top: "loops = 4", Tables: "[[listen]]\naddr = \":8443\"\nto = \"telegram\""})
	all := append(kinds(alice), mt.Options{Secret: alice, Time: time.Unix(3600, 0)})
	for i, o := range all {
		opening := r.use(o)
		for try := range tries {
			r.wantMasked([]string{edge4, edge6, lab.Addr(lab.Edge4, 8443)}[try%3], opening.Flight)
		}
		r.WaitRefused((i+1)*tries, "replay")
	}
	if visits := r.DC.Visits.Len(); visits != len(all) {
		t.Errorf("%d clients reached the DC, want %d", visits, len(all))
	}
}

// use makes one short connection, and returns what an observer could record of it.
func (r *rig) use(o mt.Options) *mt.Opening {
	r.T.Helper()
	opening, conn := mt.NewOpening(o), r.Client.Dial(edge4)
	defer conn.Close()
	c, err := opening.Open(conn)
	lab.Check(r.T, err)
	lab.Check(r.T, c.Echo(64))
	return opening
}

func TestNobodyPushesAnothersHandshakeOutOfTheCache(t *testing.T) {
	const capacity = 200
	r := newRig(t).start(config{Tables: fmt.Sprintf("[limits]\nreplay = %d", capacity)})
	recorded := r.use(mt.Options{Secret: alice, Mode: mt.Secure})
	for range 2 * capacity {
		r.use(mt.Options{Secret: bob, Mode: mt.Secure})
		r.wantMasked(edge4, mt.NewOpening(mt.Options{Secret: gate, Mode: mt.Secure}).Flight)
	}
	r.wantMasked(edge4, recorded.Flight)
	r.WaitRefused(1, "replay")
}

func TestBrokenClientsDisturbNobody(t *testing.T) {
	forEachDestination(t, config{}, func(t *testing.T, r *rig, far *fake.Telegram) {
		bystander := r.connect(mt.Options{Secret: bob})
		for _, o := range []mt.Options{{Secret: alice}, {Secret: alice, Mode: mt.Secure}} {
			for cut := range 70 {
				flight, conn := mt.NewOpening(o).Flight, r.Client.Dial(edge4)
				if cut >= 60 {
					cut = len(flight) - cut%2 // whole, or nearly
				}
				_, err := conn.Write(flight[:cut])
				lab.Check(t, err)
				lab.Check(t, conn.SetLinger(cut%3-1)) // now and then a reset
				conn.Close()
			}
		}
		garbled := r.connect(mt.Options{})
		_, err := garbled.Conn.Write([]byte("not a TLS record"))
		lab.Check(t, err)
		testbed.WantEnd(t, garbled)
		garbled.Close()

		exercise(t, bystander)
		r.WaitMetric(1, "mmgate_connections")
		lab.EventuallyEqual(t, "the connections behind the gateway", 1, far.Open)
	})
}
