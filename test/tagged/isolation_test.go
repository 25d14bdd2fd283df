package tagged

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

var intermediate = mt.Options{Mode: mt.Classic, Framing: mt.Intermediate}

func TestADeadLinkTakesOnlyItsOwnClients(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(*fakemiddle.Visit){
		"closed":       (*fakemiddle.Visit).KillLink,
		"bad checksum": func(v *fakemiddle.Visit) { _ = v.SendDamaged(mt.Pattern(64)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newRig(t, fakemiddle.Options{}).startTagged("links = 4")
			w.WaitMetric(4, "mmgate_middle_links", `dc="2"`)
			var clients []client
			for range 12 {
				clients = append(clients, w.viaMiddle(mt.Options{}))
			}
			kill(clients[0].visit)
			lost := 0
			for _, c := range clients {
				if !c.visit.SharesLink(clients[0].visit) {
					lab.Check(t, c.Echo(64))
				} else if lost++; testbed.WantCut(w.T, c.Conn) != 0 {
					t.Errorf("%v got bytes from a dead link", c.LocalAddr())
				}
			}
			if lost == len(clients) {
				t.Error("all clients were on one link")
			}
			w.WaitRefused(lost, "link_lost")
			w.WaitLog("a middle proxy link died")
			w.WaitMetric(4, "mmgate_middle_links", `dc="2"`)
			w.viaMiddle(mt.Options{})
		})
	}
}

func TestTheServerClosesOneClientAfterItsLastAnswer(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	closed, other := w.viaMiddle(mt.Options{}), w.viaMiddle(mt.Options{})
	lab.Check(t, closed.visit.Send(mt.Pattern(2<<20)))
	lab.Check(t, closed.visit.Close())
	lab.Check(t, other.Echo(64))
	if got, err := closed.Recv(); !slices.Equal(got, mt.Pattern(2<<20)) {
		t.Fatalf("the last answer has %d bytes, %v", len(got), err)
	}
	if _, err := closed.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the connection ended with %v", err)
	}
}

func TestAClientThatStopsReadingSuffersAlone(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.Edge.Sysctl("net.ipv4.tcp_wmem", "4096 16384 262144") // or the kernel would hold megabytes
	w.Client.Sysctl("net.ipv4.tcp_rmem", "4096 131072 262144")
	w.startTagged("links = 1")
	slow, other := w.viaMiddle(mt.Options{}), w.viaMiddle(mt.Options{})

	const pause = 4 << 20 // what an app asks for at once
	lab.Check(t, slow.AskDownload(pause))
	lab.Eventually(t, "the answers to pile up", func() bool { return w.Metric("mmgate_tagged_held_bytes") > pause/2 })
	lab.Check(t, other.Download(1<<20))
	lab.Check(t, slow.ReadDownload(pause))

	lab.Check(t, slow.AskDownload(20<<20))
	w.WaitRefused(1, "slow_client")
	if why := w.Cmd("user", "why", "alice"); !strings.Contains(why, "read too slowly") {
		t.Errorf("user why does not show the cut:\n%s", why)
	}
	testbed.WantCut(w.T, slow.Conn)
	lab.Check(t, other.Download(1<<20))
	w.WaitMetric(0, "mmgate_tagged_held_bytes")
	lab.EventuallyEqual(t, "the clients that the middle proxy knows", 1, w.middle.Clients)
}

func announce(t *testing.T, c client, size int, body []byte) {
	_, err := c.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(size)), body...))
	lab.Check(t, err)
}

func TestHalfSentPacketsStayWithinTheBound(t *testing.T) {
	const bound, size, hoarders = 4 << 20, 1000 << 10, 10
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1\n[limits]\ntagged_memory = \"4MiB\"")
	honest := w.viaMiddle(mt.Options{})
	for range hoarders {
		announce(t, w.viaMiddle(intermediate), size, mt.Pattern(size-4))
	}
	w.WaitRefused(hoarders-bound/size, "memory")
	lab.Eventually(t, "memory to be within its bound", func() bool {
		held := w.Metric("mmgate_tagged_held_bytes")
		return held > bound-size && held <= bound
	})
	lab.Check(t, honest.Echo(64))
	lab.Check(t, honest.Upload(1<<20))
}

func TestABadLengthEndsOnlyThatClient(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	other := w.viaMiddle(mt.Options{})
	lengths := []int{0, 63, 1 << 20, 1<<31 - 4}
	for _, length := range lengths {
		c := w.viaMiddle(intermediate)
		announce(t, c, length, nil)
		testbed.WantCut(w.T, c.Conn)
	}
	w.WaitRefused(len(lengths), "bad_protocol")
	lab.Check(t, other.Echo(64))
}

func TestABusyServerHoldsUploadsBackAndLosesNothing(t *testing.T) {
	w := newRig(t, fakemiddle.Options{})
	w.Edge.Sysctl("net.ipv4.tcp_wmem", "4096 16384 65536")
	w.Edge.Sysctl("net.ipv4.tcp_rmem", "4096 65536 262144")
	w.startTagged("links = 1")
	c := w.viaMiddle(mt.Options{})
	w.middle.Freeze()
	done := make(chan error, 1)
	go func() { done <- c.Upload(8 << 20) }()
	lab.Eventually(t, "the link to fill", func() bool {
		return w.Metric("mmgate_listener_bytes_total", `direction="up"`) > 1<<20
	})
	w.middle.Thaw()
	lab.Check(t, <-done)
}
