package resolver

import "testing"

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

func TestALoopScansAShortQueueItselfInSlices(t *testing.T) {
	d := newHeld(t, 100) // so no worker can help
	d.Remember(nextDoor, secret(5))
	s, loop := d.NewSearcher(), new(testLoop)
	h := namedHello(secret(7999), "", home)
	quick := s.Try(h)
	wantVerdict(t, quick, NeedsScan)
	d.Replace(secrets(8)) // few enough for any kernel on any CPU
	var res Result
	s.Submit(loop, h, false, func(r Result) { res = r })
	d.Replace(secrets(8000))
	if slices := loop.drain(); slices < 2 {
		t.Errorf("the scan took %d slices", slices)
	}
	wantFound(t, res, secret(7999))
	if quick.Tried != 1 || res.Tried != 8000+maxRemoved {
		t.Errorf("tried %d and then %d secrets, want the hint once and then all", quick.Tried, res.Tried)
	}
}

func TestALongQueueWakesAWorker(t *testing.T) {
	const jobs = int(loopBacklog/jobOverhead) + 1
	r := newResolver(t, Options{}, 1000)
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
