package doctor

import (
	"context"
	"time"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/skew"
)

const (
	middleSkew = 30 * time.Second // what the middle proxies allow
	setClock   = "set this host's clock, for example with `timedatectl set-ntp true`"
)

// A clockOffset compares our clock with another's.
type clockOffset struct {
	of       string
	telegram bool          // a web site's clock counts for less
	ahead    time.Duration // ours, less theirs
}

func (e *exam) checkClock(context.Context) []Finding {
	if !e.Config.ServesMTProto() {
		return nil
	}
	var window *mtproto.Window
	if m := &e.Config.MTProto; m.Modes.Has(mtproto.TLS) && !m.IgnoreTimeSkew {
		window = &m.Clock
	}
	found := e.compareClock(window, e.carriesTag())
	if e.Running != nil {
		found = append(found, compareWithUsers(e.Running.ClientClock())...)
	}
	return found
}

// noteTime takes a time that was read between asked and now. Only what lies outside that span is skew.
func (e *exam) noteTime(of string, telegram bool, asked, theirs time.Time) {
	r := clockOffset{of: of, telegram: telegram}
	if now := time.Now(); theirs.After(now) {
		r.ahead = now.Sub(theirs)
	} else if theirs.Before(asked) {
		r.ahead = asked.Sub(theirs)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.clock.of == "" || telegram && !e.clock.telegram {
		e.clock = r
	}
}

// compareWithUsers reports what a running gateway has learnt about the host's clock from its FakeTLS users.
func compareWithUsers(users *skew.Tracker) []Finding {
	ahead, wrong := users.Skew(time.Now())
	if !wrong {
		return nil
	}
	return []Finding{Failure.say("this host's clock is %s, by the time on which its users agree; they are let in, but expiry and quotas follow the host",
		skew.Describe(ahead)).withFix(setClock)}
}

// compareClock judges this host's clock by what the other checks have heard, so it comes after them.
// window is that of FakeTLS clients, if they are served; tagged says that middle proxies are used.
func (e *exam) compareClock(window *mtproto.Window, tagged bool) []Finding {
	e.mu.Lock()
	r := e.clock
	e.mu.Unlock()
	if r.of == "" {
		// The kernel is not asked: the hardened unit forbids adjtimex, even to read.
		return []Finding{Skipped.say("no DC and no remote mask site told the time").withFix("see that `timedatectl` says the clock is synchronized")}
	}
	if r.ahead.Abs() <= middleSkew {
		return []Finding{OK.say("it is within %v of that of %s", r.ahead.Abs().Truncate(time.Second)+time.Second, r.of)}
	}
	side := "ahead of"
	if r.ahead < 0 {
		side = "behind"
	}
	f := Warning.say("it is %v %s that of %s", r.ahead.Abs().Round(time.Second), side, r.of).withFix(setClock)
	switch {
	case window != nil && (r.ahead > window.Behind || -r.ahead > window.Ahead):
		f.Status, f.Detail = Failure, f.Detail+", so FakeTLS clients with the right time are refused until several have agreed on it"
	case tagged:
		f.Status, f.Detail = Failure, f.Detail+", and the middle proxies allow "+middleSkew.String()
	}
	return []Finding{f}
}
