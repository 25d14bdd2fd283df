package resolver

import (
	"testing"
	"time"
)

// testLoop runs what is posted when the test says so.
type testLoop struct{ posted []func() }

func (l *testLoop) Post(f func()) { l.posted = append(l.posted, f) }

func (l *testLoop) drain() (slices int) {
	for ; len(l.posted) > 0; slices++ {
		f := l.posted[0]
		l.posted = l.posted[1:]
		f()
	}
	return slices
}

func awaitSleepingWorkers(r *Resolver) {
	for awake := 1; awake > 0; time.Sleep(time.Millisecond) {
		r.queue.mu.Lock()
		awake = r.queue.awake
		r.queue.mu.Unlock()
	}
}

func TestALoopLeavesTheQueueToAWorkerThatIsAwake(t *testing.T) {
	r := newHeld(t, 100)
	s, loop, answer := r.NewSearcher(), new(testLoop), make(chan Result, 1)
	h := handshake(Opening, secret(999), home)
	s.Try(h)
	s.Submit(loop, h, false, func(res Result) { answer <- res })
	if slices := loop.drain(); slices != 0 {
		t.Errorf("the loop ran %d slices", slices)
	}
	r.release()
	wantFound(t, <-answer, secret(999))
}

func TestAfterAStrangerTheWorkersScan(t *testing.T) {
	r := newResolver(t, Options{}, 1000)
	wantVerdict(t, ask(r, handshake(Opening, secret(-1), home)), Stranger)
	if r.workersUntil.Load() == 0 {
		t.Fatal("the stranger was not noted")
	}
	r.workersUntil.Add(int64(time.Hour)) // so that a stall cannot end the pause
	awaitSleepingWorkers(r)
	s, loop, h := r.NewSearcher(), new(testLoop), handshake(Opening, secret(-1), home)
	s.Try(h)
	s.Submit(loop, h, false, func(Result) {})
	if slices := loop.drain(); slices != 0 {
		t.Errorf("the loop ran %d slices", slices)
	}
}

func TestALoopScansAShortQueueItselfInSlices(t *testing.T) {
	d := newResolver(t, Options{}, 1000)
	awaitSleepingWorkers(d)
	d.Remember(nextDoor, secret(5))
	s, loop := d.NewSearcher(), new(testLoop)
	h := namedHello(secret(3999), "", home)
	quick := s.Try(h)
	wantVerdict(t, quick, NeedsScan)
	d.Load(withoutDomains(secrets(8))) // few enough for the loop with any kernel on any CPU
	var res Result
	s.Submit(loop, h, false, func(r Result) { res = r })
	d.Load(withoutDomains(secrets(4000)))
	if slices := loop.drain(); slices < 2 {
		t.Errorf("the scan took %d slices", slices)
	}
	wantFound(t, res, secret(3999))
	if quick.Tried != 1 || res.Tried != 4000+maxRemoved {
		t.Errorf("tried %d and then %d secrets, want the hint once and then all", quick.Tried, res.Tried)
	}
}

func TestALongQueueWakesAWorker(t *testing.T) {
	const jobs = int(loopBacklog/jobOverhead) + 1
	r := newResolver(t, Options{}, 1000)
	awaitSleepingWorkers(r)
	s, stuck, answers := r.NewSearcher(), new(testLoop), make(chan Result, 2*jobs)
	h := handshake(Opening, secret(999), home)
	for range jobs {
		s.Try(h)
		s.Submit(stuck, h, false, func(res Result) { answers <- res })
	}
	wantFound(t, <-answers, secret(999))
	stuck.drain()
	for range jobs - 1 {
		wantFound(t, <-answers, secret(999))
	}
}
