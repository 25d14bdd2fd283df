package events

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/sys/unix"

	"mmgate/gateway/api"
	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

const (
	secret     = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
	credential = "hunter2" // in each part of the URL that may hold one
)

// hook returns the table of a webhook on the edge's loopback.
func hook(port int, more string) string {
	return fmt.Sprintf("[[webhook]]\nurl = \"http://bot:%s@127.0.0.1:%d/%[1]s?key=%[1]s\"\nsecret = %[3]q\n%[4]s\n", credential, port, secret, more)
}

type delivery struct {
	id string
	api.Event[map[string]any]
}

// bot is a receiver that verifies each request.
type bot struct {
	t    *testing.T
	down atomic.Bool

	mu    sync.Mutex
	taken []delivery
}

func serve(b *testbed.Bed, port int, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: lab.Patience}
	ln := b.Edge.Listen(lab.Addr("127.0.0.1", port))
	go func() { _ = server.Serve(ln) }() // until the test ends
	b.T.Cleanup(func() { server.Close() })
}

func newBot(t *testing.T, b *testbed.Bed, port int) *bot {
	receiver := &bot{t: t}
	serve(b, port, receiver)
	return receiver
}

func (b *bot) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || b.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	verifier, err := standardwebhooks.NewWebhook(secret)
	d := delivery{id: r.Header.Get("webhook-id")}
	if err := errors.Join(err, verifier.Verify(body, r.Header), json.Unmarshal(body, &d.Event)); err != nil {
		b.t.Errorf("%s: %v", body, err)
	}
	if _, password, _ := r.BasicAuth(); password != credential || r.URL.Query().Get("key") != credential {
		b.t.Errorf("the request to %v has the password %q", r.URL, password)
	}
	wantNoSecret(b.t, string(body))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken = append(b.taken, d)
}

func (b *bot) all() []delivery {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.taken)
}

// want waits until the bot has taken exactly these, each a type and a name, in any order.
func (b *bot) want(events ...string) (all []delivery) {
	b.t.Helper()
	lab.EventuallyEqual(b.t, "the events", strings.Join(slices.Sorted(slices.Values(events)), "; "), func() string {
		all = b.all()
		var got []string
		for _, d := range all {
			user, _ := d.Data["username"].(string)
			part, _ := d.Data["name"].(string)
			got = append(got, strings.TrimSpace(d.Type+" "+user+part))
		}
		return strings.Join(slices.Sorted(slices.Values(got)), "; ")
	})
	return all
}

func wantNoSecret(t *testing.T, text string) {
	t.Helper()
	for _, hidden := range []string{credential, secret[len("whsec_"):], mt.Secret("ann"), "tg://"} {
		if strings.Contains(text, hidden) {
			t.Errorf("%q is in %s", hidden, text)
		}
	}
}

// awaitFirstSweep waits until what happens to a user is news.
func awaitFirstSweep(b *testbed.Bed) {
	lab.Eventually(b.T, "the first sweep", func() bool {
		_, err := os.Stat(filepath.Join(b.StateDir, "events.bin"))
		return err == nil
	})
}

func expiry(in time.Duration) string {
	return fmt.Sprintf(`"expiration_rfc3339": %q`, time.Now().Add(in).Format(time.RFC3339))
}

func waitQueued(b *testbed.Bed, n float64) { b.WaitMetric(n, "mmgate_webhook_queued") }

func TestEventsArriveOnceAcrossAnOutageARestartAndAnUpgrade(t *testing.T) {
	t.Parallel()
	b := testbed.New(t).WithTelegram()
	receiver := newBot(t, b, 9000)
	b.Run(testbed.Config{}.String())
	b.AddUser("gone", expiry(-time.Hour))
	b.Configure(testbed.Config{Top: `drain_timeout = "100ms"`, Tables: hook(9000, "")}.String())
	b.Cmd("reload")
	awaitFirstSweep(b)

	b.AddUser("ann", `"data_quota_bytes": 100000`)
	_ = b.Connect(testbed.Direct, "ann").Download(200_000) // it is cut
	// A sweep might have caught her between the two thresholds.
	lab.Eventually(t, "the spent quota", func() bool {
		receiver.mu.Lock()
		defer receiver.mu.Unlock()
		receiver.taken = slices.DeleteFunc(receiver.taken, func(d delivery) bool { return d.Type == api.EventQuotaLow })
		return len(receiver.taken) > 0
	})
	if data := receiver.want("user.quota_spent ann")[0].Data; data["data_quota_bytes"] != 100000.0 || data["used_bytes"].(float64) < 100000 {
		t.Errorf("the data is %v", data)
	}
	waitQueued(b, 0)

	receiver.down.Store(true)
	b.AddUser("bob", expiry(time.Hour))
	b.WaitMetric(1, "mmgate_webhook_failing")
	status := b.Try("status").Output()
	lab.WantText(t, status, "webhook 1 (127.0.0.1:9000) fails: the answer was 503", "1 waiting, 0 lost")
	b.Stop()
	b.Start()
	waitQueued(b, 1)
	b.Cmd("upgrade")
	lab.EventuallyEqual(t, "the number of processes", 1, func() int { return len(b.Pids()) })
	b.AddUser("cy", expiry(-time.Minute))
	waitQueued(b, 2)

	receiver.down.Store(false)
	lab.WantText(t, b.Cmd("webhook", "test"), "1 (127.0.0.1:9000)  delivered")
	waitQueued(b, 0)
	receiver.want("user.quota_spent ann", "test", "user.expiring bob", "user.expired cy")
	saved, err := os.ReadFile(filepath.Join(b.StateDir, "webhooks.json"))
	lab.Check(t, err)
	wantNoSecret(t, status+b.Log()+b.Metrics()+string(saved))
}

func TestBadReceiversHoldUpNoOther(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	serve(b, 9000, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), api.EventTest) {
			<-r.Context().Done()
		}
	}))
	serve(b, 9001, http.RedirectHandler("http://127.0.0.1:9003/", http.StatusTemporaryRedirect))
	fake.NewEcho(t, b.Edge.Listen("127.0.0.1:9002")) // it answers with the URL
	receiver := newBot(t, b, 9003)
	b.Run(testbed.Listener(80, "tcp", "app") + testbed.Pool("app", "health = \"tcp\"\nhealth_interval = \"100ms\"\nhealth_timeout = \"60s\"", "127.0.0.1:8080") +
		hook(9000, "") + hook(9001, "") + hook(9002, "") + hook(9003, `events = "backend.*"`) + hook(9004, `events = ["user.*"]`))

	receiver.want("backend.down 127.0.0.1:8080")
	fake.NewEcho(t, b.Edge.Listen("127.0.0.1:8080"))
	receiver.want("backend.down 127.0.0.1:8080", "backend.up 127.0.0.1:8080")
	waitQueued(b, 3*2)

	result := b.Try("webhook", "test")
	lab.WantText(t, result.Stdout, "redirects are not followed", "without an HTTP answer", "connection refused")
	if result.Code != 1 {
		t.Errorf("the exit status is %d", result.Code)
	}
	receiver.want("backend.down 127.0.0.1:8080", "backend.up 127.0.0.1:8080", "test")
	wantNoSecret(t, result.Output()+b.Try("status", "--json").Output()+b.Log())
}

func TestAFullDiskIsReported(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	receiver := newBot(t, b, 9000)
	b.Configure(testbed.Config{Tables: hook(9000, "")}.String())
	lab.Check(t, os.Mkdir(b.StateDir, 0o700))
	lab.Check(t, unix.Mount("tmpfs", b.StateDir, "tmpfs", 0, "size=8m,mode=0700"))
	t.Cleanup(func() { lab.Check(t, unix.Unmount(b.StateDir, unix.MNT_DETACH)) })
	b.Start()
	awaitFirstSweep(b)

	ballast := filepath.Join(b.StateDir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 8<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	added := 0
	lab.Eventually(t, "an event", func() bool {
		added++
		b.API("POST", "/v1/users", fmt.Sprintf(`{"username": "user%d"}`, added)) // until one needs room
		return len(receiver.all()) > 0
	})
	first := receiver.all()[0]
	lab.WantText(t, fmt.Sprint(first.Type, first.Data), "store.failing", "free some space")
	lab.Check(t, os.Remove(ballast))
	lab.EventuallyEqual(t, "the last event", api.EventStoreOK, func() string {
		all := receiver.all()
		return all[len(all)-1].Type
	})
}

func TestLossesShowInStatusAndMetrics(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	b.Configure(testbed.Config{Tables: hook(9000, "")}.String())
	lab.Check(t, os.Mkdir(b.StateDir, 0o700))
	lab.WriteFile(t, b.StateDir, "webhooks.json", `{"queues": [{"messages": [{"id": "evt_1", "type": "tag.off", "body": {}, "queued": "2020-01-01T00:00:00Z"}]}]}`)
	b.Start()
	b.WaitMetric(1, "mmgate_webhook_events_total", `result="lost"`)
	lab.WantText(t, b.Try("status").Stdout, "0 waiting, 1 lost", "webhook 1 (127.0.0.1:9000) has lost events")
}

func TestAUsersEventHasOneIDAtEveryEdge(t *testing.T) {
	t.Parallel()
	b := testbed.New(t)
	receiver := newBot(t, b, 9000)
	one, two := twoEdges(b, hook(9000, ""))
	awaitFirstSweep(one)
	awaitFirstSweep(two)
	one.Call("POST", "/v1/import", fmt.Sprintf("name,quota,used_bytes,expires\nann,1GB,950000000,%s\n", time.Now().Add(time.Hour).Format(time.RFC3339)))
	edges := map[string][]string{}
	for _, d := range receiver.want("user.expiring ann", "user.expiring ann", "user.quota_low ann", "user.quota_low ann") {
		edges[d.id] = append(edges[d.id], d.Edge)
	}
	for id, names := range edges {
		if slices.Sort(names); !slices.Equal(names, []string{"one", "two"}) {
			t.Errorf("%s came from %v", id, names)
		}
	}
}
