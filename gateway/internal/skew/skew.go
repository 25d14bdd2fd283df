// Package skew notices from FakeTLS hellos that this host's clock is wrong.
//
// When several users agree on a time that the host's window refuses, a second window of the same
// width opens around their time. The time in a hello is not signed, so nothing else depends on it:
// the host's own window stays as it is, and so do expiry and quotas.
package skew

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/mtproto"
)

const (
	// Quorum is how many voters must agree.
	Quorum = 3

	tolerance = 2 * time.Minute // between clocks that agree
	maxVoters = 64              // the latest, so that a few wrong phones among many right ones open nothing
	voteLife  = 24 * time.Hour
)

// Tracker is safe for concurrent use, and its zero value is ready. It is a prometheus.Collector.
type Tracker struct {
	mu     sync.Mutex
	votes  []vote // one for each voter, oldest first
	agreed atomic.Pointer[agreement]
}

// A clock is another device's. It runs on with the monotonic clock, so it stays right when the host's is set.
type clock struct {
	stamp uint32
	read  time.Time
}

func (c clock) at(now time.Time) time.Time {
	return time.Unix(int64(c.stamp), 0).Add(now.Sub(c.read))
}

type vote struct {
	voter uint64
	clock
}

type agreement struct {
	clock
	window   mtproto.Window // the host's, when the votes were counted
	majority bool           // more voters agree than are inside that window
}

// current returns the agreement, unless it has lapsed or the host's clock has been set since.
func (t *Tracker) current(now time.Time) *agreement {
	a := t.agreed.Load()
	if a == nil || now.Sub(a.read) > voteLife || a.at(now).Sub(now).Abs() <= min(a.window.Ahead, a.window.Behind, tolerance) {
		return nil
	}
	return a
}

// Vote records the time in a valid hello that is no replay. It reports whether that vote showed the
// host's clock to be wrong.
func (t *Tracker) Vote(voter uint64, stamp uint32, w mtproto.Window, now time.Time) (found bool) {
	verdict, _ := w.Check(stamp, now)
	if verdict == mtproto.Uptime {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.votes, func(v vote) bool { return v.voter == voter })
	if i >= 0 || len(t.votes) == maxVoters {
		i = max(i, 0)
		t.votes = slices.Delete(t.votes, i, i+1)
	}
	t.votes = append(t.votes, vote{voter, clock{stamp, now}})
	if verdict == mtproto.OnTime && t.agreed.Load() == nil {
		return false
	}
	_, before := t.Skew(now)
	t.agreed.Store(count(t.votes, w, now))
	_, after := t.Skew(now)
	return after && !before
}

// count finds the largest group of clocks that agree outside the window, and returns its median.
func count(votes []vote, w mtproto.Window, now time.Time) *agreement {
	outside, inside := make([]int64, 0, maxVoters), 0
	for _, v := range votes {
		theirs := v.at(now).Unix()
		switch verdict, _ := w.Check(uint32(theirs), now); {
		case now.Sub(v.read) > voteLife:
		case verdict == mtproto.OnTime:
			inside++
		default:
			outside = append(outside, theirs)
		}
	}
	slices.Sort(outside)
	var largest []int64
	first := 0
	for last, theirs := range outside {
		for theirs-outside[first] > int64(tolerance/time.Second) {
			first++
		}
		if group := outside[first : last+1]; len(group) > len(largest) {
			largest = group
		}
	}
	if len(largest) < Quorum {
		return nil
	}
	return &agreement{clock{uint32(largest[len(largest)/2]), now}, w, len(largest) > inside}
}

// Check is w.Check for both windows. For a stamp that is on time, closes is when, by the host's clock,
// the windows that cover it now have closed on it. Otherwise it is now.
func (t *Tracker) Check(stamp uint32, w mtproto.Window, now time.Time) (verdict mtproto.Clock, closes time.Time) {
	closes = now
	if verdict, _ = w.Check(stamp, now); verdict == mtproto.OnTime {
		closes = w.Closes(stamp)
	}
	a := t.current(now)
	if a == nil {
		return verdict, closes
	}
	theirs := a.at(now)
	if second, _ := w.Check(stamp, theirs); second != mtproto.OnTime {
		return verdict, closes
	}
	return mtproto.OnTime, now.Add(max(closes.Sub(now), w.Closes(stamp).Sub(theirs)))
}

// Skew returns how far the host's clock is ahead of the time on which most recent users agree, if
// that time is outside the host's window.
func (t *Tracker) Skew(now time.Time) (ahead time.Duration, wrong bool) {
	a := t.current(now)
	if a == nil || !a.majority {
		return 0, false
	}
	return now.Sub(a.at(now)).Round(time.Second), true
}

// Describe puts an offset into words, such as "15m0s ahead".
func Describe(ahead time.Duration) string {
	if ahead < 0 {
		return (-ahead).Round(time.Second).String() + " behind"
	}
	return ahead.Round(time.Second).String() + " ahead"
}

var skewSeconds = prometheus.NewDesc("mmgate_clock_skew_seconds",
	"How far this host's clock is ahead of the time on which most FakeTLS users agree; 0 while they are inside its window.", nil, nil)

// Describe implements prometheus.Collector.
func (t *Tracker) Describe(out chan<- *prometheus.Desc) { out <- skewSeconds }

// Collect implements prometheus.Collector.
func (t *Tracker) Collect(out chan<- prometheus.Metric) {
	ahead, _ := t.Skew(time.Now())
	out <- prometheus.MustNewConstMetric(skewSeconds, prometheus.GaugeValue, ahead.Seconds())
}
