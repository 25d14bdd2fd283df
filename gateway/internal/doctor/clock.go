package doctor

import (
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/skew"
)

const (
	middleSkew = 30 * time.Second // what the middle proxies allow
	setClock   = "set this host's clock, for example with `timedatectl set-ntp true`"
)

// A reading compares our clock with another's.
type reading struct {
	of       string
	telegram bool          // a web site's clock counts for less
	ahead    time.Duration // ours, less theirs
}

// noteTime takes a time that was read between asked and now. Only what lies outside that span is skew.
func (e *Exam) noteTime(of string, telegram bool, asked, theirs time.Time) {
	r := reading{of: of, telegram: telegram}
	if now := time.Now(); theirs.After(now) {
		r.ahead = now.Sub(theirs)
	} else if theirs.Before(asked) {
		r.ahead = asked.Sub(theirs)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.witness.of == "" || telegram && !e.witness.telegram {
		e.witness = r
	}
}

// UsersClock reports what a running gateway has learnt about the host's clock from its FakeTLS users.
func UsersClock(users *skew.Tracker) []Finding {
	ahead, wrong := users.Skew(time.Now())
	if !wrong {
		return nil
	}
	return []Finding{Failure.Say("this host's clock is %s, by the time on which its users agree; they are let in, but expiry and quotas follow the host",
		skew.Describe(ahead)).Fix(setClock)}
}

// Clock judges this host's clock by what the other checks have heard, so it comes after them.
// window is that of FakeTLS clients, if they are served; tagged says that middle proxies are used.
func (e *Exam) Clock(window *mtproto.Window, tagged bool) []Finding {
	e.mu.Lock()
	r := e.witness
	e.mu.Unlock()
	if r.of == "" {
		// The kernel is not asked: the hardened unit forbids adjtimex, even to read.
		return []Finding{Skipped.Say("no DC and no remote mask site told the time").Fix("see that `timedatectl` says the clock is synchronized")}
	}
	if r.ahead.Abs() <= middleSkew {
		return []Finding{OK.Say("it is within %v of that of %s", r.ahead.Abs().Truncate(time.Second)+time.Second, r.of)}
	}
	side := "ahead of"
	if r.ahead < 0 {
		side = "behind"
	}
	f := Warning.Say("it is %v %s that of %s", r.ahead.Abs().Round(time.Second), side, r.of).Fix(setClock)
	switch {
	case window != nil && (r.ahead > window.Behind || -r.ahead > window.Ahead):
		f.Status, f.Detail = Failure, f.Detail+", so FakeTLS clients with the right time are refused until several have agreed on it"
	case tagged:
		f.Status, f.Detail = Failure, f.Detail+", and the middle proxies allow "+middleSkew.String()
	}
	return []Finding{f}
}
