package blocks

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"mmgate/gateway/internal/mtproto"
)

var defaults = Settings{Prefix4: 16, Prefix6: 32}

// sim is a detector whose clock the test moves.
type sim struct {
	*Detector
	t    testing.TB
	time time.Time
}

func newSim(t testing.TB) *sim { return simAt(t, time.Date(2026, 3, 1, 11, 59, 0, 0, time.UTC)) }

func simAt(t testing.TB, start time.Time) *sim {
	s := &sim{t: t, time: start}
	s.Detector = New(slog.New(slog.DiscardHandler), func() time.Time { return s.time }, defaults.ByPrefix())
	return s
}

func addr(network, host int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(network), byte(host >> 8), byte(host)})
}

// run calls f every step, and judges as the gateway does.
func (s *sim) run(length, step time.Duration, f func()) {
	for passed := time.Duration(0); passed < length; passed += Interval {
		if passed%step == 0 {
			f()
		}
		s.time = s.time.Add(Interval)
		s.Judge()
	}
}

// apps is run for apps that open a connection every ten seconds.
func (s *sim) apps(length time.Duration, f func()) { s.run(length, 10*time.Second, f) }

func (s *sim) succeed(from netip.Addr, user string) {
	who, _ := s.Admitted(from, user, mtproto.TLS)
	s.Passed(who, Reply)
	s.Passed(who, Freeze)
}

func (s *sim) stall(from netip.Addr, user string, stage Stage) {
	who := CustomerAt(from)
	if stage != Hello {
		who, _ = s.Admitted(from, user, mtproto.TLS)
	}
	s.Stalled(who, Stall{Stage: stage})
}

// visit opens a connection for each of a network's customers, who share a secret. The first stalled of them stall.
func (s *sim) visit(network, customers, stalled int, stage Stage) {
	for host := range customers {
		if host < stalled {
			s.stall(addr(network, host), "shared", stage)
		} else {
			s.succeed(addr(network, host), "shared")
		}
	}
}

// want checks the blocks that last.
func (s *sim) want(blocks ...string) {
	s.t.Helper()
	var got []string
	for _, b := range s.Report().Blocks {
		if b.Ended == nil {
			got = append(got, fmt.Sprintf("%s %s %d/%d", b.Network, b.Stage, b.Customers, b.Active))
		}
	}
	if !slices.Equal(got, blocks) {
		s.t.Fatalf("at %v the blocks are %q, want %q", s.time, got, blocks)
	}
}

func (s *sim) wantNoneEver() {
	s.t.Helper()
	if blocks := s.Report().Blocks; len(blocks) > 0 {
		s.t.Fatalf("a false alarm: %s", blocks[0].Message)
	}
}
