package panel

import (
	"net/netip"
	"testing"
	"time"
)

func TestSessionsAndCodesExpire(t *testing.T) {
	var s sessions
	start := time.Now()
	watched, used, code := s.start(start), s.start(start), s.newCode(start)
	for passed := time.Hour; passed <= 13*time.Hour; passed += time.Hour {
		if open := s.find(watched, false, start.Add(passed)) != nil; open != (passed < 2*time.Hour) {
			t.Errorf("after %v, a session that only refreshes is open: %v", passed, open)
		}
		if open := s.find(used, true, start.Add(passed)) != nil; open != (passed < 12*time.Hour) {
			t.Errorf("after %v, a session in use is open: %v", passed, open)
		}
	}
	if s.spendCode(code, start.Add(10*time.Minute)) {
		t.Error("an old code was taken")
	}
	for range 100 {
		s.start(start)
		code = s.newCode(start)
	}
	if len(s.open) != maxSessions || len(s.codes) != maxCodes || !s.spendCode(code, start) {
		t.Errorf("%d sessions and %d codes are kept, or not the newest", len(s.open), len(s.codes))
	}
}

func TestThrottleBoundsGuesses(t *testing.T) {
	var tries throttle
	now, guesses := time.Now(), 0
	wrong := func() bool {
		guesses++
		return false
	}
	for i := range 3600 { // an hour of tries from all over one /64
		tries.try(netip.AddrFrom16([16]byte{0x20, 1, 14: byte(i >> 8), 15: byte(i)}), now.Add(time.Duration(i)*time.Second), wrong)
	}
	if guesses < 60 || guesses > 70 {
		t.Errorf("%d guesses in an hour, want about one a minute", guesses)
	}
	if accepted, _ := tries.try(netip.MustParseAddr("192.0.2.1"), now, func() bool { return true }); !accepted {
		t.Error("another address had to wait")
	}
	guesses = 0
	for i := range maxGuessers + 100 {
		tries.try(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), now, wrong)
	}
	if len(tries.failed) > maxGuessers+1 || guesses > maxGuessers+freeTries {
		t.Errorf("%d addresses are kept, and made %d guesses", len(tries.failed), guesses)
	}
}
