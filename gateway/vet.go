package gateway

import (
	"fmt"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/replay"
)

// vet checks the mode, the clock and the freshness of a handshake that fits a user's secret.
func (s *session) vet() (entry replay.Entry, why reason.Reason, detail string) {
	u, era, now := s.setup, s.in.era, time.Now()
	if u.hello {
		hello, _ := s.clientHello()
		stamp, _ := hello.Verify(u.secret)
		until := now
		switch clock, skew := era.window.Check(stamp, now); clock {
		case mtproto.OnTime:
			until = era.window.Closes(stamp)
		case mtproto.Skewed:
			why, detail = reason.Clock, describeSkew(skew)
		case mtproto.Uptime:
		}
		entry = replay.NewEntry(u.secret, hello.Nonce(), until)
	} else {
		u.wire, u.opened = mtproto.Open(u.opening(), u.secret)
		if mode := u.wire.Framing.Mode(); !era.modes.Has(mode) {
			why, detail = reason.Mode, "the client uses the mode "+mode.String()
		}
		entry = replay.NewEntry(u.secret, mtproto.Nonce(u.opening()), now)
	}
	// A refused handshake is entered too: its clock is not signed, so an onlooker could put it right.
	switch s.g.replay.Add(entry, now) {
	case replay.Replay:
		return entry, reason.Replay, ""
	case replay.Full:
		return entry, reason.ReplayFull, ""
	default:
		return entry, why, detail
	}
}

func describeSkew(skew time.Duration) string {
	if skew < 0 {
		return fmt.Sprintf("the device's clock is %v behind", -skew.Round(time.Second))
	}
	return fmt.Sprintf("the device's clock is %v ahead", skew.Round(time.Second))
}

// rememberOpening keeps an onlooker from lifting an opening out of its records, which do not hide
// it, and replaying it bare.
func (s *session) rememberOpening(secret mtproto.Secret, h *mtproto.Header) {
	if s.in.era.modes == mtproto.TLS {
		return
	}
	now := time.Now()
	entry := replay.NewEntry(secret, mtproto.Nonce(h), now)
	if fleet := s.g.fleet.current(); s.g.replay.Add(entry, now) == replay.Fresh && fleet != nil {
		fleet.Claim(entry, func(bool) {})
	}
}
