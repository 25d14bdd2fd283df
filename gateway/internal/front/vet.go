package front

import (
	"hash/maphash"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/skew"
)

// vet checks the mode, the clock and the freshness of a handshake that fits a user's secret.
func (s *session) vet() (entry replay.Entry, why reason.Reason, detail string) {
	u, era, now := s.setup, s.in.era, time.Now()
	var stamp uint32
	if u.hello {
		hello, _ := s.clientHello()
		stamp, _ = hello.Verify(u.secret)
		clock, until := s.g.Clock.Check(stamp, era.window, now)
		if clock == mtproto.Skewed && !era.Config.MTProto.IgnoreTimeSkew { // the second window may yet open on it
			until = now.Add(era.window.Behind)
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
	switch s.g.Replay.Add(entry, now) {
	case replay.Replay:
		return entry, reason.Replay, ""
	case replay.Full:
		return entry, reason.ReplayFull, ""
	default:
	}
	if u.hello {
		why, detail = s.checkClock(stamp, now)
	}
	return entry, why, detail
}

// checkClock judges the time in a hello that is no replay, after counting it as a vote on the host's clock.
func (s *session) checkClock(stamp uint32, now time.Time) (why reason.Reason, detail string) {
	era, clock := s.in.era, s.g.Clock
	hostIsWrong := clock.Vote(s.voter(), stamp, era.window, now)
	if hostIsWrong {
		ahead, _ := clock.Skew(now)
		s.g.Log.Warn("this host's clock looks wrong: users agree on another time, and are let in by that too",
			"clock", skew.Describe(ahead), "fix", "timedatectl set-ntp true")
	}
	if verdict, _ := clock.Check(stamp, era.window, now); verdict != mtproto.Skewed || era.Config.MTProto.IgnoreTimeSkew {
		return reason.None, ""
	}
	_, ahead := era.window.Check(stamp, now)
	return reason.Clock, "the device's clock is " + skew.Describe(ahead) + "; if the device is right, set this host's"
}

// voter is the user. Where too few exist to make a quorum, many people share a secret, and each
// client network has a vote.
func (s *session) voter() uint64 {
	if s.g.Users.Len() >= skew.Quorum {
		return maphash.Bytes(voterSeed, s.setup.secret[:])
	}
	ip, bits := s.client.Addr(), 48
	if ip.Is4() {
		bits = 24
	}
	network, _ := ip.Prefix(bits) // both lengths fit their family
	return maphash.Comparable(voterSeed, network)
}

var voterSeed = maphash.MakeSeed()

// rememberOpening keeps an onlooker from lifting an opening out of its records, which do not hide
// it, and replaying it bare.
func (s *session) rememberOpening(secret mtproto.Secret, h *mtproto.Header) {
	if s.in.era.modes == mtproto.TLS {
		return
	}
	now := time.Now()
	entry := replay.NewEntry(secret, mtproto.Nonce(h), now)
	if fleet := s.g.Fleet(); s.g.Replay.Add(entry, now) == replay.Fresh && fleet != nil {
		fleet.Claim(entry, func(bool) {})
	}
}
