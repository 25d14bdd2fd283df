package blocks

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"mmgate/gateway/internal/mtproto"
)

func TestABlockIsNamedWithNoPastAndThenEnds(t *testing.T) {
	for stage := range Stage(stages) {
		s := newSim(t)
		s.visit(1, 20, 0, stage)
		began := s.time
		s.apps(time.Minute, func() { s.visit(1, 20, 20, stage) })
		s.want("10.1.0.0/16 " + stage.String() + " 20/20")
		if since := s.Report().Blocks[0].Since.Sub(began); since < 0 || since > 10*time.Second {
			t.Errorf("%v: the block is dated %v after it began", stage, since)
		}
		s.apps(30*time.Second, func() { s.visit(1, 20, 0, stage) })
		s.want()
		if b := s.Report().Blocks[0]; b.Alarm || b.Customers != 20 {
			t.Errorf("%v: the ended block is %+v", stage, b)
		}
	}
}

func TestASampleFindsABlockWithinTwoMinutes(t *testing.T) {
	for want, place := range map[string]func(int) netip.Addr{
		"10.1.0.0/16 freeze 20/20": func(i int) netip.Addr { return addr(1, i) },
		"small freeze 20/20":       func(i int) netip.Addr { return addr(i, 1) },
	} {
		s := newSim(t)
		healthy, followed := 0, 0
		var open []Customer
		s.apps(110*time.Second, func() { // the first verdict comes ten seconds after its connection
			for _, who := range open {
				s.Stalled(who, Stall{Stage: Freeze, Age: 10 * time.Second, Since: 7 * time.Second})
			}
			open = nil
			for i := range 20 {
				if who, follow := s.Admitted(place(i), "shared", mtproto.TLS); follow != Skip {
					open = append(open, who)
				}
			}
			for i := range 1000 {
				healthy++
				if _, follow := s.Admitted(addr(200, i), "shared", mtproto.TLS); follow != Skip {
					followed++
				}
			}
		})
		s.want(want)
		if followed > healthy/sampleEvery+minStalled {
			t.Errorf("%d of %d healthy connections were followed", followed, healthy)
		}
	}
}

func TestSmallFlowsThatWorkDoNotHideAFreeze(t *testing.T) {
	s := newSim(t)
	s.apps(time.Minute, func() {
		s.visit(1, 20, 20, Freeze)
		for host := range 20 {
			who, _ := s.Admitted(addr(1, host), "shared", mtproto.TLS)
			s.Passed(who, Reply)
		}
	})
	s.want("10.1.0.0/16 freeze 20/20")
}

func TestCustomersAreCountedAndNotConnections(t *testing.T) {
	s := newSim(t)
	s.apps(5*time.Minute, func() {
		for i := range 100 {
			s.stall(addr(1, i%4), "shared", Reply)
			s.stall(netip.MustParseAddr(fmt.Sprintf("2001:db8::%x", i)), "one phone", Freeze)
		}
	})
	s.wantNoneEver()
	s.apps(time.Minute, func() {
		for i := range 20 {
			s.stall(addr(2, 1), fmt.Sprint("behind one NAT ", i), Freeze)
		}
		s.visit(3, 20, 0, Freeze)
	})
	s.want("10.2.0.0/16 freeze 20/20")
}

func TestPhonesThatVanishTogetherRaiseNothing(t *testing.T) {
	s := newSim(t)
	s.visit(1, 20, 0, Freeze)
	s.time = s.time.Add(30 * time.Second)
	age := 5 * time.Second
	s.apps(time.Minute, func() { // each had several connections, whose stalls are found one by one
		for host := range 20 {
			s.Stalled(Customer{customerKey{addressOf(addr(1, host)), userID("shared"), modeOf(mtproto.TLS)}}, Stall{Stage: Freeze, Age: age})
		}
		age += 10 * time.Second
	})
	s.wantNoneEver()
	if s.stalls[modeOf(mtproto.TLS)][Freeze] == 0 {
		t.Error("no stall was counted")
	}
}

func TestOrdinaryFailuresRaiseNothingInHours(t *testing.T) {
	s, random := newSim(t), rand.New(rand.NewPCG(1, 2))
	s.apps(3*time.Hour, func() {
		for i := range 60 {
			if from := addr(i%3, i); random.IntN(100) < 10 {
				s.stall(from, "shared", Stage(random.IntN(stages)))
			} else {
				s.succeed(from, "shared")
			}
		}
	})
	s.wantNoneEver()
}

func TestAScannerRaisesNothingAndLeavesNothing(t *testing.T) {
	s := newSim(t)
	s.visit(1, 20, 0, Hello)
	for i := range 20 {
		s.succeed(addr(1, 1000), fmt.Sprint("behind the scanner's NAT ", i))
	}
	s.apps(10*time.Minute, func() {
		for host := 1000; host < 2000; host++ {
			s.stall(addr(1, host), "", Hello)
			s.stall(addr(host, host), "", Hello)
			s.Visitor(addr(host, host))
		}
	})
	s.wantNoneEver()
	if s.customers.len() != 40 || len(s.customers.latest) != 21 || len(s.networks) != 1 {
		t.Errorf("it remembers %d customers, %d addresses and %d networks", s.customers.len(), len(s.customers.latest), len(s.networks))
	}
}

func TestSpareConnectionsAreNoMissingHellos(t *testing.T) {
	s := newSim(t)
	s.run(10*time.Minute, 2*time.Minute, func() {
		s.visit(1, 20, 0, Hello)
		for range 2 {
			s.time = s.time.Add(4 * time.Second)
			s.visit(1, 20, 20, Hello)
		}
	})
	s.wantNoneEver()
}

func TestANetworkIsComparedWithItsPastAndWithOthers(t *testing.T) {
	s := newSim(t)
	s.apps(time.Hour, func() { s.visit(1, 40, 10, Freeze); s.visit(2, 400, 0, Freeze) })
	s.apps(time.Minute, func() { s.visit(1, 40, 16, Freeze); s.visit(2, 400, 0, Freeze); s.visit(3, 40, 16, Freeze) })
	s.want("10.3.0.0/16 freeze 16/40")
	s.apps(time.Minute, func() { s.visit(1, 40, 30, Freeze); s.visit(2, 400, 0, Freeze); s.visit(3, 40, 0, Freeze) })
	s.want("10.1.0.0/16 freeze 30/40")
	if usual := s.Report().Blocks[0].UsualPercent; usual != 25 {
		t.Errorf("its usual share is %d%%, want 25%%", usual)
	}

	s = newSim(t)
	s.apps(time.Minute, func() { s.visit(1, 40, 16, Freeze); s.visit(2, 400, 80, Freeze) })
	s.wantNoneEver()
}

func TestAFaultThatSparesNobodyIsOneBlock(t *testing.T) {
	s := newSim(t)
	everyone := func(spared int) func() {
		return func() {
			for network := range 4 {
				s.visit(network, 20, 20*min(max(network+1-spared, 0), 1), Reply)
			}
		}
	}
	s.apps(time.Minute, everyone(0))
	s.want("all reply 80/80")
	if n := len(s.Report().Blocks); n != 1 {
		t.Errorf("%d blocks were raised", n)
	}
	s.apps(time.Minute, everyone(3))
	s.want("10.3.0.0/16 reply 20/20")
}

func TestCustomersSpreadOverSmallNetworksAreCountedTogether(t *testing.T) {
	s := newSim(t)
	s.apps(time.Minute, func() {
		for network := range 20 {
			s.stall(addr(network, 1), fmt.Sprint("user ", network), Reply)
		}
		s.visit(100, 200, 0, Reply)
	})
	s.want("small reply 20/20")
	if len(s.Affecting("user 3")) != 1 || len(s.Affecting("shared")) != 0 {
		t.Errorf("it affects the wrong users")
	}
}

func TestABlockOutlastsAPauseAndADay(t *testing.T) {
	s := newSim(t)
	s.visit(1, 20, 0, Hello)
	s.apps(time.Minute, func() { s.visit(1, 20, 20, Hello) })
	s.apps(30*time.Minute, func() {})
	s.want("10.1.0.0/16 hello 20/20")
	s.run(50*time.Hour, time.Minute, func() { s.visit(1, 20, 20, Hello) })
	s.want("10.1.0.0/16 hello 20/20")
	if n := len(s.Report().Blocks); n != 1 {
		t.Errorf("%d blocks were raised", n)
	}
	s.apps(65*time.Minute, func() {})
	s.want()
}

// byDay makes 30 customers come from each network, except at night.
func (s *sim) byDay(length time.Duration, networks ...int) {
	for range length / time.Minute {
		for _, network := range networks {
			if s.time.Minute()%10 == 5 && s.time.Hour() >= 6 {
				s.visit(network, 30, 0, Hello)
			}
		}
		s.time = s.time.Add(time.Minute)
		s.Judge()
	}
}

func TestAbsenceIsAHintButANightOrAnOutageIsNot(t *testing.T) {
	s := newSim(t)
	s.byDay(22*time.Hour, 1, 2, 3)
	s.wantNoneEver()
	s.byDay(24*time.Hour, 1, 2, 3)
	s.byDay(2 * time.Hour)
	s.byDay(time.Hour, 1, 2, 3)
	s.wantNoneEver()

	s.byDay(time.Hour, 2, 3)
	s.want("10.1.0.0/16 absent 30/30")
	if hints := s.Affecting("shared"); len(hints) != 1 || hints[0].Alarm {
		t.Errorf("its user is told %+v", hints)
	}
	s.byDay(48*time.Hour, 2, 3)
	s.want("10.1.0.0/16 absent 30/30")
	s.byDay(time.Hour, 1, 2, 3)
	s.want()
}

func TestMissingHellosCountOnlyWhileCustomersAreExpected(t *testing.T) {
	s := newSim(t)
	s.byDay(39*time.Hour, 1, 2)
	s.apps(time.Hour, func() { s.visit(1, 30, 30, Hello) }) // at 3 in the morning, from the customers' own addresses
	s.wantNoneEver()
	s.byDay(2*time.Hour, 2)
	s.apps(3*time.Minute, func() { s.visit(1, 30, 30, Hello) })
	s.want("10.1.0.0/16 hello 30/30")
}

func TestAbsenceOnTheFirstDayNeedsOtherNetworks(t *testing.T) {
	s := newSim(t)
	s.byDay(time.Hour, 1)
	s.byDay(time.Hour)
	s.wantNoneEver()
	s.byDay(time.Hour, 1, 2)
	s.byDay(2*time.Hour, 2)
	s.want("10.1.0.0/16 absent 30/30")
}

func TestARestartKeepsAddressesPastAndBlocks(t *testing.T) {
	old := newSim(t)
	old.visit(3, 20, 0, Hello)
	old.apps(20*time.Minute, func() { old.visit(1, 40, 10, Freeze); old.visit(2, 20, 20, Reply) })
	var file bytes.Buffer
	if err := old.Save(&file); err != nil {
		t.Fatal(err)
	}
	s := simAt(t, old.time.Add(5*time.Minute))
	for cut := 0; cut < file.Len(); cut += 97 {
		if err := s.Load(bytes.NewReader(file.Bytes()[:cut])); err == nil || s.customers.len() > 0 {
			t.Fatalf("the first %d bytes were loaded", cut)
		}
	}
	if err := s.Load(&file); err != nil {
		t.Fatal(err)
	}
	s.apps(time.Minute, func() { s.visit(1, 40, 16, Freeze); s.visit(2, 20, 20, Reply); s.visit(3, 20, 20, Hello) })
	s.want("10.3.0.0/16 hello 20/20", "10.2.0.0/16 reply 20/20")
	if got, want := s.Report().Blocks[1].Since, old.Report().Blocks[0].Since; !got.Equal(want) {
		t.Errorf("the block is dated %v, want %v", got, want)
	}
}

func TestMemoryAndLabelsAreBounded(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, s := heap(), newSim(t)
	for i := range 3 * maxCustomers {
		s.succeed(netip.AddrFrom4([4]byte{byte(i), byte(i >> 8), 0, 1}), "shared")
	}
	used := heap() - before
	t.Logf("%d KiB", used>>10)
	if s.customers.len() != maxCustomers || len(s.customers.latest) != maxCustomers || len(s.networks) != maxNetworks || used > 7<<20 {
		t.Errorf("it holds %d customers and %d networks in %d bytes", s.customers.len(), len(s.networks), used)
	}
	s.byDay(8 * 24 * time.Hour)
	if s.customers.len()+len(s.networks) != 0 {
		t.Errorf("after a week it holds %d customers and %d networks", s.customers.len(), len(s.networks))
	}

	s.apps(time.Minute, func() {
		for network := range 2 * maxSeries {
			s.visit(network, 5, 5, Reply)
		}
		s.visit(255, 5, 0, Reply)
	})
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(s)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	if f := families[0]; f.GetName() != "mmgate_block_customers" || len(f.GetMetric()) != maxSeries {
		t.Errorf("%s has %d series", f.GetName(), len(f.GetMetric()))
	}
}

// BenchmarkAdmitted includes the rounds, at 100 connections a second from 10,000 customers.
func BenchmarkAdmitted(b *testing.B) {
	s := newSim(b)
	for i := 0; b.Loop(); i++ {
		n := i * 7919 % 10000
		s.Admitted(addr(n%50, n), "alice", mtproto.TLS)
		if i%500 == 0 {
			s.time = s.time.Add(Interval)
			s.Judge()
		}
	}
}
