package tagged

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// The fake itself fails a test on a wrong checksum, sequence number or flag.

func TestTDLibPingsThroughTheMiddleProxy(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("")
	for _, mode := range mt.Modes {
		before := len(w.middle.Visits())
		if result := w.Client.TDLib(lab.Edge4, 443, mode.LinkSecret(alice)); result.Code != 0 {
			t.Fatalf("%v: %s", mode, result.Output())
		}
		visits := w.middle.Visits()[before:]
		if len(visits) == 0 {
			t.Fatalf("%v: the ping did not pass the middle proxy", mode)
		}
		if v := visits[0]; v.Tag != tag || v.Client.Addr().String() != lab.Client4 || v.Proxy.String() != edge4 ||
			v.Abridged || !v.Unencrypted || !v.CRC32C {
			t.Errorf("%v: the middle proxy saw %+v", mode, v)
		}
	}
}

func TestTelethonPingsInAbridgedFraming(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("")
	if result := w.Client.Telethon(lab.Edge4, 443, alice, "abridged"); result.Code != 0 {
		t.Fatal(result.Output())
	}
	if visits := w.middle.Visits(); len(visits) != 1 || !visits[0].Abridged || visits[0].Tag != tag {
		t.Errorf("the middle proxy saw %+v", visits)
	}
}

func TestEveryFramingAndChecksum(t *testing.T) {
	t.Parallel()
	for name, crc32 := range map[string]bool{"CRC32": true, "CRC32C": false} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t, fakemiddle.Options{CRC32: crc32}).startTagged("")
			for _, o := range []mt.Options{
				{Mode: mt.Classic, Framing: mt.Abridged},
				{Mode: mt.Classic, Framing: mt.Intermediate, Coalesce: true},
				{Mode: mt.Secure},
				{Mode: mt.TLS, Coalesce: true},
				{Mode: mt.TLS, RecordSize: 77, HelloSize: 1800},
			} {
				c := w.viaMiddle(o)
				if v := c.visit; v.Tag != tag || v.CRC32C == crc32 || v.Abridged != (c.Framing == mt.Abridged) || v.Unencrypted {
					t.Errorf("%+v: the middle proxy saw %+v", o, v)
				}
				exercise(t, c)
			}
			w.WaitMetric(0, "mmgate_tagged_held_bytes")
		})
	}
}

func exercise(t *testing.T, c client) {
	const longestShortPrefix, largest = 126 * 4, 1<<20 - 4096
	for _, size := range []int{56, longestShortPrefix, longestShortPrefix + 4, 16 << 10, largest} {
		lab.Check(t, c.Echo(size))
		c.Acks = nil
		lab.Check(t, c.SendQuick(mt.Pattern(size)))
		if got, err := c.Recv(); !bytes.Equal(got, mt.Pattern(size)) || !slices.Equal(c.Acks, []uint32{fakemiddle.AckToken}) {
			t.Fatalf("%v, %d bytes: got %d bytes, the acks %x, %v", c.Framing, size, len(got), c.Acks, err)
		}
	}
	const unknownKey = "\x6c\xfe\xff\xff" // -404
	lab.Check(t, c.visit.Send([]byte(unknownKey)))
	if got, err := c.Recv(); string(got) != unknownKey {
		t.Errorf("%v: an error arrived as %x, %v", c.Framing, got, err)
	}
}

func TestManyClientsShareAFewLinks(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(2))
	w.startTagged("")
	clients := make([]client, 100)
	for i := range clients {
		clients[i] = w.viaMiddle(mt.Options{Mode: mt.Modes[i%len(mt.Modes)]})
	}
	var busy sync.WaitGroup
	for i, c := range clients {
		busy.Go(func() {
			for _, move := range []func(int) error{c.Upload, c.Download, c.Echo} {
				if err := move(i * 1500); err != nil {
					t.Errorf("client %d: %v", i, err)
				}
			}
		})
	}
	busy.Wait()
	if links := w.middle.PeakLinks(); links > 16 {
		t.Errorf("%d links", links)
	}
	w.WaitMetric(float64(len(clients)), "mmgate_tagged_clients")
	for _, c := range clients {
		c.Close()
	}
	lab.EventuallyEqual(t, "the clients that the middle proxy knows", 0, w.middle.Clients)
	w.WaitMetric(0, "mmgate_connections")
}

// With one link, half of the clients are accepted by a loop that has none.
func TestPingsAndUnknownMessagesDisturbNobody(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	for _, size := range []int{0, 8, 12, 16, 20, 100, 1000, 300 << 10} {
		c := w.viaMiddle(mt.Options{})
		lab.Check(t, c.visit.SendUnknown(size))
		lab.Check(t, c.Echo(64))
	}
	lab.EventuallyEqual(t, "the links", 2, w.middle.Links)
	lab.EventuallyEqual(t, "the pongs", w.middle.Ping(), w.middle.Pongs)
}

func TestTheDCPicksTheServer(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	media := fakemiddle.New(t, w.Client.Listen(lab.Client4+":8889"), fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(2)+fmt.Sprintf("proxy_for -2 %s;\nproxy_for 203 %[1]s;\n", media.Addr()))
	w.startTagged("")
	for dc, server := range map[int]*fakemiddle.Server{2: w.middle, -2: media, 203: media, -203: media, 4: w.middle, 77: w.middle} {
		if c := w.connect(mt.Options{DC: dc}); server.Find(c.LocalAddr()) == nil {
			t.Errorf("DC %d did not reach %s", dc, server.Addr())
		}
	}
}

func TestBothFamiliesOnEitherSide(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	middle6 := fakemiddle.New(t, w.Client.Listen(lab.Addr(lab.Client6, 8888)), fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(1))
	w.Write("list6.conf", middle6.List(2))
	w.startTagged(`middle_config_v6 = "list6.conf"`)
	lab.Eventually(t, "links in both families", func() bool {
		return w.Metric("mmgate_middle_links", `dc="1"`) > 0 && w.Metric("mmgate_middle_links", `dc="2"`) > 0
	})
	for dc, server := range map[int]*fakemiddle.Server{1: w.middle, 2: middle6} {
		for _, addr := range []string{edge4, edge6} {
			c := w.connectOver(w.Client.Dial(addr), mt.Options{DC: dc})
			if v := server.Visit(c.LocalAddr()); v.Proxy.String() != addr {
				t.Errorf("a client of %s: %s saw %+v", addr, server.Addr(), v)
			}
		}
	}
}

func TestTheAddressOfAPROXYHeaderReachesTheMiddleProxy(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.startTagged(fmt.Sprintf("[[listen]]\naddr = \":444\"\nto = \"telegram\"\nproxy_protocol = [%q]", lab.Client4))
	conn := w.Client.Dial(lab.Edge4 + ":444")
	fmt.Fprint(conn, "PROXY TCP4 192.0.2.7 203.0.113.5 5000 443\r\n")
	w.connectOver(conn, mt.Options{})
	if visits := w.middle.Visits(); len(visits) != 1 || visits[0].Client != netip.MustParseAddrPort("192.0.2.7:5000") {
		t.Errorf("the middle proxy saw %+v", visits)
	}
}

func TestAUsersOwnTagWins(t *testing.T) {
	own := strings.Repeat("b0", 16)
	w := newRig(t, fakemiddle.Options{}).startTagged("")
	bob := w.AddUser("bob", `"user_ad_tag": "`+own+`"`)
	if bobs, alices := w.viaMiddle(bob).visit.Tag, w.viaMiddle(mt.Options{}).visit.Tag; bobs != own || alices != tag {
		t.Errorf("bob has the tag %s, and alice %s", bobs, alices)
	}
}

func TestAUsersOwnTagWorksAlone(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).start(files)
	bob := w.AddUser("bob", `"user_ad_tag": "`+tag+`"`)
	w.direct(mt.Options{})
	if w.middle.PeakLinks() != 0 {
		t.Error("a link was opened before any client had a tag")
	}
	w.connect(bob)
	w.waitOn()
	if got := w.viaMiddle(bob).visit.Tag; got != tag {
		t.Errorf("bob has the tag %s", got)
	}
	w.direct(mt.Options{})
}
