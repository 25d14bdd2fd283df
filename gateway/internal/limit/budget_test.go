package limit

import (
	"net/netip"
	"testing"
	"time"
)

// drain takes all that an allowance gives between two times, waiting as it is told to.
func drain(a *Allowance, now, until time.Duration) (total int) {
	for now <= until {
		n, wait := a.Allow(256<<10, now)
		a.Spend(n, now)
		total += n
		now += wait
	}
	return total
}

func TestABudgetGivesAnHoursAllowanceAtOnceAndThenEachHour(t *testing.T) {
	const perHour = 32 << 20
	var b Budget
	of := func(ip string) *Allowance { return b.For(netip.MustParseAddr(ip), perHour) }
	for _, step := range []struct {
		ip          string
		from, until time.Duration
		want        int
	}{
		{"192.0.2.1", 0, 0, perHour},
		{"::ffff:192.0.2.1", 0, 0, 0},
		{"192.0.2.2", 0, 0, perHour},
		{"2001:db8::1", 0, 0, perHour},
		{"2001:db8::2", 0, 0, 0},
		{"192.0.2.1", 0, 2 * time.Hour, 2 * perHour},
		{"192.0.2.2", 9 * time.Hour, 9 * time.Hour, perHour},
	} {
		if got := drain(of(step.ip), step.from, step.until); got > step.want || got < step.want-2*budgetStep {
			t.Errorf("%+v: got %d bytes", step, got)
		}
	}
}

func TestBytesThatWereNotAskedForOverdrawABudget(t *testing.T) {
	a := new(Budget).For(netip.MustParseAddr("192.0.2.1"), 60_000)
	a.Spend(60_900, 0)
	if a.Overdrawn(0) {
		t.Error("overdrawn by less than a minute's earnings")
	}
	a.Spend(200, 0)
	if !a.Overdrawn(0) || a.Overdrawn(time.Minute) {
		t.Errorf("overdrawn now: %v, and a minute later: %v", a.Overdrawn(0), a.Overdrawn(time.Minute))
	}
}

func TestABudgetRemembersABoundedNumberOfAddresses(t *testing.T) {
	var b Budget
	heavy := b.For(netip.MustParseAddr("192.0.2.1"), 1<<20)
	heavy.Spend(1<<20, 0)
	for i := range 3 * budgetGeneration {
		b.For(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), 1<<20).Spend(1, 0)
		if i%(budgetGeneration/2) == 0 {
			heavy.Spend(1, 0)
		}
	}
	if n := len(b.recent) + len(b.older); n > 2*budgetGeneration {
		t.Errorf("%d addresses are remembered", n)
	}
	if n, _ := heavy.Allow(1, 0); n != 0 {
		t.Error("an address in use was forgotten")
	}
}
