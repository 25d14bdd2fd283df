package api

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mmgate/test/internal/lab"
	"mmgate/test/internal/mt"
	"mmgate/test/internal/testbed"
)

// overshoot is how far the manual lets a user go past a quota.
const overshoot = 1_000_000

func TestBilledBytesAreTheClientsOwnCount(t *testing.T) {
	forEachPath(t, func(t *testing.T, b *bot, way testbed.Path) {
		b.add("alice")
		var up, down int64
		for _, size := range []int{100, 70_001, 1_500_000} {
			c := b.Connect(way, "alice")
			lab.Check(t, c.Download(size))
			lab.Check(t, c.Upload(size/2))
			up, down = up+c.WireSent.Load(), down+c.WireReceived.Load()
			c.Close()
		}
		b.waitConns("alice", 0)
		b.waitTotal("alice", up+down)
		u := b.user("alice")
		equal(t, "up, down and used", [3]int64{u.Up, u.Down, u.Used}, [3]int64{up, down, up + down})
		for name, want := range map[string]int64{"octets_from": up, "octets_to": down, "octets": up + down, "connects": 3} {
			if line := fmt.Sprintf("\nmtprotoproxy_user_%s{user=\"alice\"} %d\n", name, want); !strings.Contains(b.Metrics(), line) {
				t.Errorf("the metrics lack %q", line)
			}
		}
		rows := get[[]usage](b, "/v1/usage?by=user")
		equal(t, "history", fmt.Sprint(rows), fmt.Sprint([]usage{{Username: "alice", Total: up + down}}))
	})
}

func TestQuotaCutsABulkTransfer(t *testing.T) {
	const quota, size = 100_000, 10 << 20
	forEachPath(t, func(t *testing.T, b *bot, way testbed.Path) {
		for name, move := range map[string]func(*mt.Conn, int) error{"alice": (*mt.Conn).Download, "bob": (*mt.Conn).Upload} {
			b.add(name, fmt.Sprint(`"data_quota_bytes": `, quota))
			idle, busy := b.Connect(way, name), []*mt.Conn{b.Connect(way, name), b.Connect(way, name), b.Connect(way, name)}
			var received int64
			atOnce(busy, func(c *mt.Conn) {
				if move(c, size) == nil {
					t.Errorf("%s moved %d bytes on a quota of %d", name, size, quota)
				}
			})
			testbed.WantCut(t, idle)
			b.waitConns(name, 0)
			for _, c := range busy {
				received += c.WireReceived.Load()
			}
			if u := b.user(name); u.Status != "quota" || u.Used < max(quota, received) || u.Used > quota+overshoot {
				t.Errorf("%s is %q, was billed %d and received %d on a quota of %d", name, u.Status, u.Used, received, quota)
			}
			b.WantRefused(way, "", name, "quota")
			b.must("POST", userPath(name)+"/reset-quota", "")
			b.Connect(way, name)
		}
	})
}

func atOnce(conns []*mt.Conn, do func(*mt.Conn)) {
	var all sync.WaitGroup
	for _, c := range conns {
		all.Go(func() { do(c) })
	}
	all.Wait()
}

func TestRateIsSharedByAUsersConnections(t *testing.T) {
	// Each of two connections moves half a second's worth. Alone it would be done in that time.
	const rate, least = 200_000, 700 * time.Millisecond
	forEachPath(t, func(t *testing.T, b *bot, way testbed.Path) {
		b.add("alice", fmt.Sprintf(`"rate_limit_down_bps": %d`, rate*8))
		b.add("bob", fmt.Sprintf(`"rate_limit_up_bps": %d`, rate*8))
		for name, move := range map[string]func(*mt.Conn, int) error{"alice": (*mt.Conn).Download, "bob": (*mt.Conn).Upload} {
			conns := []*mt.Conn{b.Connect(way, name), b.Connect(way, name)}
			start := time.Now()
			atOnce(conns, func(c *mt.Conn) {
				if err := move(c, rate/2); err != nil {
					t.Error(err)
				}
			})
			if took := time.Since(start); took < least {
				t.Errorf("%s moved a second's worth in %v", name, took)
			}
		}
	})
}

func TestConnectionLimitHoldsOverAllWorkersAndListeners(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", `"max_tcp_conns": 2`)
	first, second := b.Connect(testbed.Spliced, "alice"), b.Connect(testbed.Spliced, "alice")
	for _, way := range testbed.Paths {
		b.WantRefused(way, "", "alice", "user_connections")
	}
	lab.Check(t, second.Echo(100))
	equal(t, "connections", b.user("alice").Conns, 2)
	refusals := get[[]struct {
		Reason, Client string
		Count          int
	}](b, "/v1/users/alice/refusals")
	equal(t, "refusals", fmt.Sprint(refusals), fmt.Sprintf("[{user_connections %s %d}]", lab.Client4, len(testbed.Paths)))

	first.Close()
	b.waitConns("alice", 1)
	b.Connect(testbed.Rekeyed, "alice")
}

func TestAddressLimit(t *testing.T) {
	const elsewhere = "203.0.113.9"
	b := startBot(t, "")
	b.Client.Own(elsewhere)
	b.add("alice", `"max_unique_ips": 1`)
	var home []*mt.Conn
	for _, way := range testbed.Paths {
		home = append(home, b.Connect(way, "alice"))
		b.WantRefused(way, elsewhere, "alice", "user_addresses")
	}
	atOnce(home, func(c *mt.Conn) { c.Close() })
	b.waitConns("alice", 0)
	_, err := b.Dial(testbed.Spliced, elsewhere, mt.Secret("alice"))
	lab.Check(t, err)
}

func TestRevocationCutsLiveConnections(t *testing.T) {
	t.Parallel()
	for reason, revoke := range map[string]func(*bot){
		"removed":        func(b *bot) { b.must("DELETE", "/v1/users/alice", "") },
		"disabled":       func(b *bot) { b.must("POST", "/v1/users/alice/disable", "") },
		"secret_changed": func(b *bot) { b.must("POST", "/v1/users/alice/rotate-secret", "") },
		"quota":          func(b *bot) { b.must("PATCH", "/v1/users/alice", `{"data_quota_bytes": 10}`) },
		"expired": func(b *bot) { // by the clock, with no request at that moment
			b.must("PATCH", "/v1/users/alice", fmt.Sprintf(`{"expiration_rfc3339": %q}`, time.Now().Add(2*time.Second).Format(time.RFC3339)))
		},
	} {
		t.Run(reason, func(t *testing.T) {
			b := startBot(t, "")
			b.add("alice")
			b.add("bob")
			var cut []*mt.Conn
			for _, way := range testbed.Paths {
				idle, stalled := b.Connect(way, "alice"), b.Connect(way, "alice")
				lab.Check(t, stalled.AskDownload(64<<20))
				cut = append(cut, idle, stalled)
			}
			bystander := b.Connect(testbed.Spliced, "bob")
			revoke(b)
			b.WaitMetric(float64(len(cut)), "mmgate_refused_total", fmt.Sprintf("reason=%q", reason))
			for _, c := range cut {
				testbed.WantCut(t, c)
			}
			lab.Check(t, bystander.Echo(100))
			equal(t, "served again", b.Serves(mt.Secret("alice")), false)
		})
	}
}

func TestReplayReachesNoOtherWorker(t *testing.T) {
	b := startBot(t, "")
	b.add("alice")
	opening, addr := mt.NewOpening(mt.Options{Secret: mt.Secret("alice")}), lab.Addr(lab.Edge4, testbed.Spliced.Port)
	c, err := opening.Open(b.Client.Dial(addr))
	lab.Check(t, err)
	lab.Check(t, c.Echo(100))
	for range b.Workers {
		if _, err := opening.Open(b.Client.Dial(addr)); err == nil {
			t.Fatal("a replay was answered")
		}
	}
	b.WaitMetric(float64(len(b.Workers)), "mmgate_refused_total", `reason="replay"`)
	equal(t, "clients given to workers", b.Metric("mmgate_backend_accepted_total"), 1)
}

func TestFrozenWorkerGetsNoClients(t *testing.T) {
	b := newBot(t, "")
	b.Write("config8080.py", fmt.Sprintf("PORT = 8080\nUSERS = {'alice': %q}", mt.Secret("alice")))
	b.Configure(strings.Replace(testbed.EveryPathConfig("[users]\nfiles = [\"config8080.py\"]"), `health = "off"`, `health_timeout = "5s"`, 1))
	b.Start()
	b.Workers[0].Freeze()
	lab.EventuallyEqual(t, "the backends' states", "[{up} {down} {up} {up} {up}]", func() string {
		return fmt.Sprint(get[[]struct{ State string }](b, "/v1/backends"))
	})
	for range 2 * len(b.Workers) {
		b.Connect(testbed.Spliced, "alice")
	}
	b.Workers[0].Thaw()
	b.WaitMetric(1, "mmgate_backend_up", `backend="127.0.0.1:8080"`)
}

func TestKillLosesNoChangeAndNoFlushedUsage(t *testing.T) {
	b := startBot(t, "")
	b.add("alice", `"data_quota_bytes": 500000`)
	b.add("gone")
	c := b.Connect(testbed.Spliced, "alice")
	lab.Check(t, c.Download(400_000))

	// With the socket out of the way a command reads the store, and so shows what the gateway has saved unasked.
	socket := filepath.Join(b.StateDir, "admin.sock")
	lab.Check(t, os.Rename(socket, socket+".away"))
	lab.Eventually(t, "the usage to be saved", func() bool {
		return strings.Contains(b.Cmd("stats", "--json"), fmt.Sprintf(`"total_octets": %d,`, testbed.WireBytes(c)))
	})
	lab.Check(t, os.Rename(socket+".away", socket))
	b.add("bob", `"enabled": false`)
	b.must("DELETE", "/v1/users/gone", "")
	b.Kill()
	b.Start()

	all := get[[]user](b, "/v1/users")
	if !slices.EqualFunc(all, []string{"alice ok", "bob disabled"}, func(u user, want string) bool { return u.Name+" "+u.Status == want }) {
		t.Fatalf("users after the kill: %+v", all)
	}
	equal(t, "used", all[0].Used, testbed.WireBytes(c))
	if b.Connect(testbed.Spliced, "alice").Download(overshoot+200_000) == nil {
		t.Error("the restart gave the quota back")
	}
}
