package skew

import (
	"testing"
	"time"

	"mmgate/gateway/internal/mtproto"
)

var (
	window = mtproto.Window{Ahead: 20 * time.Minute, Behind: 10 * time.Minute}
	start  = time.Unix(1_800_000_000, 0)
)

func stampAt(t time.Time) uint32 { return uint32(t.Unix()) }

func TestVotes(t *testing.T) {
	const m = time.Minute
	type ballot struct {
		voter  uint64
		offset time.Duration
	}
	voters := func(n int, offset time.Duration) (all []ballot) {
		for i := range n {
			all = append(all, ballot{uint64(offset) + 100 + uint64(i), offset})
		}
		return all
	}
	for name, c := range map[string]struct {
		ballots []ballot
		open    bool // to a clock that is 15 minutes behind
		skew    time.Duration
	}{
		"three agree":           {[]ballot{{1, -15 * m}, {2, -16 * m}, {3, -14 * m}}, true, 15 * m},
		"two agree":             {voters(2, -15*m), false, 0},
		"one votes thrice":      {[]ballot{{1, -15 * m}, {1, -15 * m}, {1, -15 * m}}, false, 0},
		"three disagree":        {[]ballot{{1, -15 * m}, {2, -20 * m}, {3, -25 * m}}, false, 0},
		"one changes its mind":  {[]ballot{{1, -15 * m}, {2, -15 * m}, {3, -15 * m}, {3, 0}}, false, 0},
		"a minority":            {append(voters(10, 0), voters(3, -15*m)...), true, 0},
		"a forgotten minority":  {append(voters(3, -15*m), voters(maxVoters, 0)...), false, 0},
		"the larger group wins": {append(voters(4, -15*m), voters(3, 60*m)...), true, 15 * m},
		"a slow host":           {voters(3, 60*m), false, -60 * m},
	} {
		var tracker Tracker
		for _, b := range c.ballots {
			tracker.Vote(b.voter, stampAt(start.Add(b.offset)), window, start)
		}
		now := start.Add(time.Hour)
		verdict, _ := tracker.Check(stampAt(now.Add(-15*m)), window, now)
		if skew, _ := tracker.Skew(now); (verdict == mtproto.OnTime) != c.open || skew != c.skew {
			t.Errorf("%s: verdict %d and skew %v", name, verdict, skew)
		}
		for _, edge := range []time.Duration{-window.Behind, window.Ahead} {
			if verdict, _ := tracker.Check(stampAt(now.Add(edge)), window, now); verdict != mtproto.OnTime {
				t.Errorf("%s: the host's own window no longer covers %v", name, edge)
			}
		}
	}
}

func TestAHelloIsPinnedUntilTheSecondWindowClosesOnIt(t *testing.T) {
	var tracker Tracker
	stamp := stampAt(start.Add(-15 * time.Minute))
	for voter := range uint64(Quorum + 1) {
		if found := tracker.Vote(voter, stamp, window, start); found != (voter == Quorum-1) {
			t.Errorf("vote %d: found is %v", voter, found)
		}
	}
	_, closes := tracker.Check(stamp, window, start)
	before, _ := tracker.Check(stamp, window, closes.Add(-time.Second))
	after, _ := tracker.Check(stamp, window, closes)
	if before != mtproto.OnTime || after != mtproto.Skewed {
		t.Errorf("around %v the verdicts are %d and %d", closes.Sub(start), before, after)
	}
	if _, wrong := tracker.Skew(start.Add(voteLife + time.Second)); wrong {
		t.Error("the votes never lapse")
	}
}
