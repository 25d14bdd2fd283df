package e2e

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"testing"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

func TestEachClientReachesItsDC(t *testing.T) {
	r := newRig(t)
	dcs, c := map[int]*fake.Telegram{}, config{}
	for dc, addr := range map[int]string{1: "127.0.0.1:5001", 2: "127.0.0.1:5002", 203: "[::1]:5203", 10002: "[::1]:5102"} {
		dcs[dc] = fake.NewDC(t, r.Edge.Listen(addr))
		c.DCs += fmt.Sprintf("%d = [%q]\n", dc, addr)
	}
	r.start(c)
	for asked, want := range map[int]int{1: 1, 2: 2, -2: 2, 203: 203, -203: 203, 10002: 10002, -10002: 10002, 77: 2, -32768: 2} {
		for _, mode := range mt.Modes {
			before := dcs[want].Visits.Len()
			r.connect(mt.Options{Mode: mode, DC: asked})
			if visits := dcs[want].Visits.All(); len(visits) != before+1 || visits[before].DC != want {
				t.Errorf("a %v client of DC %d: DC %d saw %+v", mode, asked, want, visits[before:])
			}
		}
	}
	r.WaitMetric(float64(2*len(mt.Modes)), "mmgate_unknown_dcs_total")
}

func TestSilentIPv6GivesWayToIPv4AndIsRemembered(t *testing.T) {
	r := newRig(t)
	r.Edge.Sh(lab.Need(t, "nft") + ` 'add table ip6 hole; add chain ip6 hole in { type filter hook input priority 0; };
		add rule ip6 hole in tcp dport 4430 counter drop'`)
	dropped := func() string { return r.Edge.Sh("nft list table ip6 hole") }
	r.start(config{DCs: fmt.Sprintf(`2 = ["[::1]:4430", %q]`, dcAddr)})

	r.connect(mt.Options{})
	after := dropped()
	if strings.Contains(after, "packets 0 ") {
		t.Fatal("IPv6 was not tried")
	}
	for range 5 {
		r.connect(mt.Options{})
	}
	if now := dropped(); now != after {
		t.Errorf("IPv6 was tried again: from\n%sto\n%s", after, now)
	}
}

func TestDCErrorIsRelayedAsItIs(t *testing.T) {
	r := newRig(t)
	unknownKey := []byte("\x6c\xfe\xff\xff") // -404
	dc := fake.Serve(t, r.Edge.Listen("127.0.0.1:5002"), func(conn net.Conn) {
		if c, err := mt.Accept(conn); err == nil {
			if _, err := c.Recv(); err == nil {
				_ = c.Send(unknownKey) // the client reports a loss
			}
		}
	})
	r.start(config{DCs: fmt.Sprintf("2 = [%q]", dc.Addr())})
	for _, o := range kinds(alice) {
		c, err := mt.Handshake(r.Client.Dial(edge4), o)
		lab.Check(t, err)
		lab.Check(t, c.Send(mt.Pattern(64)))
		if got, err := c.Recv(); err != nil || !bytes.Equal(got, unknownKey) {
			t.Errorf("%v client, %v framing: got %x, %v", o.Mode, o.Framing, got, err)
		}
		testbed.WantEnd(t, c)
	}
}

func TestDeadDCEndsTheClientAndIsExplained(t *testing.T) {
	r := newRig(t).start(config{})
	r.DC.Close()
	c, err := mt.Handshake(r.Client.Dial(edge4), mt.Options{Secret: alice})
	lab.Check(t, err)
	testbed.WantEnd(t, c)
	r.WaitRefused(1, "no_backend")
	r.WaitLog("connection refused")

	fake.NewDC(t, r.Edge.Listen(dcAddr))
	r.connect(mt.Options{})
}

func TestHalfClosedClientGetsItsDownload(t *testing.T) {
	const size = 3 << 20
	forEachDestination(t, config{}, func(t *testing.T, r *rig, _ *fake.Telegram) {
		for _, mode := range mt.Modes {
			c := r.connect(mt.Options{Mode: mode})
			lab.Check(t, c.AskDownload(size))
			lab.Check(t, c.CloseWrite())
			lab.Check(t, c.ReadDownload(size))
			testbed.WantEnd(t, c)
		}
	})
}

func TestStalledClientHoldsUpNobodyAndLosesNothing(t *testing.T) {
	const size = 16 << 20 // more than the sockets on the way can hold
	forEachDestination(t, config{Top: "loops = 1"}, func(t *testing.T, r *rig, _ *fake.Telegram) {
		stalled := r.connect(mt.Options{})
		lab.Check(t, stalled.AskDownload(size))
		exercise(t, r.connect(mt.Options{Secret: bob}))
		lab.Check(t, stalled.ReadDownload(size))
	})
}
