package tagged

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mmgate/test/internal/fakemiddle"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

// upgrade returns when the old process has gone, so whatever still works has moved.
func (w *rig) upgrade() {
	w.T.Helper()
	w.Cmd("upgrade")
	w.Await("the old process to exit", func() bool { return len(w.Pids()) == 1 })
}

// keepBusy has each client upload, download and echo until stop is called.
func keepBusy(t *testing.T, clients []client) (stop func()) {
	var stopping atomic.Bool
	var busy sync.WaitGroup
	for i, c := range clients {
		busy.Go(func() {
			for round := 0; !stopping.Load(); round++ {
				c.SetDeadline(time.Now().Add(lab.Patience))
				size := 100 + (i*7919+round*104729)%(200<<10)
				if err := errors.Join(c.Upload(size), c.Download(size), c.Echo(size%3000)); err != nil {
					t.Errorf("client %d in round %d: %v", i, round, err)
					return
				}
				time.Sleep(10 * time.Millisecond) // leaves the CPU to the upgrades
			}
		})
	}
	stop = func() {
		stopping.Store(true)
		busy.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// The link has more clients than one batch takes, and its loop differs from one process to the next.
func TestClientsMoveWithTheirLinksInMidTransfer(t *testing.T) {
	const busyCount, idleCount = 6, 300
	w := newRig(t, fakemiddle.Options{})
	w.Write("list.conf", w.middle.List(2))
	w.startTagged("links = 2").WaitMetric(2, "mmgate_middle_links")
	clients := make([]client, busyCount+idleCount)
	for i := range clients {
		clients[i] = w.viaMiddle(mt.Options{Mode: mt.Modes[i%len(mt.Modes)]})
	}
	stop := keepBusy(t, clients[:busyCount])
	for _, loops := range []int{1, 3, 2} {
		w.loops = loops
		w.configure(tagged + files + "links = 2")
		w.upgrade()
		w.WaitMetric(float64(len(clients)), "mmgate_tagged_clients")
		// The links that moved have their slots back, so none pile up.
		lab.EventuallyEqual(t, "the links", 2, w.middle.Links)
	}
	stop()
	var counted int64
	for _, c := range clients {
		c.SetDeadline(time.Now().Add(lab.Patience))
		lab.Check(t, c.Echo(64))
		counted += c.WireSent.Load() + c.WireReceived.Load()
	}
	lab.EventuallyEqual(t, "alice's bytes", counted, func() int64 { return w.billed("alice") })
	if visits := len(w.middle.Visits()); visits != len(clients) {
		t.Errorf("the middle proxy saw %d clients, want %d", visits, len(clients))
	}
	if !w.viaMiddle(mt.Options{}).sharesLinkWithAny(clients) {
		t.Error("a new client did not get a link that has moved")
	}
}

func (c client) sharesLinkWithAny(others []client) bool {
	for _, other := range others {
		if c.visit.SharesLink(other.visit) {
			return true
		}
	}
	return false
}

func TestUnreadAnswersMove(t *testing.T) {
	const size = 12 << 20
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	c := w.viaMiddle(mt.Options{})
	lab.Check(t, c.AskDownload(size))
	holds := func() bool { return w.Metric("mmgate_tagged_held_bytes") > size/3 }
	w.Await("answers to wait in the old process", holds)
	w.upgrade()
	w.Await("them to wait in the new one", holds)
	c.SetDeadline(time.Now().Add(lab.Patience))
	lab.Check(t, c.ReadDownload(size))
	w.WaitMetric(0, "mmgate_tagged_held_bytes")
	lab.EventuallyEqual(t, "alice's bytes", c.WireSent.Load()+c.WireReceived.Load(), func() int64 { return w.billed("alice") })
}

func TestLinksThatTheNewConfigDoesNotWantKeepTheirClients(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("")
	c := w.viaMiddle(mt.Options{})
	w.configure("")
	for range 2 { // the second upgrade moves a retired link
		w.upgrade()
		c.SetDeadline(time.Now().Add(lab.Patience))
		lab.Check(t, c.Echo(64))
		w.direct(mt.Options{})
		lab.EventuallyEqual(t, "the links", 1, w.middle.Links)
	}
	c.Close()
	lab.EventuallyEqual(t, "the links", 0, w.middle.Links)
}

func TestAMovedClientIsCutWithItsUserOrItsLink(t *testing.T) {
	w := newRig(t, fakemiddle.Options{}).startTagged("links = 1")
	alices, bobs := w.viaMiddle(mt.Options{}), w.viaMiddle(w.AddUser("bob", ""))
	w.upgrade()
	w.Cmd("user", "rm", "bob")
	lab.EventuallyEqual(t, "the clients that the middle proxy knows", 1, w.middle.Clients)
	if bobs.Echo(64) == nil {
		t.Error("bob is still served")
	}
	alices.visit.KillLink()
	w.WaitRefused(1, "link_lost")
	w.WaitMetric(0, "mmgate_tagged_clients")
	w.waitOn()
	w.viaMiddle(mt.Options{})
}
