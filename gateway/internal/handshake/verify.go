package handshake

import (
	"hash/maphash"
	"net/netip"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/replay"
	"mmgate/gateway/internal/skew"
)

// Verifier checks the mode, the clock and the freshness of handshakes that fit a user's secret.
type Verifier struct {
	Modes      mtproto.Mode
	Window     mtproto.Window
	IgnoreSkew bool
	Replay     *replay.Cache
	Clock      *skew.Tracker
	Users      func() int // how many exist
}

// Outcome is what a Verifier found.
type Outcome struct {
	Refusal        reason.Reason // None if the handshake is good
	Detail         string        // about the refusal, for the operator
	Entry          replay.Entry  // the handshake, as the replay cache now holds it
	HostClockWrong bool          // with this handshake, users agree on another time than the host's
}

// Verify checks the handshake with which input begins, and opens s if that is an obfuscated2 opening.
// A refused handshake enters the replay cache too: its timestamp is not signed, so an onlooker could correct it.
func (v *Verifier) Verify(s *State, input, scratch []byte, from netip.Addr, now time.Time) Outcome {
	if s.FakeTLS {
		hello, _ := Hello(input, scratch)
		return v.verifyHello(hello, s.Secret, from, now)
	}
	s.Open(input) // the search has shown that the secret fits
	o := v.Remember(s.Secret, (*mtproto.Header)(input), now)
	if mode := s.Session.Framing.Mode(); o.Refusal == reason.None && !v.Modes.Has(mode) {
		o.Refusal, o.Detail = reason.Mode, "the client uses the mode "+mode.String()
	}
	return o
}

// Remember puts an obfuscated2 opening in the replay cache.
func (v *Verifier) Remember(secret mtproto.Secret, opening *mtproto.Header, now time.Time) Outcome {
	return v.add(replay.NewEntry(secret, mtproto.Nonce(opening), now), now)
}

func (v *Verifier) add(entry replay.Entry, now time.Time) Outcome {
	switch v.Replay.Add(entry, now) {
	case replay.Replay:
		return Outcome{Entry: entry, Refusal: reason.Replay}
	case replay.Full:
		return Outcome{Entry: entry, Refusal: reason.ReplayFull}
	default:
		return Outcome{Entry: entry}
	}
}

func (v *Verifier) verifyHello(hello mtproto.ClientHello, secret mtproto.Secret, from netip.Addr, now time.Time) Outcome {
	stamp, _ := hello.Verify(secret) // the search has shown that the secret fits
	clock, until := v.Clock.Check(stamp, v.Window, now)
	if clock == mtproto.Skewed && !v.IgnoreSkew {
		until = now.Add(v.Window.Behind) // users may yet vote for a time at which this hello is valid
	}
	o := v.add(replay.NewEntry(secret, hello.Nonce(), until), now)
	if o.Refusal != reason.None {
		return o
	}
	o.HostClockWrong = v.Clock.Vote(v.voter(secret, from), stamp, v.Window, now)
	if clock, _ := v.Clock.Check(stamp, v.Window, now); clock == mtproto.Skewed && !v.IgnoreSkew {
		_, ahead := v.Window.Check(stamp, now)
		o.Refusal, o.Detail = reason.Clock, "the device's clock is "+skew.Describe(ahead)+"; if the device is right, set this host's"
	}
	return o
}

var voterSeed = maphash.MakeSeed()

// voter identifies who votes on the host's clock. That is the user, unless too few exist to make a
// quorum. Then many people share a secret, and each client network has a vote.
func (v *Verifier) voter(secret mtproto.Secret, from netip.Addr) uint64 {
	if v.Users() >= skew.Quorum {
		return maphash.Comparable(voterSeed, secret)
	}
	bits := 48
	if from.Is4() {
		bits = 24
	}
	network, _ := from.Prefix(bits) // both lengths fit their family
	return maphash.Comparable(voterSeed, network)
}
