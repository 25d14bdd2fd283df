package upgrade

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const upgrades = 20

// A scenario opens its connections before the first upgrade. It returns what to do after each
// upgrade, which may be nil, and after the last.
type scenario func(*load) (each, last func())

func TestTwentyUpgradesUnderEveryKindOfTraffic(t *testing.T) {
	r := start(t, "loops = 2")
	r.AddUser("throttled", fmt.Sprint(`"rate_limit_down_bps": `, 8*slowRate))
	upgradeUnderTDLib := r.serveTDLib()
	traffic := r.newLoad()
	earlier := len(r.clients()) + 1 // with the one that expires
	var afterEach, afterLast []func()
	for _, open := range []scenario{expires, idle, busy, stalled, throttled, halfClosed, silent} {
		each, last := open(traffic)
		afterLast = append(afterLast, last)
		if each != nil {
			afterEach = append(afterEach, each)
		}
	}
	lasting, opened := r.clients()[earlier:], time.Now()
	traffic.keepArriving(paths...)
	traffic.keepFlow()
	traffic.settle()

	for i := range upgrades {
		old, upgrade := r.Pid(), r.tryUpgrade
		if mode, ok := map[int]mt.Mode{5: mt.TLS, 15: mt.Secure}[i]; ok {
			upgrade = func() (counts, error) { return upgradeUnderTDLib(mode) }
		}
		got, err := upgrade()
		lab.Check(t, err)
		if got.Moved < len(lasting) || got.Closed != 0 || got.Kept != 0 {
			t.Fatalf("upgrade %d reports %+v, with at least %d connections open", i, got, len(lasting))
		}
		r.waitGone(old)
		for _, step := range afterEach {
			step()
		}
		traffic.settle()
	}
	age := time.Since(opened)
	traffic.stop()
	for _, step := range afterLast {
		step()
	}

	if peers := slices.Compact(r.udpPeers.All()); len(peers) != 1 {
		t.Errorf("the UDP backend saw one flow come from %v", peers)
	}
	r.WaitMetric(0, "mmgate_connections")
	r.WaitMetric(0, "mmgate_backend_connections", `pool="echo"`)
	lab.EventuallyEqual(t, "the middle proxy's clients", 0, r.middle.Clients)
	r.wantBilled()
	lines := r.wantLogged(2) // and TDLib's
	for s, line := range lines {
		if s.path != masked && s.path != expiring && line.Outcome != "ok" || line.To == "" {
			t.Errorf("%v is logged as %+v", s, line)
		}
	}
	for _, s := range lasting[:len(paths)] { // the time that a batch is in flight may be left out
		if lines[s].Seconds < age.Seconds()/2 {
			t.Errorf("%v lasted over %v, and is logged as %+v", s, age, lines[s])
		}
	}
}

// serveTDLib starts DC 1. It returns a function that has TDLib ping that DC, which upgrades the
// gateway before it answers. So TDLib's one connection starts in one process and ends in the next.
func (r *rig) serveTDLib() func(mt.Mode) (counts, error) {
	type result struct {
		counts
		err error
	}
	results := make(chan result, upgrades)
	fake.Serve(r.T, r.Edge.Listen(tdlibDC), func(conn net.Conn) {
		c, err := mt.Accept(conn)
		for first := true; err == nil; first = false {
			var packet []byte
			if packet, err = c.Recv(); err != nil {
				return
			}
			if first {
				got, err := r.tryUpgrade()
				results <- result{got, err}
			}
			err = c.Send(packet)
		}
	})
	return func(mode mt.Mode) (counts, error) {
		ping := r.Client.TDLib(lab.Edge4, direct.port, mode.LinkSecret(mt.Secret("bob")))
		if ping.Code != 0 || len(results) != 1 {
			return counts{}, fmt.Errorf("TDLib in mode %v, after %d connections: %s", mode, len(results), ping.Output())
		}
		got := <-results
		return got.counts, got.err
	}
}

func (r *rig) hangUpAll(all []*stream) {
	r.T.Helper()
	r.echoAll(all)
	for _, s := range all {
		lab.Check(r.T, s.hangUp())
	}
}

// expires has an idle timeout that is shorter than all the upgrades and longer than one, so a timer
// that began anew in each process would never fire.
func expires(l *load) (each, last func()) {
	s := l.connect(expiring)
	var err error
	each = func() {
		if !errors.Is(err, syscall.ECONNRESET) {
			s.SetDeadline(time.Now().Add(4 * idleLimit / upgrades))
			_, err = s.Read(make([]byte, 1))
		}
	}
	return each, func() {
		if !errors.Is(err, syscall.ECONNRESET) {
			l.T.Errorf("%v has outlived its idle timeout: %v", s, err)
		}
	}
}

func idle(l *load) (each, last func()) {
	all := l.connectAll(paths...)
	return nil, func() { l.hangUpAll(all) }
}

func busy(l *load) (each, last func()) {
	all := l.connectAll(paths...)
	for _, s := range all {
		l.keepBusy(s)
	}
	return nil, func() { l.hangUpAll(all) }
}

// stalled clients read a little after each upgrade, so every buffer on their path is full at the next.
func stalled(l *load) (each, last func()) {
	const step, backlog = 32 << 10, 1 << 20
	all := l.connectAll(paths...)
	ends := make([]int, len(all))
	for i, s := range all {
		ends[i] = s.begin(upgrades*step + backlog)
	}
	each = func() {
		for _, s := range all {
			lab.Check(l.T, s.receiveUntil(s.received+step))
		}
	}
	return each, func() {
		for i, s := range all {
			lab.Check(l.T, s.finish(ends[i]))
		}
		l.hangUpAll(all)
	}
}

// throttled clients always wait for a listener's or a user's rate limit.
func throttled(l *load) (each, last func()) {
	began := time.Now()
	all := l.connectAll(slow, direct.as("throttled"))
	for _, s := range all {
		l.repeat(0, func(int) error { return s.echo(160 * unit) })
	}
	return nil, func() {
		most := slowRate * (time.Since(began) + (upgrades+1)*burst).Seconds()
		for _, s := range all {
			if got := s.down.Load(); float64(got) > most {
				l.T.Errorf("%v got %d bytes, and its rate allows %.0f", s, got, most)
			}
		}
		l.hangUpAll(all)
	}
}

// burst is how much of its rate a client may use at once.
const burst = 250 * time.Millisecond

// halfClosed has a client and a backend that have closed their side and still read, and Telegram
// clients who have closed theirs with a download on its way.
func halfClosed(l *load) (each, last func()) {
	const download = 1 << 20
	closedClient, talkingServer := l.pair()
	talkingClient, closedServer := l.pair()
	pairs := [][2]*stream{{closedClient, talkingServer}, {closedServer, talkingClient}}
	for _, p := range pairs {
		lab.Check(l.T, p[0].CloseWrite())
		lab.Check(l.T, p[1].expectEOF())
	}
	downloads := l.connectAll(direct, worker, rekeyed.dd())
	for _, s := range downloads {
		lab.Check(l.T, s.telegram.AskDownload(download))
		lab.Check(l.T, s.CloseWrite())
	}
	each = func() {
		for _, p := range pairs {
			lab.Check(l.T, p[1].sendTo(p[0], 10*unit))
		}
	}
	return each, func() {
		for _, p := range pairs {
			lab.Check(l.T, p[1].CloseWrite())
			lab.Check(l.T, p[0].expectEOF())
		}
		for _, s := range downloads {
			s.SetDeadline(time.Now().Add(lab.Patience))
			lab.Check(l.T, s.telegram.ReadDownload(download))
			lab.Check(l.T, s.expectEOF())
		}
	}
}

// silent clients connect to one process, and send their first byte to the next.
func silent(l *load) (each, last func()) {
	next, s := 0, l.silent(direct)
	finish := func() {
		s.SetDeadline(time.Now().Add(lab.Patience))
		lab.Check(l.T, s.open())
		lab.Check(l.T, s.hangUp())
	}
	return func() {
		finish()
		next++
		s = l.silent(paths[next%len(paths)])
	}, finish
}
