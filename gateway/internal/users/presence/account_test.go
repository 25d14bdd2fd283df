package presence

import (
	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/users/record"
	"mmgate/gateway/internal/users/store"
	"net/netip"
	"testing"
	"time"
)

var (
	home = netip.MustParseAddr("192.0.2.1")
	work = netip.MustParseAddr("2001:db8::1")
	cafe = netip.MustParseAddr("192.0.2.3")
)

func accountOf(u record.User) *Account {
	a := new(Account)
	NewTracker(time.Now).Init(a, u.Name)
	a.SetUser(&store.User{User: u}, time.Now())
	return a
}

type newcomer struct {
	Lease
	retry chan struct{}
}

func (*newcomer) Cut(reason.Reason) {}
func (n *newcomer) Retry(*Account)  { n.retry <- struct{}{} }

func arrive(a *Account, from netip.Addr) (n *newcomer, admit func() (reason.Reason, bool)) {
	n = &newcomer{retry: make(chan struct{}, 1)}
	return n, func() (reason.Reason, bool) { return a.AdmitOrWait(&n.Lease, from, a.User().Secret, n) }
}

func TestWaitingNewcomers(t *testing.T) {
	t.Parallel()
	a := accountOf(record.User{Name: "ann", MaxConns: record.LimitOf(2)})
	_, admitFirst := arrive(a, home)
	leaving, admitSecond := arrive(a, home)
	admitFirst()
	admitSecond()
	a.mu.Lock()
	leaving.cut(reason.Idle, time.Now()) // a round waits until it has gone
	a.mu.Unlock()

	var waiting []*newcomer
	for i := range maxWaiters + 1 {
		n, admit := arrive(a, cafe)
		if _, waits := admit(); waits != (i < maxWaiters) {
			t.Fatalf("newcomer %d waits: %v", i, waits)
		}
		waiting = append(waiting, n)
	}
	for _, n := range waiting {
		n.Release() // it hangs up, which makes room for others to wait
	}
	winner, admitWinner := arrive(a, cafe)
	loser, admitLoser := arrive(a, work)
	admitWinner()
	admitLoser()
	leaving.Release()
	<-winner.retry
	if why, waits := admitWinner(); why != reason.None || waits {
		t.Fatalf("the free place was not taken: %v", why)
	}
	for waits := true; waits; {
		var why reason.Reason
		<-loser.retry
		if why, waits = admitLoser(); why != reason.UserConns {
			t.Fatalf("the second newcomer: %v", why)
		}
	}
	if got := a.Refusals()[0]; got.Client != work || got.Count != 1 {
		t.Errorf("the latest refusal is %+v", got)
	}
}

func TestRefusalsAreBoundedAndRepeatsFold(t *testing.T) {
	t.Parallel()
	a := accountOf(record.User{Name: "ann"})
	for i := range 100 {
		a.Refuse(reason.Replay, netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), "")
		a.Refuse(reason.Clock, home, "1h0m0s behind")
	}
	got := a.Refusals()
	if len(got) != maxRefusals || got[0].Reason != reason.Clock || got[0].Count != 100 || got[1].Client.String() != "10.0.0.99" {
		t.Errorf("refusals: %+v", got)
	}
}
