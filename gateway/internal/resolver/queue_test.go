package resolver

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"mmgate/gateway/internal/mtproto"
	"mmgate/gateway/internal/resolver/internal/kernel"
)

// heldResolver is a resolver whose one worker is held up until release, so that a test can fill the queue.
type heldResolver struct {
	*Resolver
	release func()
	pending sync.WaitGroup

	mu      sync.Mutex
	answers []string
}

func newHeld(t *testing.T, queue int) *heldResolver {
	d := &heldResolver{Resolver: newResolver(t, Options{Queue: queue, Workers: 1}, 1000)}
	held, gate := make(chan struct{}), make(chan struct{})
	d.release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(d.release)
	d.Submit(handshake(Opening, secret(0), netip.Addr{}), func(Result) {
		close(held)
		<-gate
	})
	<-held
	return d
}

func (d *heldResolver) submit(name string, user int, from netip.Addr) *Job {
	return d.submitHandshake(name, handshake(Opening, secret(user), from))
}

func (d *heldResolver) submitHandshake(name string, h Handshake) *Job {
	d.pending.Add(1)
	return d.Submit(h, func(res Result) {
		defer d.pending.Done()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.answers = append(d.answers, name+map[Verdict]string{Found: " found", Stranger: " stranger", Busy: " busy"}[res.Verdict])
	})
}

func (d *heldResolver) want(t *testing.T, answers ...string) {
	t.Helper()
	d.release()
	d.pending.Wait()
	if !slices.Equal(d.answers, answers) {
		t.Errorf("answers\n%q, want\n%q", d.answers, answers)
	}
}

func TestPrefixesTakeTurns(t *testing.T) {
	d := newHeld(t, 100)
	for i := range 3 {
		d.submit(fmt.Sprint("v4-", i), -1, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}))
	}
	for i := range 2 {
		d.submit(fmt.Sprint("v6-", i), -1, netip.MustParseAddr(fmt.Sprintf("2001:db8:1:%d::1", i)))
	}
	d.submit("user", 999, elsewhere)
	d.want(t, "v4-0 stranger", "v6-0 stranger", "user found", "v4-1 stranger", "v6-1 stranger", "v4-2 stranger")
}

func TestALongScanGivesWayAndGoesOn(t *testing.T) {
	const users = (stepsPerTurn + 1) * kernel.BatchLen // a step of the longest hello is one batch
	d := newHeld(t, 100)
	d.Load(withoutDomains(secrets(users)))
	d.submitHandshake("long", Handshake{Hello, hello(secret(users-1), mtproto.MaxHelloLen), home})
	d.submit("short", 0, elsewhere)
	d.want(t, "short found", "long found")
}

func TestAFullQueueShedsFromTheLongestSubqueue(t *testing.T) {
	d := newHeld(t, 3)
	for i := range 4 {
		d.submit(fmt.Sprint("flood-", i), -1, home)
	}
	d.submit("user", 999, elsewhere)
	if stats := d.Stats(); stats.Queued != 3 || stats.Shed != 2 {
		t.Errorf("stats %+v, want 3 queued and 2 shed", stats)
	}
	d.want(t, "flood-3 busy", "flood-2 busy", "flood-0 stranger", "user found", "flood-1 stranger")
}

func TestAmongEqualSubqueuesTheNewcomerIsBusyAndNotAStranger(t *testing.T) {
	d := newHeld(t, 2)
	for i := range 3 {
		d.submit(fmt.Sprint(i), i, inPrefix(i))
	}
	d.want(t, "2 busy", "0 found", "1 found")
}

func TestAReturningClientPassesAFullQueue(t *testing.T) {
	d := newHeld(t, 1)
	d.Remember(home, secret(999))
	d.submit("flood", -1, home)
	wantFound(t, d.Find(t.Context(), handshake(Hello, secret(999), home)), secret(999))
}

func TestACancelledJobLeavesTheQueueUnanswered(t *testing.T) {
	d := newHeld(t, 2)
	gone, kept := d.submit("gone", 1, home), d.submit("kept", 2, home)
	if !gone.Cancel() || d.Stats().Queued != 1 {
		t.Fatalf("%d queued after a cancel", d.Stats().Queued)
	}
	d.pending.Done()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantVerdict(t, d.Find(ended, handshake(Hello, secret(3), home)), Busy)
	if d.want(t, "kept found"); kept.Cancel() {
		t.Error("an answered job was cancelled")
	}
}

func TestCloseAnswersEveryJob(t *testing.T) {
	d := newHeld(t, 10)
	d.submit("before", 1, home)
	d.queue.close()
	d.submit("after", 2, home)
	d.want(t, "after busy", "before busy")
}

func TestEveryJobEndsOnceWhileTheTableChanges(t *testing.T) {
	r := newResolver(t, Options{Queue: 8, Workers: 2}, 600)
	var senders, jobs sync.WaitGroup
	var found atomic.Int64
	for sender := range 4 {
		senders.Go(func() {
			for i := range 200 {
				jobs.Add(1)
				job := r.Submit(handshake(Opening, secret(599-i), inPrefix(i%3)), func(res Result) {
					if res.Verdict == Found && res.Secret == secret(599-i) {
						found.Add(1)
					} else if res.Verdict != Busy {
						t.Errorf("user %d: verdict %d", 599-i, res.Verdict)
					}
					jobs.Done() // panics if a job ends twice
				})
				if i%5 == 4 && job.Cancel() {
					jobs.Done()
				}
				r.Remove(secret(50*sender + i%50))
				r.Set(secret(50*sender+i%50), "")
			}
		})
	}
	senders.Wait()
	if jobs.Wait(); found.Load() == 0 {
		t.Error("nobody was found")
	}
}

func TestDemotedJobsGoLastAndAreShedFirst(t *testing.T) {
	d := newHeld(t, 4)
	from := netip.MustParseAddr("192.0.2.1")
	d.submit("closed first", 1, from).Demote()
	closed := d.submit("closed", 2, elsewhere)
	d.submit("live", 3, from)
	closed.Demote()
	closed.Demote()
	cancelled := d.submit("reset", 4, from)
	cancelled.Demote()
	cancelled.Cancel()
	d.pending.Done()
	d.submit("later", 5, from)
	d.submit("latest", 6, from)
	d.want(t, "closed first busy", "live found", "later found", "latest found", "closed found")
}

func TestAJobThatStartsOutDemotedDisplacesNobody(t *testing.T) {
	d := newHeld(t, 2)
	d.submit("first", 1, elsewhere)
	d.submit("second", 2, elsewhere)
	var verdict Verdict
	s, h := d.NewSearcher(), handshake(Opening, secret(3), netip.MustParseAddr("192.0.2.1"))
	wantVerdict(t, s.Try(h), NeedsScan)
	s.Submit(new(testLoop), h, true, func(res Result) { verdict = res.Verdict })
	if verdict != Busy {
		t.Errorf("the demoted job's verdict is %d", verdict)
	}
	d.want(t, "first found", "second found")
}
