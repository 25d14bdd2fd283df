package stream

import (
	"fmt"
	"testing"
	"time"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

const twoInTurn = `balance = "round-robin"
backends = ["127.0.0.1:8001", "127.0.0.1:8002"]
`

func TestMaxFailsTakesABackendOutAndNoClientNotices(t *testing.T) {
	r := newRig(t)
	r.named("b", "127.0.0.1:8002")
	r.start("", twoInTurn+"max_fails = 3\nfail_timeout = \"1h\"")
	want(t, "backends", r.visits(12), "bbbbbbbbbbbb")
	r.waitBackend(3, "failures_total", "127.0.0.1:8001")
	r.waitBackend(0, "up", "127.0.0.1:8001")
	r.WaitLog("backend is down")
	r.named("a", "127.0.0.1:8001")
	want(t, "backends within fail_timeout", r.visits(4), "bbbb")
}

func TestWhenAllLookDeadTheyAreTriedAnyway(t *testing.T) {
	r := newRig(t)
	r.start("", twoInTurn+`fail_timeout = "1h"`)
	want(t, "a client is served", r.served("", front4), false)
	r.WaitRefused(1, "no_backend")
	r.WaitMetric(0, "mmgate_backend_up")
	r.named("b", "127.0.0.1:8002")
	want(t, "backends", r.visits(3), "bbb")
	r.waitBackend(1, "up", "127.0.0.1:8002")
}

func TestATCPProbeFindsDeathAndRecoveryWithNoClient(t *testing.T) {
	r := newRig(t)
	backends := r.threeNamed()
	r.start("", twoInTurn+"health = \"tcp\"\nhealth_interval = \"100ms\"\nhealth_timeout = \"60s\"")
	backends[0].Close()
	r.waitBackend(0, "up", "127.0.0.1:8001")
	want(t, "backends", r.visits(4), "bbbb")
	r.waitBackend(0, "failures_total", "127.0.0.1:8001")
	r.named("a", "127.0.0.1:8001")
	r.waitBackend(1, "up", "127.0.0.1:8001")
	lab.EventuallyEqual(t, "a's return", "a", func() string { return r.visit("") })
}

// startWorkers puts an MTProto listener with n users in front of two workers.
func (r *rig) startWorkers(pool string, n int) (workers []*fake.Telegram) {
	var secrets []string
	users := ""
	for i := range n {
		secrets = append(secrets, mt.Secret(i))
		users += fmt.Sprintf("user%d = %q\n", i, secrets[i])
	}
	for _, addr := range []string{"127.0.0.1:8001", "127.0.0.1:8002"} {
		workers = append(workers, fake.NewWorker(r.T, r.Edge.Listen(addr), secrets...))
	}
	r.Run(`[[listen]]
addr = ":443"
to = "main"
[mtproto]
domain = "example.org"
mask = ""
[users.secrets]
` + users + "[pool.main]\n" + pool)
	return workers
}

func TestAFrozenWorkerIsOutUntilItThaws(t *testing.T) {
	r := newRig(t)
	workers := r.startWorkers(twoInTurn, 1)
	want(t, "the probe's secret", workers[0].Probes.Last(t).Secret, mt.Secret(0))
	workers[0].Freeze()
	frozen := time.Now()
	r.waitBackend(0, "up", "127.0.0.1:8001")
	t.Logf("out after %v", time.Since(frozen))
	r.waitBackend(1, "up", "127.0.0.1:8002")
	for range 4 {
		mt.Connect(t, r.Client.Dial(front4), mt.Options{Secret: mt.Secret(0)})
	}
	want(t, "clients of the other worker", workers[1].Visits.Len(), 4)

	workers[0].Thaw()
	lab.Eventually(t, "a client at the thawed worker", func() bool {
		mt.Connect(t, r.Client.Dial(front4), mt.Options{Secret: mt.Secret(0)}).Close()
		return workers[0].Visits.Len() > 0
	})
}

func TestHashUserKeepsAUserOnOneWorkerFromAnyAddress(t *testing.T) {
	const users, addresses = 12, 3
	r := newRig(t)
	workers := r.startWorkers("balance = \"hash-user\"\nhealth = \"off\"\nbackends = [\"127.0.0.1:8001\", \"127.0.0.1:8002\"]", users)
	for i := range users * addresses {
		conn := r.Client.DialFrom(fmt.Sprint("203.0.113.", i+1), front4)
		mt.Connect(t, conn, mt.Options{Secret: mt.Secret(i % users)}).Close()
	}
	for _, worker := range workers {
		visits := map[string]int{}
		for _, v := range worker.Visits.All() {
			visits[v.Secret]++
		}
		want(t, "the worker has users", len(visits) > 0, true)
		for _, n := range visits {
			want(t, "a user's visits to its worker", n, addresses)
		}
	}
}
