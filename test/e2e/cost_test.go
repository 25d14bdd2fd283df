package e2e

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"mmgate/test/internal/fake"
	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
)

func TestMetricsCountWhatHappened(t *testing.T) {
	c := config{Top: "log.level = \"debug\"", Tables: "[metrics]\nlisten = \"127.0.0.1:9090\""}
	forEachDestination(t, c, func(t *testing.T, r *rig, _ *fake.Telegram) {
		var up, down int64
		all := kinds(alice)
		for _, o := range all {
			c := r.connect(o)
			exercise(t, c)
			up, down = up+c.WireSent.Load(), down+c.WireReceived.Load()
			defer c.Close()
		}
		for _, name := range []string{"mmgate_connections", "mmgate_listener_accepted_total", "mmgate_handshake_seconds_count", "mtprotoproxy_user_connects_curr"} {
			r.WaitMetric(float64(len(all)), name)
		}
		r.WaitMetric(float64(up), "mmgate_listener_bytes_total", `direction="up"`)
		r.WaitMetric(float64(down), "mmgate_listener_bytes_total", `direction="down"`)
		r.WaitMetric(float64(up+down), "mtprotoproxy_user_octets", `user="alice"`)
		r.WaitMetric(0, "mmgate_refused_total")

		response, err := r.Edge.HTTP().Get("http://127.0.0.1:9090/metrics")
		lab.Check(t, err)
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		lab.Check(t, err)
		if want := fmt.Sprintf("\nmmgate_connections %d\n", len(all)); !strings.Contains(string(page), want) {
			t.Errorf("the metrics port does not have %q", want)
		}
		for _, secret := range []string{alice, gate} {
			if strings.Contains(string(page)+r.Log(), secret) {
				t.Error("a secret is in the metrics or the log")
			}
		}
	})
}

func TestReturningUserIsFoundWithoutAScan(t *testing.T) {
	const users = 500
	var c config
	for i := range users {
		c.Users += fmt.Sprintf("user%d = %q\n", i, mt.Secret(i))
	}
	r := newRig(t).start(c)
	r.connect(mt.Options{Secret: mt.Secret(users - 1)})
	r.WaitMetric(1, "mmgate_secrets_tried_count")
	before := r.Metric("mmgate_secrets_tried_sum")
	for _, mode := range mt.Modes {
		r.connect(mt.Options{Secret: mt.Secret(users - 1), Mode: mode})
	}
	r.WaitMetric(before+float64(len(mt.Modes)), "mmgate_secrets_tried_sum")
}

func TestIdleConnectionsTakeTwoDescriptorsAndLittleMemory(t *testing.T) {
	const mostBytes = 2500
	r := newRig(t)
	var limit unix.Rlimit
	lab.Check(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	count := int(min(2000, limit.Max/2-500))

	// Rekeying holds the most for a connection: four cipher streams.
	worker := fake.NewWorker(t, r.Edge.Listen("127.0.0.1:8080"), gate)
	c := pool(rekey+noProbes, worker.Addr())
	c.Top = "loops = 2"
	r.Configure(withUsers(c))
	r.Binary, r.Env = lab.Release(t), []string{"GOGC=10"} // so that garbage hardly counts
	r.Start()
	open := func(count int) {
		for range count {
			lab.Check(t, r.connect(mt.Options{}).Echo(4096))
		}
	}
	open(100) // these bring the code and the loops' buffers into memory
	rss, fds := r.RSS(), r.FDs()
	open(count)

	const others = 16 // the store's files and the mask site's probes come and go
	if got := r.FDs() - fds; got < 2*count-others || got > 2*count+others {
		t.Errorf("%d connections took %d descriptors", count, got)
	}
	each := (r.RSS() - rss) / int64(count)
	t.Logf("an idle connection takes %d bytes", each)
	if each > mostBytes {
		t.Errorf("that is more than %d", mostBytes)
	}
}
